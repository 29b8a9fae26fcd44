//! Loading: survey, plan, build once for each device, graft, unite, settle, register.

mod assemble;
mod baseline;
mod build;
mod graft;
mod loaded;
mod loader;
mod lookalikes;
mod offloaded;
mod placement;
mod progress;
mod refusals;
mod register;
mod request;
mod reserved;
mod runs;
mod settle;
mod sketch;
mod streaming;
mod variables;

use std::sync::Arc;

use shardable_planner::Usage;

use self::assemble::Assembled;
use self::baseline::Baseline;
pub(crate) use self::baseline::{Link, View};
use self::build::Job;
pub use self::loaded::Loaded;
pub(crate) use self::loaded::Origin;
use self::loaded::Release;
pub use self::loader::Loader;
pub use self::progress::{Progress, progress_bar};
pub use self::request::Request;
use crate::Shardable;
use crate::call::model::Observer;
use crate::constructor::Construct;
use crate::error::Result;
use crate::hardware::Numbering;
use crate::held::Holdings;
use crate::weights::Reads;

/// Carries out a plan, and drops all that it has loaded if it fails. `needs` is the memory that later loads must leave
/// free for this model.
fn load<M: Shardable>(
    mut job: Job,
    needs: Vec<Usage>,
    leaves_results: bool,
    observer: Option<Observer>,
    construct: &Construct<'_, M>,
) -> Result<Loaded<M>> {
    let release = Release(job.placement.clone());
    let reads = Arc::new(Reads::new(baseline::hidden_statistics(&job.survey)));
    job.source.weights = Arc::new(job.source.weights.recording(reads.clone()));
    let job = Arc::new(job);
    let Assembled {
        mut model,
        variables,
    } = assemble::assemble(&job, construct)?;
    job.finish();
    let registration = register::register(&mut *model, &job, leaves_results, observer)?;
    let holdings = Holdings::of("", |visitor| model.__visit(visitor));
    let baseline = Baseline::new(&holdings, &job, reads.finish(), &variables)?;
    let offloaded = offloaded::watch(model.__addresses().start, &holdings, &job);
    // An upload that has failed is an error of the load.
    job.placement.synchronize()?;
    crate::hardware::release_staging();
    Ok(Loaded {
        placement: job.placement.clone(),
        model,
        visit: M::__visit,
        variables,
        offloaded,
        origin: Origin {
            baseline,
            source: job.source.clone(),
            lora: job.options.lora.clone(),
            read: job
                .survey
                .requests
                .iter()
                .map(|it| it.name.clone())
                .collect(),
        },
        _reservation: reserved::Reservation::new(
            needs,
            &Numbering::new(job.placement.plan.cards()),
        ),
        _registration: registration,
        _release: release,
    })
}
