//! Chooses the GPU of each unit: the best of the layouts, the orders of the GPUs, and the cuts.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::chain::{Bin, Share};
use super::layout::{Anchor, Layout, Tying};
use super::turns::Turns;
use super::{Mode, Search, Spot, partition};
use crate::{MaxMemory, Strategy};

/// A layout once cut.
struct Outcome {
    /// For each unit, its GPU.
    gpus: Vec<Option<usize>>,
    /// The share of the GPU with the lowest number, then all shares from the largest down.
    first: Share,
    shares: Vec<Share>,
    used: usize,
    /// The GPUs that the strategy would give layers to, and that have none.
    idle: usize,
    crossings: usize,
}

impl Outcome {
    fn overflows(&self) -> bool {
        self.shares[0] > Share::FULL
    }

    /// Less is better.
    fn rank(&self, strategy: Strategy) -> (u64, usize, &[Share], usize) {
        let (lead, then) = match strategy {
            _ if self.overflows() => (u64::MAX, 0),
            Strategy::Auto | Strategy::Balanced | Strategy::Fastest => (0, 0),
            Strategy::BalancedLow0 => (self.first.0, 0),
            Strategy::Sequential => (self.used as u64, self.crossings),
        };
        (lead, then, &self.shares, self.crossings)
    }

    /// Ranks outcomes from different orders of the GPUs; less is better. Keeping each GPU's units together beats a
    /// better balance, unless that leaves a GPU with nothing to do.
    fn rank_of_order(&self, strategy: Strategy) -> impl Ord + '_ {
        let detours = (self.crossings + 1).saturating_sub(self.used);
        match strategy {
            _ if self.overflows() => (usize::MAX, 0, Some(self.rank(strategy))),
            Strategy::Sequential => (0, detours, None),
            _ => (self.idle, detours, Some(self.rank(strategy))),
        }
    }
}

impl Search<'_> {
    /// Whether the GPUs can take what these modes leave to them. The strategy does not matter.
    pub(super) fn gpus_fit(&self, budgets: &MaxMemory, modes: &[Mode]) -> bool {
        let fits = || {
            let orders = self.turns(budgets);
            self.tyings(budgets).into_iter().any(|tying| {
                let layout = self.layout(budgets, modes, tying);
                let fill =
                    |turns| partition::fill(&layout.chain, &self.bins(&layout, turns), Share::FULL);
                orders.iter().any(|turns| fill(turns).is_some())
            })
        };
        match self.memo {
            Some(memo) => *(memo.0.borrow_mut())
                .entry((self.grain, budgets.gpus().collect(), modes.to_vec()))
                .or_insert_with(fits),
            None => fits(),
        }
    }

    /// Fills in the GPUs of `spots`, which already say where offloaded weights are kept.
    pub(super) fn assign_gpus(
        &self,
        budgets: &MaxMemory,
        modes: &[Mode],
        mut spots: Vec<Spot>,
    ) -> Vec<Spot> {
        let layout = |tying| (tying, self.layout(budgets, modes, tying));
        let layouts: Vec<_> = self.tyings(budgets).into_iter().map(layout).collect();
        let orders = self.turns(budgets);
        let outcomes = orders
            .iter()
            .filter_map(|turns| self.best_tying(&layouts, turns));
        let best = outcomes.min_by(|a, b| {
            a.rank_of_order(self.strategy)
                .cmp(&b.rank_of_order(self.strategy))
        });
        let gpus = best.map(|best| best.gpus).unwrap_or_default();
        for (spot, gpu) in spots.iter_mut().zip(gpus) {
            *spot = gpu.map_or(*spot, |gpu| spot.moved_to(gpu));
        }
        spots
    }

    fn best_tying(&self, layouts: &[(Tying, Layout)], turns: &Turns) -> Option<Outcome> {
        let balances = matches!(
            self.strategy,
            Strategy::Auto | Strategy::Balanced | Strategy::Fastest
        );
        let mut best: Option<Outcome> = None;
        for (tying, layout) in layouts {
            let new = self.cut(layout, &self.bins(layout, turns))?;
            let better = best.as_ref().is_none_or(|old| {
                // Putting tied units on a GPU out of its turn adds two transfers, so it must relieve the fullest GPU.
                let earned = tying.homed.is_none()
                    || (new.shares[0] < old.shares[0] && (balances || old.overflows()));
                earned && new.rank(self.strategy) < old.rank(self.strategy)
            });
            if better {
                best = Some(new);
            }
        }
        best
    }

    /// `None` if there is no GPU.
    fn cut(&self, Layout { chain, anchors, .. }: &Layout, bins: &[Bin]) -> Option<Outcome> {
        let lowest = (0..bins.len()).min_by_key(|&turn| bins[turn].ordinal)?;
        let cuts = match (self.strategy, partition::fill(chain, bins, Share::FULL)) {
            (Strategy::Sequential, Some(filled)) => filled,
            (Strategy::BalancedLow0, Some(_)) => partition::spare(chain, bins, lowest),
            _ => partition::balance(chain, bins),
        };
        let gpu = |anchor: &Anchor| match *anchor {
            Anchor::Item(item) => Some(bins[cuts.partition_point(|&cut| cut <= item) - 1].ordinal),
            Anchor::Gpu(gpu) => Some(gpu),
            Anchor::Host => None,
        };
        let gpus: Vec<_> = anchors.iter().map(gpu).collect();
        let mut shares: Vec<Share> = (bins.iter().zip(cuts.windows(2)))
            .map(|(bin, run)| chain.share(bin, run[0]..run[1]))
            .collect();
        let first = shares[lowest];
        shares.sort_unstable_by_key(|&share| Reverse(share));
        let mut visits: Vec<usize> = gpus.iter().flatten().copied().collect();
        visits.dedup();

        let units = &self.model.description.units;
        let has_stack = units.iter().any(|unit| unit.stack.is_some());
        let layers = (self.model.pieces.iter().map(|piece| &units[piece.unit]))
            .zip(&gpus)
            .filter(|(unit, _)| unit.stack.is_some() == has_stack);
        let spared = (self.strategy == Strategy::BalancedLow0).then_some(bins[lowest].ordinal);
        let busy: BTreeSet<usize> = layers.filter_map(|(_, &gpu)| gpu).chain(spared).collect();
        Some(Outcome {
            first,
            shares,
            used: visits.iter().collect::<BTreeSet<_>>().len(),
            idle: bins.len().saturating_sub(busy.len()),
            crossings: visits.len().saturating_sub(1),
            gpus,
        })
    }
}
