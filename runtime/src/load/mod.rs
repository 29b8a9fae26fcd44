//! Loading: survey, plan, build once for each device, graft, unite, settle, register.

mod assemble;
mod build;
mod graft;
mod loaded;
mod loader;
mod placement;
mod progress;
mod refusals;
mod register;
mod reserved;
mod runs;
mod settle;
mod sketch;
mod streaming;
mod variables;

use std::sync::Arc;

use candle_nn::VarBuilder;
use shardable_planner::Usage;

use self::assemble::Assembled;
use self::build::Job;
pub use self::loaded::Loaded;
pub(crate) use self::loaded::Origin;
use self::loaded::Release;
pub use self::loader::Loader;
pub use self::progress::{Progress, progress_bar};
use crate::Shardable;
use crate::call::model::Observer;
use crate::error::Result;

/// Carries out a plan, and drops all that it has loaded if it fails. `needs` is the memory that later loads must leave
/// free for this model.
fn load<M: Shardable>(
    job: Job,
    needs: Vec<Usage>,
    leaves_results: bool,
    observer: Option<Observer>,
    construct: &dyn Fn(VarBuilder<'static>) -> candle_core::Result<M>,
) -> Result<Loaded<M>> {
    let release = Release(job.placement.clone());
    let job = Arc::new(job);
    let Assembled {
        mut model,
        variables,
    } = assemble::assemble(&job, construct)?;
    job.finish();
    let registration = register::register(&mut *model, &job, leaves_results, observer);
    // An upload that has failed is an error of the load.
    job.placement.synchronize()?;
    crate::hardware::release_staging();
    Ok(Loaded {
        placement: job.placement.clone(),
        model,
        variables,
        origin: Origin {
            source: job.source.clone(),
            lora: job.options.lora.clone(),
            read: job
                .survey
                .requests
                .iter()
                .map(|it| it.name.clone())
                .collect(),
        },
        _reservation: reserved::Reservation::new(needs),
        _registration: registration,
        _release: release,
    })
}
