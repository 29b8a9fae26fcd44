//! Chooses the units that leave the GPUs: none if possible, and otherwise few bytes.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::chain::Load;
use super::{Mode, Search, Spot, least, slot_sizes};
use crate::{Engine, MaxMemory, Place};

/// Units that leave the GPUs together, because they must share a device or a tied weight.
struct Cluster {
    units: Vec<usize>,
    weights: u64,
    /// The size of the largest unit that can stream, or zero if none can.
    slot: u64,
    /// What it asks of a GPU when resident.
    alone: u64,
}

/// Which units are the first to leave the GPUs.
#[derive(Clone, Copy)]
pub(crate) enum SpillOrder {
    FromEnd,
    /// This unit and those after it.
    From(usize),
    /// Evenly along the model, so that every GPU's link has work.
    Spread,
}

impl Search<'_> {
    /// How each unit runs, and where those that are not resident are kept.
    pub(super) fn choose_modes(&self, budgets: &MaxMemory) -> Option<(Vec<Mode>, Vec<Spot>)> {
        let stored = |modes: Vec<Mode>| {
            let spots = self.store(budgets, &modes)?;
            Some((modes, spots))
        };
        if budgets.gpus().next().is_none() {
            return stored(vec![Mode::Host; self.model.len()]);
        }
        let as_pinned = |on_cpu| {
            let modes = self.pinned_modes(on_cpu);
            self.gpus_fit(budgets, &modes).then(|| stored(modes))?
        };
        let has = |place| budgets.get(place).is_some_and(|budget| budget > 0);
        if let Some(found) = as_pinned(self.compute_on_cpu) {
            return Some(found);
        }
        if !self.may_spill(budgets) {
            return as_pinned(true);
        }
        if self.has_free_experts() {
            return self.shed_experts(budgets);
        }
        let clusters = self.clusters();
        let fewest_bytes = |options: Vec<Vec<Mode>>| {
            let found = options.into_iter().filter_map(stored);
            found.min_by_key(|(modes, _)| self.spilled(&clusters, modes))
        };
        let streaming = |evict| {
            let slots = slot_sizes(clusters.iter().map(|cluster| cluster.slot));
            let options = slots.into_iter().filter(|_| !self.compute_on_cpu);
            let options = options.filter_map(|slot| self.stream(budgets, &clusters, slot, evict));
            fewest_bytes(options.collect())
        };
        streaming(false)
            .or_else(|| has(Place::Cpu).then(|| streaming(true))?)
            .or_else(|| as_pinned(true))
            .or_else(|| {
                let all: Vec<&Cluster> = clusters.iter().collect();
                let modes = self.pinned_modes(true);
                stored(self.shed(budgets, modes, &all, Mode::Host)?)
            })
    }

    /// Whether units that no map pins may leave the GPUs.
    pub fn may_spill(&self, budgets: &MaxMemory) -> bool {
        let has = |place| budgets.get(place).is_some_and(|budget| budget > 0);
        !self.training && !self.grain.spreads() && (has(Place::Cpu) || has(Place::Disk))
    }

    /// Every choice of units to offload that the host has room for, or none if there are too many choices to try.
    pub(super) fn every_offload(&self, budgets: &MaxMemory) -> Vec<(Vec<Mode>, Vec<Spot>)> {
        const MOST_CLUSTERS: usize = 8;
        let mut clusters = self.clusters();
        clusters.retain(|cluster| self.compute_on_cpu || cluster.slot > 0);
        if clusters.len() > MOST_CLUSTERS {
            return Vec::new();
        }
        let mode = if self.compute_on_cpu {
            Mode::Host
        } else {
            Mode::Streamed
        };
        let offload = |chosen: usize| {
            let mut modes = self.pinned_modes(self.compute_on_cpu);
            for (_, cluster) in clusters
                .iter()
                .enumerate()
                .filter(|(bit, _)| chosen >> bit & 1 == 1)
            {
                self.set(&mut modes, cluster.units.iter().copied(), mode);
            }
            let spots = self.store(budgets, &modes)?;
            self.gpus_fit(budgets, &modes).then_some((modes, spots))
        };
        (1..1 << clusters.len()).filter_map(offload).collect()
    }

    /// Resident, but for the units that a device map takes off the GPUs, and those that are away.
    pub(super) fn pinned_modes(&self, on_cpu: bool) -> Vec<Mode> {
        let model = self.model;
        let mut modes = vec![Mode::Resident; model.len()];
        // A lookup reads a few rows, so its table is not worth more room on a GPU than the other units take.
        let is_table = |unit: usize| self.pins[unit] == Some(Place::Cpu) && self.is_table(unit);
        let is_off = |unit: &usize| matches!(self.pins[*unit], Some(Place::Cpu | Place::Disk));
        let others = (0..model.len())
            .filter(is_off)
            .filter(|&unit| !is_table(unit));
        let room = others.map(|unit| model.slot(unit)).max().unwrap_or(0);
        let streams = |unit: usize| model.streamable[unit] && model.slot(unit) <= room;
        for run in &model.runs {
            if !is_off(&run[0]) {
                continue;
            }
            let streams = !on_cpu && run.iter().all(|&u| streams(u) || !model.has_weights(u));
            let mode = if streams { Mode::Streamed } else { Mode::Host };
            self.set(&mut modes, run.iter().copied(), mode);
        }
        for &piece in self.away {
            let streams = !on_cpu && model.is_sparse(piece) && model.streamable[piece];
            modes[piece] = if streams { Mode::Streamed } else { Mode::Host };
        }
        modes
    }

    fn set(&self, modes: &mut [Mode], units: impl IntoIterator<Item = usize>, mode: Mode) {
        for unit in units {
            let stays = mode == Mode::Streamed && !self.model.streamable[unit];
            modes[unit] = if stays { Mode::Resident } else { mode };
        }
    }

    /// The units that no pin holds and that are not away, in execution order.
    fn clusters(&self) -> Vec<Cluster> {
        let model = self.model;
        let mut members = BTreeMap::<usize, Vec<usize>>::new();
        let modes = self.pinned_modes(false);
        let is_free = |&unit: &usize| self.pins[unit].is_none() && modes[unit] == Mode::Resident;
        for unit in (0..model.len()).filter(is_free) {
            members.entry(model.tied_to[unit]).or_default().push(unit);
        }
        let mut tied = vec![0; model.len()];
        for shared in model.shared.iter().filter(|shared| shared.held.weights > 0) {
            tied[model.tied_to[shared.holders[0]]] += shared.held.weights;
        }
        let cluster = |(first, units): (usize, Vec<usize>)| {
            let weights = |&unit: &usize| model.own[unit].weights;
            let loads = units.iter().map(|&unit| self.load(unit, Mode::Resident));
            let load = loads.fold(Load::default(), Load::and);
            let streamable = units.iter().filter(|&&unit| model.streamable[unit]);
            Cluster {
                weights: tied[first] + units.iter().map(weights).sum::<u64>(),
                slot: streamable.map(weights).max().unwrap_or(0),
                alone: tied[first] + load.steady + load.transient,
                units,
            }
        };
        members.into_iter().map(cluster).collect()
    }

    /// The bytes that compute on the CPU, and then all those that are off the GPUs.
    fn spilled(&self, clusters: &[Cluster], modes: &[Mode]) -> (u64, u64) {
        let bytes = |test: fn(Mode) -> bool| {
            let chosen = |cluster: &&Cluster| cluster.units.iter().any(|&u| test(modes[u]));
            clusters.iter().filter(chosen).map(|c| c.weights).sum()
        };
        (bytes(|m| m == Mode::Host), bytes(|m| m != Mode::Resident))
    }

    /// Streams units of at most `slot` bytes. With `evict`, the CPU computes as many of the others
    /// as it must: those too large for any GPU, then the rest from the last.
    fn stream(
        &self,
        budgets: &MaxMemory,
        clusters: &[Cluster],
        slot: u64,
        evict: bool,
    ) -> Option<Vec<Mode>> {
        let streams = |cluster: &&Cluster| (1..=slot).contains(&cluster.slot);
        let (small, others): (Vec<&Cluster>, Vec<&Cluster>) = clusters.iter().partition(streams);
        let mut modes = self.pinned_modes(false);
        let units = || {
            small
                .iter()
                .flat_map(|cluster| cluster.units.iter().copied())
        };
        if evict {
            self.set(&mut modes, units(), Mode::Streamed);
            modes = self.shed(budgets, modes, &others, Mode::Host)?;
            self.set(&mut modes, units(), Mode::Resident);
        }
        self.shed(budgets, modes, &small, Mode::Streamed)
    }

    /// Puts few of `clusters` in `mode`, so that the GPUs fit.
    fn shed(
        &self,
        budgets: &MaxMemory,
        modes: Vec<Mode>,
        clusters: &[&Cluster],
        mode: Mode,
    ) -> Option<Vec<Mode>> {
        /// Bounds the work on models of very many units.
        const SECOND_CHANCES: usize = 16;
        let room = self.largest_room(budgets)?;
        let mut queue = clusters.to_vec();
        // transformers streams whatever a map puts on the CPU, so a unit that cannot stream must keep its GPU.
        if self.engine == Some(Engine::Transformers) && mode == Mode::Host {
            let must_stay = |&unit: &usize| self.model.unit(unit).resident;
            queue.retain(|cluster| !cluster.units.iter().any(must_stay));
        }
        // llama.cpp can leave only its first layers on the CPU.
        let in_order = self.engine == Some(Engine::LlamaCpp);
        if in_order {
            queue.sort_by_key(|cluster| cluster.units.last());
        } else {
            match self.spill_order {
                SpillOrder::FromEnd => queue.reverse(),
                SpillOrder::From(unit) => queue.sort_by_key(|cluster| cluster.units[0] < unit),
                SpillOrder::Spread => queue.sort_by_key(|cluster| cluster.units[0].reverse_bits()),
            }
            // Once the experts have gone, what is left of a layer is mostly its attention, which goes last.
            if !self.away.is_empty() {
                let (pieces, model) = (&self.model.pieces, self.model);
                let is_layer =
                    |&it: &usize| !pieces[it].is_child() && model.unit(it).stack.is_some();
                queue.sort_by_key(|cluster| cluster.units.iter().any(is_layer));
            }
            queue.sort_by_key(|cluster| cluster.alone <= room);
        }
        let with_first = |count: usize| {
            let mut modes = modes.clone();
            let units = queue[..count].iter().flat_map(|c| c.units.iter().copied());
            self.set(&mut modes, units, mode);
            modes
        };
        if !self.gpus_fit(budgets, &with_first(queue.len())) {
            return None;
        }
        let fits = |count| self.gpus_fit(budgets, &with_first(count as usize));
        let count = least(0..queue.len() as u64, fits) as usize;
        let mut modes = with_first(count);
        if in_order {
            return Some(modes);
        }

        // The last unit to leave may have made room for one that left before it.
        let mut gone = queue[..count].to_vec();
        gone.reverse();
        gone.sort_by_key(|cluster| Reverse(cluster.weights));
        let (mut failures, mut too_large) = (0, u64::MAX);
        for cluster in gone {
            if cluster.weights >= too_large || failures == SECOND_CHANCES {
                continue;
            }
            let units = || cluster.units.iter().copied();
            self.set(&mut modes, units(), Mode::Resident);
            if !self.gpus_fit(budgets, &modes) {
                self.set(&mut modes, units(), mode);
                (failures, too_large) = (failures + 1, cluster.weights);
            }
        }
        Some(modes)
    }
}
