//! Finds a placement.
//!
//! Three questions are answered from the outside in: which units leave the GPUs ([`spill`]), where
//! on the host they are kept ([`host`]), and which GPU executes the others ([`assign`], on the
//! exact cuts of [`partition`]). [`fastest`] answers the first and the last by time instead. If the model's pieces
//! include [`experts`], those leave first.

mod account;
mod assign;
mod chain;
mod experts;
mod fastest;
mod host;
mod layout;
mod partition;
mod quickest_cuts;
mod room;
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
use crate::grain::Grain;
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

/// The grain, the budget of each GPU, and the mode of each unit.
type Question = (Grain, Vec<(usize, u64)>, Vec<Mode>);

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
    pub grain: Grain,
    /// The pieces that have left the GPUs before any other is considered.
    pub away: &'a [usize],
    /// The most room that a device's offloaded experts get.
    pub room_limits: &'a BTreeMap<Place, u64>,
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
        self.sketch(budgets).is_some()
    }

    /// What [`run`](Self::run) would give, except that it may not be settled which GPU runs what.
    pub fn sketch(&self, budgets: &MaxMemory) -> Option<Vec<Spot>> {
        let (modes, spots) = self.choose_modes(&self.usable(budgets))?;
        match self.needs_more_room(&modes) {
            true => self.run(budgets),
            false => Some(spots),
        }
    }

    fn needs_more_room(&self, modes: &[Mode]) -> bool {
        let has_more_slots = (self.engine == Some(Engine::Transformers)
            || !self.model.description.parts.is_empty())
            && modes.iter().any(|&mode| mode != Mode::Resident);
        let may_part_a_run = || {
            modes.contains(&Mode::Host)
                || self.model.is_cut()
                || self.pins.iter().any(Option::is_some)
                || self.model.shared.iter().any(|it| it.held.weights > 0)
        };
        has_more_slots
            || self.demand.buffers.is_some()
            || (self.refund(0, true) > 0 && may_part_a_run())
    }

    /// The bytes to take off the device that executes a piece: zero, except for a first one that is resident on a GPU.
    /// They are at most its weights, so adding it to a GPU never lowers the GPU's load.
    fn refund(&self, piece: usize, resident_on_gpu: bool) -> u64 {
        match self.model.own.first() {
            Some(first) if piece == 0 && resident_on_gpu => self.demand.refund.min(first.weights),
            _ => 0,
        }
    }

    /// What a piece's device needs while it runs. Only whole units are measured, so a child counts as its unit.
    fn transient(&self, piece: usize) -> u64 {
        self.demand.transient[self.model.pieces[piece].unit]
    }

    /// What a piece keeps between calls. The cache stays with the parent.
    fn retained(&self, piece: usize) -> u64 {
        let piece = &self.model.pieces[piece];
        match piece.is_child() {
            true => 0,
            false => self.demand.retained[piece.unit],
        }
    }

    /// In training, the pieces of each unit that is cut, and what it saves for the backward pass. It is not known which
    /// of them saves what, so each of their devices is charged for all of it.
    fn saved_apart(&self) -> impl Iterator<Item = (Range<usize>, u64)> {
        let units = self.model.pieces.chunk_by(|a, b| a.unit == b.unit);
        let cut = units.filter(|pieces| pieces.len() > 1 && self.demand.is_training());
        cut.map(|all| {
            (
                all[0].parent..all[0].parent + all.len(),
                self.retained(all[0].parent),
            )
        })
    }

    /// Whether a child that is not pinned to a GPU runs wherever its parent does, unless the CPU computes it.
    fn follows(&self, piece: usize) -> bool {
        self.model.pieces[piece].is_child()
            && self.pins[piece].map_or(!self.grain.spreads(), |pin| pin.gpu().is_none())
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
        let room = self.largest_room(budgets)?;
        let model = self.model;
        let weights = |run: &[usize]| run.iter().map(|&unit| model.own[unit].weights).sum::<u64>();
        // A run of experts could be parted.
        let for_gpus = |run: &&Vec<usize>| {
            self.pins[run[0]].is_none_or(|pin| pin.gpu().is_some())
                && model.children(run[0]).len() < 2
        };
        let over: Vec<_> = (model.runs.iter().filter(for_gpus))
            .filter(|run| weights(run) > room)
            .collect();
        let run = over.iter().rev().max_by_key(|run| weights(run))?;
        let name = match (model.name(run[0]), model.name(run[run.len() - 1])) {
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

    /// The GPU that runs every offloaded unit, if one does. Under transformers it is the first.
    pub fn runner_of_offloaded(&self, spots: &[Spot]) -> Option<Place> {
        let mut stores = spots.iter().map(|spot| spot.stored);
        (stores.find(|place| place.gpu().is_some()))
            .filter(|_| self.engine == Some(Engine::Transformers))
    }

    /// What the largest GPU has for the model.
    fn largest_room(&self, budgets: &MaxMemory) -> Option<u64> {
        (budgets.gpus().map(|(_, it)| it - self.headroom_of(it))).max()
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
