//! The memory that a workload adds to the weights.

use crate::error::{Result, refuse};
use crate::model::{Held, Model};
use crate::{Optimizer, Profile, Workload, estimate};

/// What running one unit takes, in bytes that are not yet rounded.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Need {
    /// Outlives the call: a key-value cache, or activations kept for the backward pass.
    pub retained: f64,
    /// Needed on top of that while the unit runs, its arguments included.
    pub transient: f64,
}

/// A device needs the sum of what its units retain, plus the largest of their transients.
pub(crate) struct Demand {
    pub retained: Vec<u64>,
    pub transient: Vec<u64>,
    /// Copies of each trainable weight that its gradient and the optimizer add.
    state_copies: u64,
    /// No weight is marked trainable, so training is taken to update all of them.
    trains_all: bool,
}

impl Demand {
    pub fn new(
        model: &Model,
        workload: Option<Workload>,
        profile: Option<&Profile>,
    ) -> Result<Self> {
        let trains_all = !model.has_trainable() && !estimate::is_quantized(model.description);
        let needs = match (workload, profile) {
            (None, _) => vec![Need::default(); model.len()],
            (Some(Workload { batch: 0, .. } | Workload { length: 0, .. }), _) => {
                refuse!("a workload needs a batch and a length of at least 1")
            }
            (Some(workload), Some(profile)) => profile.needs(model.description, workload)?,
            (Some(workload), None) => estimate::needs(model, workload, trains_all),
        };
        // Far beyond any device, yet small enough to add up.
        let limit = u64::MAX / 4 / (needs.len() as u64 + 1);
        let round = |bytes: f64| (bytes.ceil() as u64).min(limit);
        Ok(Self {
            retained: needs.iter().map(|need| round(need.retained)).collect(),
            transient: needs.iter().map(|need| round(need.transient)).collect(),
            state_copies: match workload.and_then(|workload| workload.training) {
                None => 0,
                Some(Optimizer::Sgd) => 1,
                Some(Optimizer::AdamW) => 3,
            },
            trains_all,
        })
    }

    /// The gradients and the optimizer state of these tensors.
    pub fn training_state(&self, held: Held) -> u64 {
        let trained = if self.trains_all {
            held.weights
        } else {
            held.trainable
        };
        trained * self.state_copies
    }
}
