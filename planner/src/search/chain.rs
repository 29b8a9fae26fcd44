//! The load of any contiguous run of items on any GPU, in logarithmic time.

use std::ops::Range;

/// What a set of units asks of the GPU that executes them.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Load {
    /// Adds up across units.
    pub steady: u64,
    /// Only the largest counts, since one unit runs at a time.
    pub transient: u64,
    /// Only the largest counts, since streamed units take turns.
    pub slots: u64,
    /// The same for offloaded experts.
    pub expert_room: u64,
}

impl Load {
    pub fn and(self, other: Self) -> Self {
        Self {
            steady: self.steady + other.steady,
            transient: self.transient.max(other.transient),
            slots: self.slots.max(other.slots),
            expert_room: self.expert_room.max(other.expert_room),
        }
    }
}

/// A GPU, with the load that is pinned to it.
#[derive(Debug, Clone)]
pub(super) struct Bin {
    pub ordinal: usize,
    pub budget: u64,
    pub pinned: Load,
    /// The items that it may take.
    pub items: Range<usize>,
    /// How full it may get.
    pub limit: Share,
}

/// Bytes charged once to each GPU that has any of their holders.
pub(super) struct Common {
    pub bytes: u64,
    /// The items that hold them, in order.
    pub items: Vec<usize>,
    /// The GPUs that are already charged for them through a pin.
    pub charged: Vec<usize>,
}

/// A load as a share of a budget. The bits of a non-negative `f64` order as its value does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Share(pub u64);

impl Share {
    pub const EMPTY: Self = Self(0);
    pub const FULL: Self = Self(1f64.to_bits());
    pub const INFINITE: Self = Self(f64::INFINITY.to_bits());

    fn of(bytes: u64, budget: u64) -> Self {
        match bytes {
            0 => Self::EMPTY,
            _ => Self((bytes as f64 / budget as f64).to_bits()),
        }
    }
}

/// The items that are free to be placed, in execution order.
pub(super) struct Chain {
    /// A segment tree: item `i` is at `len + i`, and node `n` joins `2n` and `2n + 1`.
    tree: Vec<Load>,
    common: Vec<Common>,
    /// Whether slots are balanced like other bytes, or only have to fit.
    balance_slots: bool,
}

impl Chain {
    pub fn new(items: Vec<Load>, common: Vec<Common>, balance_slots: bool) -> Self {
        let len = items.len();
        let mut tree = vec![Load::default(); len];
        tree.extend(items);
        for node in (1..len).rev() {
            tree[node] = tree[2 * node].and(tree[2 * node + 1]);
        }
        Self {
            tree,
            common,
            balance_slots,
        }
    }

    pub fn len(&self) -> usize {
        self.tree.len() / 2
    }

    /// How full `bin` is with `run` on it. A longer run never has a smaller share.
    pub fn share(&self, bin: &Bin, run: Range<usize>) -> Share {
        if !run.is_empty() && (run.start < bin.items.start || run.end > bin.items.end) {
            return Share::INFINITE;
        }
        let mut load = bin.pinned;
        let (mut left, mut right) = (run.start + self.len(), run.end + self.len());
        while left < right {
            if left % 2 == 1 {
                load = load.and(self.tree[left]);
            }
            if right % 2 == 1 {
                load = load.and(self.tree[right - 1]);
            }
            (left, right) = (left.div_ceil(2), right / 2);
        }
        for common in &self.common {
            let first = common.items.partition_point(|&item| item < run.start);
            let held = common.items.get(first).is_some_and(|&item| item < run.end);
            if held && !common.charged.contains(&bin.ordinal) {
                load.steady += common.bytes;
            }
        }
        let slots = load.slots + load.expert_room;
        let peak = load.steady + load.transient + slots;
        let share = match self.balance_slots || peak > bin.budget {
            true => Share::of(peak, bin.budget),
            false => Share::of(peak - slots, bin.budget),
        };
        if share > bin.limit {
            Share::INFINITE
        } else {
            share
        }
    }
}
