//! Chooses the GPU of each unit: the copies of tied weights, the order of the GPUs, and the cuts.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::chain::{Bin, Chain, Common, Load, Share};
use super::{Mode, Search, Spot, partition};
use crate::model::Held;
use crate::{MaxMemory, Place, Strategy, Ties};

/// One way to treat tied weights.
#[derive(Clone, Copy)]
struct Tying {
    /// The holders of a tied weight all go where the first one goes.
    one_copy: bool,
    /// A unit whose ties all go to this GPU, wherever the run of that GPU is.
    homed: Option<(usize, usize)>,
}

#[derive(Clone, Copy)]
enum Anchor {
    Item(usize),
    Gpu(usize),
    Host,
}

/// A chain to be cut, and how the units hang on it.
struct Layout {
    chain: Chain,
    bins: Vec<Bin>,
    anchors: Vec<Anchor>,
}

/// A layout once cut.
struct Outcome {
    /// For each unit, its GPU.
    gpus: Vec<Option<usize>>,
    /// The share of the first GPU, then all shares from the largest down.
    first: Share,
    shares: Vec<Share>,
    used: usize,
    crossings: usize,
}

impl Outcome {
    fn overflows(&self) -> bool {
        self.shares[0] > Share::FULL
    }

    /// Less is better.
    fn rank(&self, strategy: Strategy) -> impl Ord + '_ {
        let lead = match strategy {
            _ if self.overflows() => (u64::MAX, 0),
            Strategy::Auto | Strategy::Balanced => (0, 0),
            Strategy::BalancedLow0 => (self.first.0, 0),
            Strategy::Sequential => (self.used as u64, self.crossings),
        };
        (lead, &self.shares, self.crossings)
    }
}

impl Search<'_> {
    /// Whether the GPUs can take what these modes leave to them.
    pub(super) fn gpus_fit(&self, budgets: &MaxMemory, modes: &[Mode]) -> bool {
        let orders = self.gpu_orders(budgets);
        self.tyings(budgets).into_iter().any(|tying| {
            orders.iter().any(|order| {
                let Layout { chain, bins, .. } = self.layout(order, modes, tying);
                partition::fill(&chain, &bins, 0, Share::FULL).is_some()
            })
        })
    }

    /// Fills in the GPUs of `spots`, which already say where offloaded weights are kept.
    pub(super) fn assign_gpus(
        &self,
        budgets: &MaxMemory,
        modes: &[Mode],
        mut spots: Vec<Spot>,
    ) -> Vec<Spot> {
        let orders = self.gpu_orders(budgets);
        let outcomes = orders
            .iter()
            .filter_map(|o| self.best_tying(budgets, o, modes));
        // An order that keeps every GPU's units together beats a slightly better balance.
        let detours = |outcome: &Outcome| (outcome.crossings + 1).saturating_sub(outcome.used);
        let best = outcomes.min_by(|a, b| {
            let key = |o| (Outcome::overflows(o), detours(o), o.rank(self.strategy));
            key(a).cmp(&key(b))
        });
        let gpus = best.map(|best| best.gpus).unwrap_or_default();
        for ((spot, mode), gpu) in spots.iter_mut().zip(modes).zip(gpus) {
            match (mode, gpu) {
                (Mode::Resident, Some(gpu)) => *spot = Spot::on(Place::Gpu(gpu)),
                (Mode::Streamed, Some(gpu)) => spot.executes = Place::Gpu(gpu),
                _ => {}
            }
        }
        spots
    }

    fn best_tying(
        &self,
        budgets: &MaxMemory,
        order: &[(usize, u64)],
        modes: &[Mode],
    ) -> Option<Outcome> {
        if order.is_empty() {
            return None;
        }
        let mut best: Option<Outcome> = None;
        for tying in self.tyings(budgets) {
            let new = self.cut(self.layout(order, modes, tying));
            let better = best.as_ref().is_none_or(|old| {
                // A home out of turn costs two more copies, so it must relieve the fullest GPU.
                let earned = tying.homed.is_none()
                    || (new.shares[0] < old.shares[0] && (self.balances() || old.overflows()));
                earned && new.rank(self.strategy) < old.rank(self.strategy)
            });
            if better {
                best = Some(new);
            }
        }
        best
    }

    fn balances(&self) -> bool {
        matches!(self.strategy, Strategy::Auto | Strategy::Balanced)
    }

    fn tyings(&self, budgets: &MaxMemory) -> Vec<Tying> {
        let ties = self.model.shared.iter().filter(|s| s.held.weights > 0);
        let heaviest = ties.max_by_key(|tie| tie.held.weights);
        let copies: &[bool] = match self.ties {
            _ if heaviest.is_none() => &[false],
            Ties::Best => &[false, true],
            Ties::OneCopy => &[true],
            Ties::Copied => &[false],
        };
        let mut homes = vec![None];
        let sizes: BTreeSet<u64> = budgets.gpus().map(|(_, budget)| budget).collect();
        if let Some(tie) = heaviest.filter(|_| sizes.len() > 1 && self.ties != Ties::Copied) {
            homes.extend(budgets.gpus().map(|(gpu, _)| Some((tie.holders[0], gpu))));
        }
        let tyings = |homed| {
            copies
                .iter()
                .map(move |&one_copy| Tying { one_copy, homed })
        };
        homes.into_iter().flat_map(tyings).collect()
    }

    /// The GPUs by ordinal, and also in the order that the pins suggest if that is another.
    fn gpu_orders(&self, budgets: &MaxMemory) -> Vec<Vec<(usize, u64)>> {
        let mut by_ordinal: Vec<_> = budgets.gpus().collect();
        let is_pinned = |gpu| self.pins.contains(&Some(Place::Gpu(gpu)));
        if by_ordinal.iter().any(|&(_, budget)| budget > 0) {
            by_ordinal.retain(|&(gpu, budget)| budget > 0 || is_pinned(gpu));
        }
        if !self.balances() || self.pins.iter().all(Option::is_none) {
            return vec![by_ordinal];
        }
        let sizes = self.model.own.iter().map(|own| own.weights + 1);
        let total: u64 = sizes.clone().sum();
        let (mut suggested, mut pinned) = (by_ordinal.clone(), Vec::new());
        let mut before = 0;
        for (size, pin) in sizes.zip(self.pins) {
            let gpu = pin.and_then(Place::gpu);
            if let Some(at) = suggested.iter().position(|&(other, _)| Some(other) == gpu) {
                let turn = (before + size / 2) * by_ordinal.len() as u64 / total;
                pinned.push((turn as usize, suggested.remove(at)));
            }
            before += size;
        }
        let mut next = 0;
        for (turn, gpu) in pinned {
            let at = turn.max(next).min(suggested.len());
            suggested.insert(at, gpu);
            next = at + 1;
        }
        let mut orders = vec![by_ordinal, suggested];
        orders.dedup();
        orders
    }

    fn anchors(&self, modes: &[Mode], tying: Tying) -> Vec<Anchor> {
        let model = self.model;
        let homed = tying.homed.map(|(unit, gpu)| (model.tied_to[unit], gpu));
        let leader = |unit: usize| match tying.one_copy {
            true => model.tied_to[unit],
            false => model.bound_to[unit],
        };
        let pin = |unit: usize| self.pins[unit].and_then(Place::gpu);
        let mut by_leader = vec![None; model.len()];
        for unit in (0..model.len()).rev() {
            let home = homed.filter(|&(first, _)| first == model.tied_to[unit]);
            let anchor = &mut by_leader[leader(unit)];
            let home = home.map(|(_, gpu)| Anchor::Gpu(gpu));
            *anchor = pin(unit).map(Anchor::Gpu).or(*anchor).or(home);
        }
        let mut items = 0;
        let anchor = |unit: usize| match (modes[unit], pin(unit)) {
            (Mode::Host, _) => Anchor::Host,
            (_, Some(gpu)) => Anchor::Gpu(gpu),
            _ => *by_leader[leader(unit)].get_or_insert_with(|| {
                items += 1;
                Anchor::Item(items - 1)
            }),
        };
        (0..model.len()).map(anchor).collect()
    }

    /// What a unit asks of its GPU, apart from what it shares.
    pub(super) fn load(&self, unit: usize, mode: Mode) -> Load {
        let own = self.model.own[unit];
        let streamed = if mode == Mode::Streamed {
            own.weights
        } else {
            0
        };
        Load {
            steady: self.steady(own) - streamed + self.demand.retained[unit]
                - self.demand.refund(unit, mode == Mode::Resident),
            transient: self.demand.transient[unit],
            slots: 2 * streamed,
        }
    }

    pub(super) fn steady(&self, held: Held) -> u64 {
        held.weights + held.buffers + self.demand.training_state(held)
    }

    fn layout(&self, order: &[(usize, u64)], modes: &[Mode], mut tying: Tying) -> Layout {
        tying.homed = (tying.homed).filter(|&(_, home)| order.iter().any(|&(gpu, _)| gpu == home));
        let anchors = self.anchors(modes, tying);
        let bin = |&(ordinal, budget): &(usize, u64)| Bin {
            ordinal,
            budget,
            pinned: Load {
                steady: self.headroom_of(budget),
                ..Load::default()
            },
        };
        let mut bins: Vec<Bin> = order.iter().map(bin).collect();
        let mut pin = |gpu: usize, load: Load| {
            if let Some(bin) = bins.iter_mut().find(|bin| bin.ordinal == gpu) {
                bin.pinned = bin.pinned.and(load);
            }
        };
        let mut items: Vec<Load> = Vec::new();
        for (unit, &anchor) in anchors.iter().enumerate() {
            let load = self.load(unit, modes[unit]);
            match anchor {
                Anchor::Item(item) if item == items.len() => items.push(load),
                Anchor::Item(item) => items[item] = items[item].and(load),
                Anchor::Gpu(gpu) => pin(gpu, load),
                Anchor::Host => {}
            }
        }
        let mut common = Vec::new();
        for shared in &self.model.shared {
            let (mut items, mut charged) = (Vec::new(), Vec::new());
            let bytes = self.steady(shared.held);
            for &holder in &shared.holders {
                match anchors[holder] {
                    Anchor::Item(item) => items.push(item),
                    Anchor::Gpu(gpu) if !charged.contains(&gpu) => {
                        charged.push(gpu);
                        pin(
                            gpu,
                            Load {
                                steady: bytes,
                                ..Load::default()
                            },
                        );
                    }
                    _ => {}
                }
            }
            items.sort_unstable();
            common.push(Common {
                bytes,
                items,
                charged,
            });
        }
        let chain = Chain::new(items, common, !self.weights_only);
        Layout {
            chain,
            bins,
            anchors,
        }
    }

    fn cut(&self, layout: Layout) -> Outcome {
        let Layout {
            chain,
            bins,
            anchors,
        } = layout;
        let cuts = match (
            self.strategy,
            partition::fill(&chain, &bins, 0, Share::FULL),
        ) {
            (Strategy::Sequential, Some(filled)) => filled,
            (Strategy::BalancedLow0, Some(_)) => partition::spare_first(&chain, &bins),
            _ => partition::balance(&chain, &bins, 0),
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
        let first = shares[0];
        shares.sort_unstable_by_key(|&share| Reverse(share));
        let mut visits: Vec<usize> = gpus.iter().flatten().copied().collect();
        visits.dedup();
        Outcome {
            first,
            shares,
            used: visits.iter().collect::<BTreeSet<_>>().len(),
            crossings: visits.len().saturating_sub(1),
            gpus,
        }
    }
}
