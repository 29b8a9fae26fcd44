//! The account of each device's memory under a placement.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::json::is_default;
use crate::model::Held;
use crate::search::{Search, Spot};
use crate::{Engine, MaxMemory, Place};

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
    /// What outlives a unit's call: the key-value cache, or activations kept for a backward pass.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retained: u64,
    /// The working memory of its most demanding unit, logits included, or what that needs while it is loaded.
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
    fn empty(device: Place) -> Self {
        Self {
            device,
            budget: 0,
            unlimited: false,
            weights: 0,
            peak: 0,
            buffers: 0,
            slots: 0,
            retained: 0,
            activations: 0,
            training_state: 0,
            headroom: 0,
        }
    }

    /// The parts of the peak.
    pub(crate) fn parts(&self) -> [u64; 6] {
        [
            self.weights,
            self.buffers,
            self.slots,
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

/// The account of every device that has a budget or a unit, in order.
pub(crate) fn account(search: &Search, budgets: &MaxMemory, spots: &[Spot]) -> Vec<Usage> {
    let mut devices = plain_account(search, budgets, spots);
    let (model, demand) = (search.model, search.demand);
    let first_gpu = spots
        .iter()
        .map(|spot| spot.stored)
        .find(|place| place.gpu().is_some());
    for usage in &mut devices {
        let here = usage.device;
        // Each of several models has its own room for offloaded weights.
        let (mut units, mut slots) = (spots.iter().zip(&model.own), 0);
        for (_, part) in &model.description.parts {
            let own = units.by_ref().take(part.units.len());
            let streamed = own.filter(|(spot, _)| spot.executes == here && spot.stored != here);
            slots += streamed.map(|(_, own)| 2 * own.weights).max().unwrap_or(0);
        }
        usage.slots = usage.slots.max(slots);

        if search.engine == Some(Engine::Transformers) && Some(here) == first_gpu {
            let visits =
                |(_, spot): &(usize, &Spot)| spot.stored.gpu().is_none() && spot.executes != here;
            for (unit, _) in spots.iter().enumerate().filter(visits) {
                usage.slots = usage
                    .slots
                    .max(model.description.units[unit].weight_bytes());
                usage.retained += demand.retained[unit];
                usage.activations = usage.activations.max(demand.transient[unit]);
            }
        }
        usage.add_up();
        if usage.unlimited {
            usage.budget = usage.peak;
        }
    }
    devices
}

/// The account of one model under the loader's rules, which is what the cuts are chosen by.
pub(crate) fn plain_account(search: &Search, budgets: &MaxMemory, spots: &[Spot]) -> Vec<Usage> {
    let (model, demand) = (search.model, search.demand);
    let used = spots.iter().flat_map(|spot| [spot.stored, spot.executes]);
    let mut devices = BTreeMap::new();
    for place in budgets.places().chain(used) {
        devices.entry(place).or_insert_with(|| Usage::empty(place));
    }
    let mut charge = |spot: Spot, held: Held| {
        if let Some(store) = devices.get_mut(&spot.stored) {
            store.weights += held.weights;
        }
        if let Some(device) = devices.get_mut(&spot.executes) {
            device.buffers += held.buffers;
            device.training_state += demand.training_state(held);
            if spot.stored != spot.executes {
                device.slots = device.slots.max(2 * held.weights);
            }
        }
    };
    for (&spot, &own) in spots.iter().zip(&model.own) {
        charge(spot, own);
    }
    for shared in &model.shared {
        let places: BTreeSet<_> = shared.holders.iter().map(|&u| spots[u].executes).collect();
        for place in places {
            charge(Spot::on(place), shared.held);
        }
    }
    for (unit, spot) in spots.iter().enumerate() {
        if let Some(device) = devices.get_mut(&spot.executes) {
            device.retained += demand.retained[unit];
            device.activations = device.activations.max(demand.transient[unit]);
        }
    }
    if let Some(first) = spots.first()
        && let Some(device) = devices.get_mut(&first.executes)
    {
        device.activations -= demand.refund(0, first.stored.gpu().is_some());
    }
    for d in devices.values_mut() {
        d.add_up();
        let budget = budgets.get(d.device);
        (d.budget, d.unlimited) = (budget.unwrap_or(d.peak), budget.is_none());
        if d.device.gpu().is_some() {
            d.headroom = search.headroom_of(d.budget);
        }
    }
    devices.into_values().collect()
}
