//! Which weights a pager keeps, and which it brings in before they are asked for.

use std::collections::{HashMap, VecDeque};

/// How many calls tell a prompt from a token, and the most units that they may span if they are a prompt's.
const RECENT: usize = 8;
const DENSE_SPAN: usize = 11;
/// Counts of use are halved after this many calls for each unit, so that they follow the text.
const HALF_LIFE: usize = 8;

/// The weights with the lowest rank are the first to leave.
pub(super) type Rank = [u64; 3];

pub(super) enum Policy {
    /// For units that every pass calls in turn.
    InTurn {
        /// The unit that followed each one the last time, so that a decoder's loop is prefetched too.
        successors: HashMap<usize, usize>,
        latest: Option<usize>,
    },
    /// For experts, of which a token calls a few.
    MostUsed(Uses),
}

#[derive(Default)]
pub(super) struct Uses {
    counts: HashMap<usize, u64>,
    since_halving: usize,
    passes: u64,
    recent: VecDeque<usize>,
}

/// What is to be brought in while a call runs.
pub(super) enum Next {
    Unit(usize),
    /// The unit with the next number.
    InOrder,
    Nothing,
}

impl Policy {
    pub fn in_turn() -> Self {
        Self::InTurn {
            successors: HashMap::new(),
            latest: None,
        }
    }

    /// The rank of a unit's weights as they are asked for at the time `now`.
    ///
    /// Of experts that are used as often, those of earlier passes go first, and then the latest of a pass. The
    /// earliest would be the very ones that the next pass begins with.
    pub fn rank(&self, unit: usize, now: u64) -> Rank {
        match self {
            Self::InTurn { .. } => [0, 0, now],
            Self::MostUsed(uses) => [
                uses.counts.get(&unit).copied().unwrap_or(0),
                uses.passes,
                u64::MAX - now,
            ],
        }
    }

    /// Counts a call of one of so many units. Returns whether all counts have been halved.
    pub fn count(&mut self, unit: usize, units: usize) -> bool {
        let Self::MostUsed(uses) = self else {
            return false;
        };
        *uses.counts.entry(unit).or_default() += 1;
        uses.since_halving += 1;
        let is_due = uses.since_halving > HALF_LIFE * units;
        if is_due {
            uses.since_halving = 0;
            uses.counts.values_mut().for_each(|count| *count /= 2);
        }
        is_due
    }

    pub fn end_pass(&mut self) {
        if let Self::MostUsed(uses) = self {
            uses.passes += 1;
        }
    }

    /// Notes that a call starts, and tells what is likely to follow it.
    pub fn after(&mut self, unit: usize) -> Next {
        match self {
            Self::InTurn { successors, latest } => {
                if let Some(previous) = latest.replace(unit).filter(|previous| *previous != unit) {
                    successors.insert(previous, unit);
                }
                successors
                    .get(&unit)
                    .map_or(Next::InOrder, |next| Next::Unit(*next))
            }
            Self::MostUsed(Uses { recent, .. }) => {
                if recent.back().is_some_and(|last| *last >= unit) {
                    recent.clear();
                }
                recent.push_back(unit);
                let first = (recent.len() == RECENT)
                    .then(|| recent.pop_front())
                    .flatten();
                match first.is_some_and(|first| unit - first < DENSE_SPAN) {
                    true => Next::InOrder,
                    false => Next::Nothing,
                }
            }
        }
    }
}
