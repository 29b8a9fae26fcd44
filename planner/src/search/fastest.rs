//! The placement of least time: the quickest of the ways to offload, the layouts, the orders of the GPUs, and the cuts.

use std::collections::BTreeSet;

use super::layout::{Anchor, Layout};
use super::quickest_cuts::Stages;
use super::spill::SpillOrder;
use super::{Mode, Search, Spot, account};
use crate::timing::{Timing, waits_for_cpu};
use crate::{Engine, MaxMemory, Place};

/// Once so many stages have been timed, no further layout is tried. The likeliest come first.
const EFFORT: usize = 2_000_000;

impl Search<'_> {
    /// The quickest placement, if the balanced search finds that the model fits.
    pub fn fastest(&self, budgets: &MaxMemory, timing: &Timing) -> Option<Vec<Spot>> {
        let even = self.run(budgets)?;
        let mut effort = 0;
        let Some(quick) = self.settle(budgets, |lower| self.quickest(lower, timing, &mut effort))
        else {
            return Some(even);
        };
        // Among cards of one kind many cuts take the same time, and the even one leaves the most room.
        let used: BTreeSet<Place> = quick.iter().map(|spot| spot.executes).collect();
        let fewer = budgets.only(|place| place.gpu().is_none() || used.contains(&place));
        let fits = |spots: &Vec<Spot>| {
            account(self, budgets, spots)
                .iter()
                .all(|it| it.excess() == 0)
        };
        let evened = self.run(&fewer).filter(fits);
        let timed = (evened.into_iter().chain([quick, even]))
            .map(|spots| (timing.total(timing.of(&spots)), spots));
        timed
            .min_by(|a, b| a.0.total_cmp(&b.0))
            .map(|(_, spots)| spots)
    }

    fn quickest(
        &self,
        budgets: &MaxMemory,
        timing: &Timing,
        effort: &mut usize,
    ) -> Option<(Vec<Mode>, Vec<Spot>)> {
        let (mut best, mut least) = (None, f64::INFINITY);
        let (tyings, orders) = (self.tyings(budgets), self.turns(budgets));
        let offloads = self.offloads(budgets)?;
        for turns in &orders {
            for &tying in &tyings {
                for (modes, spots) in &offloads {
                    if *effort > EFFORT && best.is_some() {
                        return best;
                    }
                    let layout = self.layout(budgets, modes, tying);
                    let bins = self.bins(&layout, turns);
                    for overlaps in [true, false] {
                        if overlaps && (!timing.can_overlap() || waits_for_cpu(spots)) {
                            continue;
                        }
                        let stages = Stages::new(timing, &layout, &bins, spots, overlaps);
                        *effort += stages.effort();
                        let Some(gpus) = stages.quickest(least) else {
                            continue;
                        };
                        let spots = placed(&layout, spots, &gpus);
                        let time = timing.total(timing.of(&spots));
                        if time < least {
                            (best, least) = (Some((modes.clone(), spots)), time);
                        }
                    }
                }
            }
        }
        best
    }

    /// The choices of units to offload that are worth timing. There is one if the GPUs hold the model.
    fn offloads(&self, budgets: &MaxMemory) -> Option<Vec<(Vec<Mode>, Vec<Spot>)>> {
        let (modes, spots) = self.choose_modes(budgets)?;
        let mut all = vec![(modes.clone(), spots.clone())];
        if self.training
            || self.grain.spreads()
            || self.engine.is_some_and(Engine::is_pipeline)
            || modes == self.pinned_modes(self.compute_on_cpu)
        {
            return Some(all);
        }
        // Units that leave at the start of a GPU's run stream over its link, so one GPU of each kind is tried.
        let (mut cards, mut orders) = (Vec::new(), vec![SpillOrder::Spread]);
        for (unit, spot) in self.assign_gpus(budgets, &modes, spots).iter().enumerate() {
            let card = spot.executes.gpu().and_then(|gpu| budgets.card(gpu));
            if card.is_some() && !cards.contains(&card) {
                cards.push(card);
                orders.push(SpillOrder::From(unit));
            }
        }
        let in_order = |spill_order| {
            Self {
                spill_order,
                ..*self
            }
            .choose_modes(budgets)
        };
        for other in orders
            .into_iter()
            .filter_map(in_order)
            .chain(self.every_offload(budgets))
        {
            if !all.contains(&other) {
                all.push(other);
            }
        }
        Some(all)
    }
}

/// `spots`, with each item of the layout on its GPU.
fn placed(layout: &Layout, spots: &[Spot], gpu_of_item: &[usize]) -> Vec<Spot> {
    let place = |(spot, anchor): (&Spot, &Anchor)| match *anchor {
        Anchor::Item(item) => spot.moved_to(gpu_of_item[item]),
        Anchor::Gpu(gpu) => spot.moved_to(gpu),
        Anchor::Host => *spot,
    };
    spots.iter().zip(&layout.anchors).map(place).collect()
}
