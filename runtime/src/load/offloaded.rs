//! Starts to watch a loaded model for replacements of its offloaded weights.

use std::collections::HashMap;

use super::build::Job;
use crate::call::registry::{Mark, unit_of};
use crate::held::{Holdings, TensorPath};
use crate::replaced::{OffloadedUnit, OffloadedWeights, Watched};

/// `None` if nothing is offloaded. `address` is the model's, whose units must be registered.
pub(super) fn watch(address: usize, holdings: &Holdings, job: &Job) -> Option<Watched> {
    let Job {
        survey,
        streaming,
        placement,
        ..
    } = job;
    let known = holdings
        .tensors
        .iter()
        .filter_map(|held| unit_of(Mark::Tensor(held.tensor.id())));
    let loaded: HashMap<_, _> = known
        .filter_map(|unit| Some((unit.planned.as_ref()?.0, unit)))
        .collect();
    let units = survey
        .units
        .iter()
        .enumerate()
        .filter(|(_, unit)| unit.fused.is_none());
    let units = units.filter_map(|(index, unit)| {
        let (pager, path) = (streaming.pager(index)?, unit.part.path.clone());
        Some(OffloadedUnit {
            index,
            path,
            stored: placement.units[index].stored,
            pager,
            loaded: loaded.get(&index).cloned(),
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
