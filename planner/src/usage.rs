//! The account of each device's memory under a placement.

use serde::{Deserialize, Serialize};

use crate::Place;
use crate::json::is_default;

/// What one device holds under a plan, in bytes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Usage {
    /// The device.
    pub device: Place,
    /// What it may use. For a device that was given no budget, this is `peak`.
    pub budget: u64,
    /// It was given no budget, so nothing limited it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unlimited: bool,
    /// The weights stored on it.
    pub weights: u64,
    /// The most that it is predicted to hold: the sum of the parts here, without `headroom`.
    pub peak: u64,
    /// Tensors that the constructor computes, such as rotary tables.
    #[serde(default, skip_serializing_if = "is_default")]
    pub buffers: u64,
    /// The room that offloaded weights stream through: twice the largest such unit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub slots: u64,
    /// The room that offloaded experts are brought into, and that keeps those which were used most.
    #[serde(default, skip_serializing_if = "is_default")]
    pub expert_room: u64,
    /// What outlives a unit's call: the key-value cache, or activations kept for a backward pass.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retained: u64,
    /// The most that any of its units needs to work in: while running, logits included, or while being loaded.
    #[serde(default, skip_serializing_if = "is_default")]
    pub activations: u64,
    /// Gradients and optimizer state.
    #[serde(default, skip_serializing_if = "is_default")]
    pub training_state: u64,
    /// The part of the budget that is kept free.
    #[serde(default, skip_serializing_if = "is_default")]
    pub headroom: u64,
}

impl Usage {
    pub(crate) fn empty(device: Place) -> Self {
        Self {
            device,
            budget: 0,
            unlimited: false,
            weights: 0,
            peak: 0,
            buffers: 0,
            slots: 0,
            expert_room: 0,
            retained: 0,
            activations: 0,
            training_state: 0,
            headroom: 0,
        }
    }

    /// The parts of the peak.
    pub(crate) fn parts(&self) -> [u64; 7] {
        [
            self.weights,
            self.buffers,
            self.slots,
            self.expert_room,
            self.retained,
            self.activations,
            self.training_state,
        ]
    }

    pub(crate) fn add_up(&mut self) {
        self.peak = self.parts().into_iter().fold(0, u64::saturating_add);
    }

    /// The bytes by which it exceeds its budget.
    pub(crate) fn excess(&self) -> u64 {
        (self.peak + self.headroom).saturating_sub(self.budget)
    }
}
