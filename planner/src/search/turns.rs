//! The orders in which the GPUs may take their turns, when some units are pinned.

use super::Search;
use crate::{Engine, MaxMemory, Place};

/// One order of the GPUs.
#[derive(Clone, PartialEq)]
pub(super) struct Turns {
    pub gpus: Vec<usize>,
    /// A free unit stays between the GPUs of the pinned units around it. Otherwise the free units are cut into runs as
    /// if the pinned ones were not there, which can send the hidden state back and forth.
    pub is_contiguous: bool,
}

/// The most orders that are tried exhaustively. It covers every merge of two lists with eight GPUs between them.
const MOST_ORDERS: usize = 70;

/// Every way to merge two lists, or `None` if there are too many.
fn merges(a: &[usize], b: &[usize]) -> Option<Vec<Vec<usize>>> {
    let mut ways = vec![(Vec::new(), a, b)];
    for _ in 0..a.len() + b.len() {
        let mut longer = Vec::new();
        for (merged, a, b) in ways {
            let with = |next: &usize| [&merged[..], &[*next]].concat();
            longer.extend(a.split_first().map(|(next, a)| (with(next), a, b)));
            longer.extend(b.split_first().map(|(next, b)| (with(next), a, b)));
        }
        ways = Some(longer).filter(|ways| ways.len() <= MOST_ORDERS)?;
    }
    Some(ways.into_iter().map(|(merged, ..)| merged).collect())
}

impl Search<'_> {
    /// The pins, but for those of children. A child's result comes back, so it takes no turn.
    fn parents_pins(&self) -> impl Iterator<Item = Option<Place>> {
        let pins = self.pins.iter().zip(&self.model.pieces);
        pins.map(|(pin, piece)| pin.filter(|_| !piece.is_child()))
    }

    /// The orders to try. The first is that of the GPUs' numbers.
    pub(super) fn turns(&self, budgets: &MaxMemory) -> Vec<Turns> {
        // Each pinned GPU, with the share of the model that comes before its first unit.
        let mut pinned: Vec<(usize, f64)> = Vec::new();
        let sizes = self.model.own.iter().map(|own| own.weights as f64 + 1.0);
        let (total, mut before) = (sizes.clone().sum::<f64>(), 0.0);
        for (size, pin) in sizes.zip(self.parents_pins()) {
            let is_new = |gpu: &usize| pinned.iter().all(|(other, _)| other != gpu);
            if let Some(gpu) = pin.and_then(Place::gpu).filter(is_new) {
                pinned.push((gpu, (before + size / 2.0) / total));
            }
            before += size;
        }
        let is_pinned = |gpu: usize| pinned.iter().any(|&(other, _)| other == gpu);
        let is_used = |gpu: usize| self.pins.contains(&Some(Place::Gpu(gpu)));
        let all_empty = budgets.gpus().all(|(_, budget)| budget == 0);
        let usable =
            (budgets.gpus()).filter(|&(gpu, budget)| budget > 0 || all_empty || is_used(gpu));
        let by_number: Vec<usize> = usable.map(|(gpu, _)| gpu).collect();
        let turns = |is_contiguous| {
            move |gpus| Turns {
                gpus,
                is_contiguous,
            }
        };
        let mut all = vec![turns(true)(by_number.clone())];
        if pinned.is_empty() || self.engine.is_some_and(Engine::is_pipeline) {
            return all;
        }

        let free: Vec<usize> = by_number
            .iter()
            .copied()
            .filter(|&gpu| !is_pinned(gpu))
            .collect();
        let (mut likeliest, mut next) = (free.clone(), 0);
        for &(gpu, share) in &pinned {
            let at = ((share * by_number.len() as f64) as usize)
                .max(next)
                .min(likeliest.len());
            likeliest.insert(at, gpu);
            next = at + 1;
        }
        let pinned: Vec<usize> = pinned.iter().map(|&(gpu, _)| gpu).collect();
        let others =
            std::iter::once(likeliest.clone()).chain(merges(&pinned, &free).into_iter().flatten());
        for order in others
            .map(turns(true))
            .chain([by_number, likeliest].map(turns(false)))
        {
            if !all.contains(&order) {
                all.push(order);
            }
        }
        all
    }

    /// For each unit, the first and the last turn that keep it between the pins around it. A pin that goes back to an
    /// earlier GPU confines nothing.
    pub(super) fn windows(&self, gpus: &[usize]) -> Vec<(usize, usize)> {
        let mut windows = vec![(0, gpus.len()); self.pins.len()];
        let (mut turn, mut open) = (0, 0);
        for (unit, pin) in self.parents_pins().enumerate() {
            let ahead = pin
                .and_then(Place::gpu)
                .and_then(|gpu| gpus[turn..].iter().position(|&g| g == gpu));
            if let Some(ahead) = ahead {
                turn += ahead;
                windows[open..=unit]
                    .iter_mut()
                    .for_each(|window| window.1 = turn);
                open = unit + 1;
            }
            windows[unit].0 = turn;
        }
        windows
    }
}
