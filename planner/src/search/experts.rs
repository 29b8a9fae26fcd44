//! Sends experts off the GPUs before anything else, since a token uses only a few of them.

use std::collections::BTreeMap;

use super::{Mode, Search, SpillOrder, Spot, least};
use crate::bare::is_token_table;
use crate::{Engine, MaxMemory, Place};

impl Search<'_> {
    /// Whether there are experts that have not left the GPUs, and that the search may send away.
    pub(super) fn has_free_experts(&self) -> bool {
        self.away.is_empty() && self.free_experts().next().is_some()
    }

    fn free_experts(&self) -> impl Iterator<Item = usize> {
        (0..self.model.len()).filter(|&it| self.model.is_sparse(it) && self.pins[it].is_none())
    }

    /// Offloads the experts of as few layers as it can. If all are not enough, other things follow them.
    pub(super) fn shed_experts(&self, budgets: &MaxMemory) -> Option<(Vec<Mode>, Vec<Spot>)> {
        let queue = self.queue(budgets);
        let fits_without = |count: u64| {
            let away = queue[..count as usize].concat();
            let modes = Search {
                away: &away,
                ..*self
            }
            .pinned_modes(self.compute_on_cpu);
            self.gpus_fit(budgets, &modes)
        };
        let without = |away: &[usize]| Search { away, ..*self }.choose_modes(budgets);
        let all = queue.len() as u64;
        if fits_without(all) {
            return without(&queue[..least(1..all, fits_without) as usize].concat());
        }
        // A token reads one row of its table, so that is next.
        let model = self.model;
        let is_table = |&piece: &usize| {
            let is_alone = (0..model.len()).filter(|&it| model.tied_to[it] == model.tied_to[piece]);
            self.pins[piece].is_none() && self.is_table(piece) && is_alone.count() == 1
        };
        let experts = queue.concat();
        let tables = (0..model.len()).filter(is_table);
        let with_tables: Vec<usize> = experts.iter().copied().chain(tables).collect();
        let found = (with_tables.len() > experts.len()).then(|| without(&with_tables));
        found.flatten().or_else(|| without(&experts))
    }

    pub(super) fn is_table(&self, piece: usize) -> bool {
        !self.model.pieces[piece].is_child() && is_token_table(self.model.unit(piece))
    }

    /// The experts that leave together, in the order in which they do.
    fn queue(&self, budgets: &MaxMemory) -> Vec<Vec<usize>> {
        let model = self.model;
        let experts: Vec<usize> = self.free_experts().collect();
        let together = |&a: &usize, &b: &usize| {
            !self.grain.parts_lists() && model.pieces[a].unit == model.pieces[b].unit
        };
        let mut queue: Vec<Vec<usize>> = experts.chunk_by(together).map(Vec::from).collect();
        match self.spill_order {
            // `--n-cpu-moe` counts from the first layer.
            _ if self.engine == Some(Engine::LlamaCpp) => {}
            SpillOrder::From(piece) => queue.sort_by_key(|group| group[0] < piece),
            _ if budgets.gpus().count() == 1 => queue.reverse(),
            SpillOrder::FromEnd | SpillOrder::Spread => queue = self.evenly(budgets, queue),
        }
        if !self.compute_on_cpu {
            queue.sort_by_key(|group| group.iter().any(|&piece| !model.streamable[piece]));
        }
        queue
    }

    /// Each GPU gives up the same share of its experts, from the end of its run, so that every link has work.
    fn evenly(&self, budgets: &MaxMemory, groups: Vec<Vec<usize>>) -> Vec<Vec<usize>> {
        let overfull = self.closest(budgets);
        let mut by_gpu = BTreeMap::<Place, Vec<Vec<usize>>>::new();
        for group in groups.into_iter().rev() {
            by_gpu
                .entry(overfull[group[0]].executes)
                .or_default()
                .push(group);
        }
        let mut ranked = Vec::new();
        for groups in by_gpu.into_values().rev() {
            let count = groups.len() as f64;
            ranked.extend(
                (0..)
                    .map(|rank| (f64::from(rank) + 0.5) / count)
                    .zip(groups),
            );
        }
        ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
        ranked.into_iter().map(|(_, group)| group).collect()
    }
}
