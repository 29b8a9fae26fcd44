//! Finds a placement.
//!
//! Three questions are answered from the outside in: which units leave the GPUs ([`spill`]), where
//! on the host they are kept ([`host`]), and which GPU executes the others ([`assign`], on the
//! exact cuts of [`partition`]). [`fastest`] answers the first and the last by time instead.

mod account;
mod assign;
mod chain;
mod fastest;
mod host;
mod layout;
mod partition;
mod quickest_cuts;
mod spill;
mod turns;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::HashMap;

pub(crate) use self::account::account;
use self::account::plain_account;
pub(crate) use self::spill::SpillOrder;
use crate::demand::Demand;
use crate::model::Model;
use crate::{Bytes, Engine, MaxMemory, Place, Strategy, Ties};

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

    /// The same for a unit that this GPU executes. Offloaded weights stay where they are.
    fn moved_to(self, gpu: usize) -> Self {
        let executes = Place::Gpu(gpu);
        let stored = self.stored.gpu().map_or(self.stored, |_| executes);
        Self { stored, executes }
    }
}

/// How a unit runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Mode {
    /// On the GPU that stores it.
    Resident,
    /// On a GPU, from weights kept on the host.
    Streamed,
    /// On the CPU.
    Host,
}

/// Whether the GPUs could take what was asked of them, for searches that differ only in the host's budgets.
#[derive(Default)]
pub(crate) struct Memo(RefCell<HashMap<Question, bool>>);

/// The budget of each GPU, and the mode of each unit.
type Question = (Vec<(usize, u64)>, Vec<Mode>);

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
    pub engine: Option<Engine>,
    pub memo: Option<&'a Memo>,
    pub spill_order: SpillOrder,
}

impl Search<'_> {
    /// The best placement by memory, if any fits. [`Strategy::Fastest`] counts as balanced here.
    pub fn run(&self, budgets: &MaxMemory) -> Option<Vec<Spot>> {
        self.settle(budgets, |lower| {
            let (modes, spots) = self.choose_modes(lower)?;
            let spots = self.assign_gpus(lower, &modes, spots);
            Some((modes, spots))
        })
    }

    /// What `place` gives, once it fits.
    ///
    /// The cuts count one room for offloaded weights on each device, and no hidden state received by the first, but
    /// some plans need [more](account). So the search is repeated with smaller budgets, until the bytes held back cover
    /// the extra room.
    fn settle(
        &self,
        budgets: &MaxMemory,
        mut place: impl FnMut(&MaxMemory) -> Option<(Vec<Mode>, Vec<Spot>)>,
    ) -> Option<Vec<Spot>> {
        let mut held_back = BTreeMap::<Place, u64>::new();
        let mut lower = self.usable(budgets);
        loop {
            let (modes, spots) = place(&lower)?;
            if !self.needs_more_room(&modes) {
                return Some(spots);
            }
            let devices = account(self, budgets, &spots).into_iter();
            let mut over = devices
                .zip(plain_account(self, budgets, &spots))
                .filter(|(it, _)| it.excess() > 0)
                .peekable();
            if over.peek().is_none() {
                return Some(spots);
            }
            for (usage, plain) in over {
                let held = held_back.entry(usage.device).or_default();
                if *held >= usage.budget {
                    return None;
                }
                *held = (usage.peak - plain.peak).max(*held + usage.excess());
                lower = lower.with(usage.device, usage.budget.saturating_sub(*held));
            }
        }
    }

    /// Whether [`run`](Self::run) would succeed.
    pub fn fits(&self, budgets: &MaxMemory) -> bool {
        self.executes(budgets).is_some()
    }

    /// If [`run`](Self::run) would succeed, the kind of device that runs each unit. Which GPU it is is not settled.
    pub fn executes(&self, budgets: &MaxMemory) -> Option<Vec<Place>> {
        let (modes, mut spots) = self.choose_modes(&self.usable(budgets))?;
        if self.needs_more_room(&modes) {
            spots = self.run(budgets)?;
        }
        Some(spots.iter().map(|spot| spot.executes).collect())
    }

    fn needs_more_room(&self, modes: &[Mode]) -> bool {
        let has_more_slots = (self.engine == Some(Engine::Transformers)
            || !self.model.description.parts.is_empty())
            && modes.iter().any(|&mode| mode != Mode::Resident);
        let may_part_a_run = || {
            modes.contains(&Mode::Host)
                || self.pins.iter().any(Option::is_some)
                || self.model.shared.iter().any(|it| it.held.weights > 0)
        };
        has_more_slots
            || self.demand.buffers.is_some()
            || (self.demand.refund(0, true) > 0 && may_part_a_run())
    }

    fn usable(&self, budgets: &MaxMemory) -> MaxMemory {
        budgets.only(|place| self.engine.is_none_or(|engine| engine.uses(place)))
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

    /// Says which units fit no GPU even by themselves, if there are any. Those that a map keeps off the GPUs need not.
    pub fn too_large(&self, budgets: &MaxMemory) -> Option<String> {
        let room = budgets
            .gpus()
            .map(|(_, it)| it - self.headroom_of(it))
            .max()?;
        let (model, units) = (self.model, &self.model.description.units);
        let weights =
            |run: &Range<usize>| run.clone().map(|unit| model.own[unit].weights).sum::<u64>();
        let for_gpus =
            |run: &&Range<usize>| self.pins[run.start].is_none_or(|pin| pin.gpu().is_some());
        let over: Vec<_> = (model.runs.iter().filter(for_gpus))
            .filter(|run| weights(run) > room)
            .collect();
        let run = over.iter().rev().max_by_key(|run| weights(run))?;
        let name = match (&units[run.start].name, &units[run.end - 1].name) {
            (only, _) if run.len() == 1 => format!("`{only}` has"),
            (first, last) => format!("`{first}` to `{last}` must stay together, and have"),
        };
        let others = match over.len() - 1 {
            0 => String::new(),
            count => format!(", nor for {count} more"),
        };
        Some(format!(
            "{name} {} of weights, and no GPU has room for that{others}",
            Bytes(weights(run))
        ))
    }

    pub fn headroom_of(&self, budget: u64) -> u64 {
        let allowance = self.engine.map_or(0, |engine| engine.allowance(budget));
        budget.min((budget as f64 * self.headroom) as u64 + allowance)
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
