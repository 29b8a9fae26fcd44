//! Exact cuts of a chain into one contiguous run for each GPU.
//!
//! Cuts are boundaries: GPU `g` takes the items `cuts[g]..cuts[g + 1]`, which may be none.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::rc::Rc;

use super::chain::{Bin, Chain, Share};
use super::least;

/// Fills each GPU in turn up to `cap`. `None` if items are left over.
pub(super) fn fill(chain: &Chain, bins: &[Bin], cap: Share) -> Option<Vec<usize>> {
    let mut cuts = vec![0];
    for bin in bins {
        let from = cuts[cuts.len() - 1];
        let over = least(from as u64..chain.len() as u64 + 1, |end| {
            chain.share(bin, from..end as usize) > cap
        });
        cuts.push((over as usize).checked_sub(1).filter(|&end| end >= from)?);
    }
    (cuts[bins.len()] == chain.len()).then_some(cuts)
}

/// The earliest that each boundary can be if no GPU after it exceeds `cap`.
fn earliest(chain: &Chain, bins: &[Bin], cap: Share) -> Vec<usize> {
    let mut cuts = vec![chain.len(); bins.len() + 1];
    for (g, bin) in bins.iter().enumerate().rev() {
        let end = cuts[g + 1];
        let within = |from| chain.share(bin, from as usize..end) <= cap;
        cuts[g] = least(0..end as u64, within) as usize;
    }
    cuts
}

/// Gives the GPU at `turn` as little as lets the others fit, and balances those.
pub(super) fn spare(chain: &Chain, bins: &[Bin], turn: usize) -> Vec<usize> {
    let mut bins = bins.to_vec();
    if turn == 0 {
        bins[0].items.end = earliest(chain, &bins, Share::FULL)[1];
    } else {
        let limit = least(0..Share::FULL.0, |bits| {
            bins[turn].limit = Share(bits);
            fill(chain, &bins, Share::FULL).is_some()
        });
        bins[turn].limit = Share(limit);
    }
    balance(chain, &bins)
}

/// Minimises the fullest GPU's share, then the second fullest, and so on.
pub(super) fn balance(chain: &Chain, bins: &[Bin]) -> Vec<usize> {
    let feasible = |bits| fill(chain, bins, Share(bits)).is_some();
    let cap = Share(least(0..Share::INFINITE.0, feasible));
    let Some(latest) = fill(chain, bins, cap) else {
        return vec![0];
    };
    let mut search = Balance {
        chain,
        bins,
        earliest: earliest(chain, bins, cap),
        latest,
        known: HashMap::new(),
    };
    let mut cuts = vec![chain.len(); bins.len() + 1];
    for gpus in (1..=bins.len()).rev() {
        cuts[gpus - 1] = search.best(gpus, cuts[gpus]).1;
    }
    cuts
}

/// Shares that are not zero, largest first. The order of these lists is the objective.
type Shares = Rc<[Share]>;

/// Dynamic programming over (GPUs used, items placed), evaluated only where it is needed.
///
/// The least possible maximum confines each boundary to a window. Inside it, moving a boundary
/// later never improves the GPUs before it and never worsens the GPU after it. That bounds a whole
/// interval of boundaries by its two ends, so a best-first bisection finds the exact optimum.
struct Balance<'a> {
    chain: &'a Chain,
    bins: &'a [Bin],
    earliest: Vec<usize>,
    latest: Vec<usize>,
    known: HashMap<(usize, usize), (Shares, usize)>,
}

impl Balance<'_> {
    /// The best shares of the first `gpus` GPUs over the items before `end`, and where the last
    /// of those GPUs starts. Among equals, earlier GPUs take more.
    fn best(&mut self, gpus: usize, end: usize) -> (Shares, usize) {
        let Some(last) = gpus.checked_sub(1) else {
            return (Rc::new([]), end);
        };
        if let Some(known) = self.known.get(&(gpus, end)) {
            return known.clone();
        }
        let mut open = BinaryHeap::new();
        let mut halves = vec![(self.earliest[last], self.latest[last])];
        let best = loop {
            for (low, high) in halves.drain(..).filter(|&(low, _)| low <= end) {
                let mut bound = self.best(last, low).0.to_vec();
                let share = self.chain.share(&self.bins[last], high.min(end)..end);
                if share > Share::EMPTY {
                    bound.insert(bound.partition_point(|&other| other > share), share);
                }
                open.push((Reverse(bound), high, low));
            }
            let (Reverse(bound), high, low) = open.pop().expect("a window starts before the next");
            if low == high {
                break (bound.into(), low);
            }
            let middle = low.midpoint(high);
            halves.extend([(low, middle), (middle + 1, high)]);
        };
        self.known.entry((gpus, end)).or_insert(best).clone()
    }
}
