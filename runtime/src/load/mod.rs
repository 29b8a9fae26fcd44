//! Loading: survey, plan, build, settle, register.

mod build;
pub(crate) mod context;
pub(crate) mod hardware;
mod loaded;
mod loader;
pub(crate) mod options;
mod placement;
mod progress;
mod refusals;
mod register;
mod settle;
mod streaming;
mod variables;

use std::sync::Arc;

use candle_nn::VarBuilder;

use self::build::Job;
pub(crate) use self::context::{Context, Stage};
pub use self::loaded::Loaded;
use self::loaded::{Bound, Release};
pub use self::loader::Loader;
pub(crate) use self::options::Options;
pub use self::progress::{Progress, progress_bar};
use self::streaming::Streaming;
use crate::Shardable;
use crate::error::Result;

/// Carries out a plan. Whatever it has loaded is dropped if it fails.
fn load<M: Shardable>(
    job: Job,
    construct: &dyn Fn(VarBuilder<'static>) -> candle_core::Result<M>,
) -> Result<Loaded<M>> {
    let job = Arc::new(job);
    let Job {
        survey,
        placement,
        weights,
        ..
    } = &*job;
    let release = Release(placement.clone());
    let streaming = Arc::new(Streaming::new(survey, placement, weights)?);
    let (model, variables) = build::build(&job, &streaming, construct)?;
    let mut model = Box::new(model);
    let variables = variables::in_use(&model, survey, variables)?;
    let mirrors = settle::settle(&mut model, survey, placement, &variables)?;
    let homes = (0..survey.units.len())
        .map(|unit| streaming.home(unit))
        .collect();
    let registration = register::register(&mut model, survey, placement, homes, mirrors);
    // Another thread, with streams of its own, may be the one that calls the model.
    placement.synchronize()?;
    Ok(Loaded {
        placement: Bound(placement.clone()),
        model,
        variables,
        _registration: registration,
        _release: release,
    })
}
