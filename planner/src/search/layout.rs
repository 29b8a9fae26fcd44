//! Lays the units out as a chain to be cut, for each way to treat tied weights.

use std::cmp::Reverse;

use super::chain::{Bin, Chain, Common, Load, Share};
use super::turns::Turns;
use super::{Mode, Search};
use crate::holdings::Held;
use crate::{MaxMemory, Place, Ties};

/// One way to treat tied weights.
#[derive(Clone, Copy)]
pub(super) struct Tying {
    /// The holders of a tied weight all go where the first one goes.
    one_copy: bool,
    /// A unit and a GPU. The unit and all those tied to it go to that GPU, wherever their neighbours are.
    pub homed: Option<(usize, usize)>,
}

#[derive(Clone, Copy)]
pub(super) enum Anchor {
    Item(usize),
    Gpu(usize),
    Host,
}

/// The chain of items to cut among the GPUs, and for each unit its item or its fixed place.
pub(super) struct Layout {
    pub chain: Chain,
    bins: Vec<Bin>,
    pub anchors: Vec<Anchor>,
}

impl Search<'_> {
    pub(super) fn tyings(&self, budgets: &MaxMemory) -> Vec<Tying> {
        /// Only the largest GPUs are tried as the home of a tied weight.
        const MOST_HOMES: usize = 8;
        let ties = self.model.shared.iter().filter(|s| s.held.weights > 0);
        let heaviest = ties.max_by_key(|tie| tie.held.weights);
        let copies: &[bool] = match self.ties {
            _ if heaviest.is_none() => &[false],
            Ties::Best => &[false, true],
            Ties::OneCopy => &[true],
            Ties::Copied => &[false],
        };
        let mut homes = vec![None];
        let mut largest: Vec<_> = budgets.gpus().collect();
        largest.sort_by_key(|&(_, budget)| Reverse(budget));
        let are_equal = largest.windows(2).all(|pair| pair[0].1 == pair[1].1);
        largest.retain(|&(_, budget)| budget > 0);
        largest.truncate(MOST_HOMES);
        largest.sort_unstable();
        if let Some(tie) = heaviest.filter(|_| !are_equal && self.ties != Ties::Copied) {
            homes.extend(largest.iter().map(|&(gpu, _)| Some((tie.holders[0], gpu))));
        }
        let tyings = |homed| {
            copies
                .iter()
                .map(move |&one_copy| Tying { one_copy, homed })
        };
        homes.into_iter().flat_map(tyings).collect()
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
        let (mut anchors, mut items) = (Vec::with_capacity(model.len()), 0);
        for (unit, piece) in model.pieces.iter().enumerate() {
            anchors.push(match (modes[unit], pin(unit)) {
                (Mode::Host, _) => Anchor::Host,
                (_, Some(gpu)) => Anchor::Gpu(gpu),
                _ if self.follows(unit) => anchors[piece.parent],
                _ => *by_leader[leader(unit)].get_or_insert_with(|| {
                    items += 1;
                    Anchor::Item(items - 1)
                }),
            });
        }
        anchors
    }

    /// What a unit asks of its GPU, apart from what it shares.
    pub(super) fn load(&self, unit: usize, mode: Mode) -> Load {
        let own = self.model.own[unit];
        let if_streamed = |bytes: u64| if mode == Mode::Streamed { bytes } else { 0 };
        Load {
            steady: self.steady(own) - if_streamed(own.weights) + self.retained(unit)
                - self.refund(unit, mode == Mode::Resident),
            transient: self.transient(unit),
            slots: if_streamed(2 * self.model.slot(unit)),
            expert_room: if_streamed(self.model.rooms[unit].least),
        }
    }

    pub(super) fn steady(&self, held: Held) -> u64 {
        held.weights + held.buffers + self.demand.training_state(held)
    }

    pub(super) fn layout(&self, budgets: &MaxMemory, modes: &[Mode], tying: Tying) -> Layout {
        let anchors = self.anchors(modes, tying);
        let bin = |(ordinal, budget)| Bin {
            ordinal,
            budget,
            pinned: Load {
                steady: self.headroom_of(budget),
                ..Load::default()
            },
            items: 0..anchors.len(),
            limit: Share::INFINITE,
        };
        let mut bins: Vec<Bin> = budgets.gpus().map(bin).collect();
        let mut pin = |gpu: usize, load: Load| {
            if let Some(bin) = bins.iter_mut().find(|bin| bin.ordinal == gpu) {
                bin.pinned = bin.pinned.and(load);
            }
        };
        if let Some((Place::Gpu(gpu), steady)) = self.demand.fixed {
            pin(
                gpu,
                Load {
                    steady,
                    ..Load::default()
                },
            );
        }
        let load = |(unit, &mode)| self.load(unit, mode);
        let mut loads: Vec<Load> = modes.iter().enumerate().map(load).collect();
        let shared = self.model.shared.iter();
        let mut shared: Vec<_> = shared
            .map(|it| (it.holders.clone(), self.steady(it.held)))
            .collect();
        for (pieces, saved) in self.saved_apart() {
            loads[pieces.start].steady -= saved;
            shared.push((pieces.collect(), saved));
        }
        let mut items: Vec<Load> = Vec::new();
        for (load, &anchor) in loads.into_iter().zip(&anchors) {
            match anchor {
                Anchor::Item(item) if item == items.len() => items.push(load),
                Anchor::Item(item) => items[item] = items[item].and(load),
                Anchor::Gpu(gpu) => pin(gpu, load),
                Anchor::Host => {}
            }
        }
        let mut common = Vec::new();
        for (holders, bytes) in shared {
            let (mut items, mut charged) = (Vec::new(), Vec::new());
            for holder in holders {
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

    /// The GPUs of a layout in this order, each with the items that it may take.
    pub(super) fn bins(&self, layout: &Layout, turns: &Turns) -> Vec<Bin> {
        let mut windows = Vec::new();
        if turns.is_contiguous {
            for (anchor, window) in layout.anchors.iter().zip(self.windows(&turns.gpus)) {
                if matches!(anchor, Anchor::Item(item) if *item == windows.len()) {
                    windows.push(window);
                }
            }
        }
        let bin = |(turn, gpu): (usize, &usize)| {
            let at = layout.bins.binary_search_by_key(gpu, |bin| bin.ordinal);
            let mut bin = layout.bins[at.ok()?].clone();
            if turns.is_contiguous {
                bin.items = windows.partition_point(|&(_, last)| last < turn)
                    ..windows.partition_point(|&(first, _)| first <= turn);
            }
            Some(bin)
        };
        turns.gpus.iter().enumerate().filter_map(bin).collect()
    }
}
