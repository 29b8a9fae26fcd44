//! Starts to watch a loaded model for replacements of its offloaded weights.

use super::build::Job;
use crate::call::registry::{Mark, unit_of};
use crate::held::{Holdings, TensorPath};
use crate::replaced::{OffloadedUnit, OffloadedWeights, Watched};
use crate::weights::is_under;

/// `None` if nothing is offloaded. `address` is the model's, whose units must be registered.
pub(super) fn watch(address: usize, holdings: &Holdings, job: &Job) -> Option<Watched> {
    let Job {
        survey,
        streaming,
        placement,
        ..
    } = job;
    let units = survey.units.iter().enumerate().filter_map(|(index, unit)| {
        let (pager, path) = (streaming.pager(index)?, unit.part.path.clone());
        let mut own = holdings
            .tensors
            .iter()
            .filter(|held| is_under(&held.path.dotted, &path));
        let loaded = own.find_map(|held| unit_of(Mark::Tensor(held.tensor.id())));
        Some(OffloadedUnit {
            index,
            path,
            stored: placement.plan.units()[index].stored,
            pager,
            loaded,
        })
    });
    let units: Vec<_> = units.collect();
    let name_of = |path: &TensorPath| {
        Some(
            streaming
                .of_trace(survey, survey.traces.get(path))?
                .0
                .name
                .clone(),
        )
    };
    (!units.is_empty())
        .then(|| Watched::new(OffloadedWeights::new(units, address, holdings, name_of)))
}
