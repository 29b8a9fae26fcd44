//! Finds a placement.
//!
//! Three questions are answered from the outside in: which units leave the GPUs ([`spill`]), where
//! on the host they are kept ([`host`]), and which GPU executes the others ([`layout`], on the
//! exact cuts of [`partition`]).

mod chain;
mod host;
mod layout;
mod partition;
mod spill;

use std::ops::Range;

use crate::demand::Demand;
use crate::model::Model;
use crate::{MaxMemory, Place, Strategy, Ties};

/// Where a unit's weights are kept, and the device that runs it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Spot {
    pub stored: Place,
    pub executes: Place,
}

impl Spot {
    pub fn on(place: Place) -> Self {
        Self {
            stored: place,
            executes: place,
        }
    }
}

/// How a unit runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Mode {
    /// On the GPU that stores it.
    Resident,
    /// On a GPU, from weights kept on the host.
    Streamed,
    /// On the CPU.
    Host,
}

/// Everything that a placement depends on, but for the budgets.
#[derive(Clone, Copy)]
pub(crate) struct Search<'a> {
    pub model: &'a Model<'a>,
    pub demand: &'a Demand,
    /// For each unit, where a device map puts it.
    pub pins: &'a [Option<Place>],
    pub strategy: Strategy,
    pub ties: Ties,
    /// The share of each GPU's budget that is kept free.
    pub headroom: f64,
    pub weights_only: bool,
    pub compute_on_cpu: bool,
    pub training: bool,
}

impl Search<'_> {
    /// The best placement, if any fits.
    pub fn run(&self, budgets: &MaxMemory) -> Option<Vec<Spot>> {
        let (modes, spots) = self.choose_modes(budgets)?;
        Some(self.assign_gpus(budgets, &modes, spots))
    }

    /// Whether [`run`](Self::run) would succeed.
    pub fn fits(&self, budgets: &MaxMemory) -> bool {
        self.choose_modes(budgets).is_some()
    }

    /// The placement that offloads only pinned units and overfills the devices least.
    pub fn closest(&self, budgets: &MaxMemory) -> Vec<Spot> {
        let has_gpus = budgets.gpus().next().is_some();
        let modes = match has_gpus {
            true => self.pinned_modes(self.compute_on_cpu),
            false => vec![Mode::Host; self.model.len()],
        };
        let balanced = Self {
            strategy: Strategy::Balanced,
            ..*self
        };
        balanced.assign_gpus(budgets, &modes, self.preferred_stores(&modes))
    }

    pub fn headroom_of(&self, budget: u64) -> u64 {
        (budget as f64 * self.headroom) as u64
    }
}

/// The least number in `range` that passes a test which all larger ones pass, or the range's end.
pub(crate) fn least(range: Range<u64>, mut passes: impl FnMut(u64) -> bool) -> u64 {
    let (mut low, mut high) = (range.start, range.end);
    while low < high {
        let middle = low.midpoint(high);
        if passes(middle) {
            high = middle;
        } else {
            low = middle + 1;
        }
    }
    low
}

/// The limits worth trying on the size of a streamed unit. Each is the size of some unit.
fn slot_sizes(sizes: impl Iterator<Item = u64>) -> Vec<u64> {
    const TRIED: usize = 12;
    let mut sizes: Vec<u64> = sizes.collect();
    sizes.sort_unstable_by(|a, b| b.cmp(a));
    sizes.dedup();
    // The largest few are embeddings and heads; a sample stands for the rest.
    let rest = sizes.split_off(sizes.len().min(TRIED / 2));
    sizes.extend(rest.iter().step_by(rest.len().div_ceil(TRIED / 2).max(1)));
    sizes
}
