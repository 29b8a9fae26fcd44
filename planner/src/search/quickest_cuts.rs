//! The cuts of a chain that take the least time.
//!
//! A [`Pace`] has sums and maxima, so the quickest start of a plan need not lead to the quickest plan. At each boundary
//! the search therefore keeps every start that no other beats in all parts, and that could still beat the best plan
//! known. That is exact, unless there are more such starts than it has time for. It then keeps the most promising.

use super::chain::{Bin, Share};
use super::layout::{Anchor, Layout};
use super::{Spot, least};
use crate::Place;
use crate::timing::{Pace, Stage, Timing};

/// A longer chain is cut only between blocks of several items.
const MOST_BLOCKS: usize = 256;
/// About the most starts that are extended in one search.
const MOST_STEPS: usize = 4_000_000;

/// The pace of every run that fits, on every GPU.
pub(super) struct Stages<'a> {
    timing: &'a Timing<'a>,
    bins: &'a [Bin],
    items: usize,
    /// The items in a block.
    block: usize,
    /// By the GPU's turn, the run's first block, and its length in blocks. A run that would spoil overlap has no pace.
    paces: Vec<Vec<Vec<Option<Pace>>>>,
    /// What the CPU computes.
    host: Pace,
}

/// The first GPUs of a plan.
#[derive(Clone, Copy, Default)]
struct Start {
    pace: Pace,
    /// No plan that begins so takes less.
    bound: f64,
    /// Where its last GPU begins, and which of the starts that end there it extends.
    from: (usize, usize),
}

impl<'a> Stages<'a> {
    pub fn new(
        timing: &'a Timing,
        layout: &Layout,
        bins: &'a [Bin],
        spots: &[Spot],
        overlaps: bool,
    ) -> Self {
        let items = layout.chain.len();
        let block = items.div_ceil(MOST_BLOCKS).max(1);
        let blocks = items.div_ceil(block);
        let of_bin = |bin: &Bin| {
            // One stage for each block, and a last for what is pinned here.
            let group = |unit: usize| match layout.anchors[unit] {
                Anchor::Item(item) => Some(item / block),
                Anchor::Gpu(gpu) if gpu == bin.ordinal => Some(blocks),
                _ => None,
            };
            let mut groups = vec![Stage::default(); blocks + 1];
            // For each block, the earlier ones that hold a neighbour of one of its units.
            let mut touches = vec![Vec::new(); blocks];
            for (unit, spot) in spots.iter().enumerate() {
                let Some(own) = group(unit) else { continue };
                groups[own] = groups[own].and(&timing.unit(unit, spot.moved_to(bin.ordinal)));
                match timing.previous(unit).and_then(group) {
                    Some(other) if own == other || own.max(other) == blocks => {
                        groups[own.min(other)].joins += 1
                    }
                    Some(other) => touches[own.max(other)].push(own.min(other)),
                    None => {}
                }
            }
            let pace = |stage: &Stage| {
                (!overlaps || stage.is_one_run()).then(|| timing.pace(stage, overlaps))
            };
            let runs = |first: usize| {
                let item = |boundary: usize| items.min(boundary * block);
                let overflows =
                    |end| layout.chain.share(bin, item(first)..item(end as usize)) > Share::FULL;
                let mut stage = groups[blocks];
                let run = |end: usize| {
                    if end > first {
                        stage = stage.and(&groups[end - 1]);
                        stage.joins += touches[end - 1]
                            .iter()
                            .filter(|&&other| other >= first)
                            .count();
                    }
                    pace(&stage)
                };
                (first..least(first as u64..blocks as u64 + 1, overflows) as usize)
                    .map(run)
                    .collect()
            };
            (0..=blocks).map(runs).collect()
        };
        Self {
            timing,
            bins,
            items,
            block,
            paces: bins.iter().map(of_bin).collect(),
            host: (timing.stages(spots).get(&Place::Cpu))
                .map_or(Pace::default(), |it| timing.pace(it, overlaps)),
        }
    }

    /// The work of making it, in stages.
    pub fn effort(&self) -> usize {
        self.paces.iter().flatten().map(Vec::len).sum::<usize>() + self.bins.len() * self.items
    }

    /// The GPU of each item under the quickest cuts, if those take less time than `limit`.
    pub fn quickest(&self, limit: f64) -> Option<Vec<usize>> {
        let rests = self.rests();
        let (time, gpus) = self.search(&rests, limit, 1).unzip();
        let width = (MOST_STEPS / self.effort().max(1)).clamp(4, 256);
        let better = self.search(&rests, time.unwrap_or(limit), width);
        better.map(|(_, gpus)| gpus).or(gpus)
    }

    fn blocks(&self) -> usize {
        self.items.div_ceil(self.block)
    }

    /// The runs that the GPU of this turn can take from a boundary, each with its end.
    fn runs(&self, turn: usize, first: usize) -> impl Iterator<Item = (usize, Pace)> {
        let paces = (first..).zip(&self.paces[turn][first]);
        paces.filter_map(|(end, pace)| Some((end, (*pace)?)))
    }

    /// By turn and boundary, the least that each part of the remaining stages' pace can be, if the rest fits.
    fn rests(&self) -> Vec<Vec<Option<Pace>>> {
        let mut rests = vec![vec![None; self.blocks() + 1]; self.bins.len() + 1];
        rests[self.bins.len()][self.blocks()] = Some(self.host);
        for turn in (0..self.bins.len()).rev() {
            for first in 0..=self.blocks() {
                let paces = (self.runs(turn, first))
                    .filter_map(|(end, pace)| Some(pace.and(rests[turn + 1][end]?)));
                rests[turn][first] = paces.reduce(Pace::min);
            }
        }
        rests
    }

    /// Keeps at most `width` starts at each boundary. Among equals, earlier GPUs take more.
    fn search(
        &self,
        rests: &[Vec<Option<Pace>>],
        limit: f64,
        width: usize,
    ) -> Option<(f64, Vec<usize>)> {
        let mut starts = vec![vec![Vec::<Start>::new(); self.blocks() + 1]; self.bins.len() + 1];
        starts[0][0].push(Start::default());
        for turn in 0..self.bins.len() {
            let (before, after) = starts.split_at_mut(turn + 1);
            for (first, earlier) in before[turn].iter().enumerate().rev() {
                for (index, start) in earlier.iter().enumerate() {
                    for (end, pace) in self.runs(turn, first) {
                        let Some(rest) = rests[turn + 1][end] else {
                            continue;
                        };
                        let pace = start.pace.and(pace).behind(rest);
                        let bound = self.timing.total(pace.and(rest));
                        if bound < limit {
                            keep(
                                &mut after[0][end],
                                Start {
                                    pace,
                                    bound,
                                    from: (first, index),
                                },
                                width,
                            );
                        }
                    }
                }
            }
        }
        let time = starts[self.bins.len()][self.blocks()].first()?.bound;
        let (mut gpus, mut at) = (vec![0; self.items], (self.blocks(), 0));
        for (turn, bin) in self.bins.iter().enumerate().rev() {
            let (end, from) = (at.0, starts[turn + 1][at.0][at.1].from);
            let item = |boundary: usize| self.items.min(boundary * self.block);
            gpus[item(from.0)..item(end)].fill(bin.ordinal);
            at = from;
        }
        Some((time, gpus))
    }
}

/// Adds a start to a list that is in the order of the bounds.
fn keep(starts: &mut Vec<Start>, new: Start, width: usize) {
    let at = starts.partition_point(|old| old.bound <= new.bound);
    if at < width && !starts[..at].iter().any(|old| old.pace.covers(new.pace)) {
        starts.insert(at, new);
        starts.retain(|old| old.from == new.from || !new.pace.covers(old.pace));
        starts.truncate(width);
    }
}
