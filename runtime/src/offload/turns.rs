//! Decides who may read or fill each slot. A slot is never filled while it is being read.

use std::sync::{Condvar, Mutex, PoisonError};

use crate::sync::lock;

#[derive(Clone, Copy, Default)]
struct Slot {
    holder: Option<usize>,
    filling: bool,
    readers: usize,
}

struct State {
    slots: [Slot; 2],
    /// The unit that followed each one the last time, so that a decoder's loop is prefetched too.
    successors: Vec<usize>,
    latest: Option<usize>,
}

pub(super) struct Turns {
    state: Mutex<State>,
    changed: Condvar,
}

/// The slot that a unit's tensors are views of.
pub(super) fn slot_of(unit: usize) -> usize {
    unit % 2
}

impl Turns {
    pub fn new(units: usize) -> Self {
        let successors = (1..=units).map(|next| next % units).collect();
        Self {
            state: Mutex::new(State {
                slots: Default::default(),
                successors,
                latest: None,
            }),
            changed: Condvar::new(),
        }
    }

    /// Becomes a reader of the unit's slot, after calling `fill` if it holds another unit.
    pub fn acquire<E>(&self, unit: usize, fill: impl FnOnce() -> Result<(), E>) -> Result<(), E> {
        let is_busy = |state: &mut State| {
            let slot = state.slots[slot_of(unit)];
            slot.filling || (slot.holder != Some(unit) && slot.readers > 0)
        };
        let mut state = self
            .changed
            .wait_while(lock(&self.state), is_busy)
            .unwrap_or_else(PoisonError::into_inner);
        if let Some(previous) = state
            .latest
            .replace(unit)
            .filter(|previous| *previous != unit)
        {
            state.successors[previous] = unit;
        }
        let slot = &mut state.slots[slot_of(unit)];
        slot.readers += 1;
        if slot.holder == Some(unit) {
            return Ok(());
        }
        slot.filling = true;
        drop(state);
        let outcome = fill();
        self.filled(unit, outcome.is_ok());
        outcome.inspect_err(|_| self.release(unit))
    }

    pub fn release(&self, unit: usize) {
        lock(&self.state).slots[slot_of(unit)].readers -= 1;
        self.changed.notify_all();
    }

    /// Reserves the slot of the unit expected after this one, if that needs filling and is free.
    pub fn claim_next(&self, unit: usize) -> Option<usize> {
        let mut state = lock(&self.state);
        let next = state.successors[unit];
        let slot = &mut state.slots[slot_of(next)];
        (!slot.filling && slot.readers == 0 && slot.holder != Some(next)).then(|| {
            slot.filling = true;
            next
        })
    }

    /// Ends a fill.
    pub fn filled(&self, unit: usize, succeeded: bool) {
        let mut state = lock(&self.state);
        let slot = &mut state.slots[slot_of(unit)];
        (slot.holder, slot.filling) = (succeeded.then_some(unit), false);
        self.changed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::Turns;

    fn acquire(turns: &Turns, unit: usize) -> bool {
        let mut was_filled = false;
        let fill = || {
            was_filled = true;
            Ok::<_, ()>(())
        };
        turns.acquire(unit, fill).unwrap();
        was_filled
    }

    #[test]
    fn a_prefetch_never_claims_a_slot_that_is_being_read() {
        let turns = Turns::new(3);
        acquire(&turns, 2);
        assert_eq!(turns.claim_next(2), None, "units 2 and 0 share a slot");
        turns.release(2);
        assert_eq!(turns.claim_next(2), Some(0));
    }

    #[test]
    fn a_prefetched_unit_is_not_read_again_unless_the_prefetch_failed() {
        for succeeded in [true, false] {
            let turns = Turns::new(4);
            assert!(acquire(&turns, 0));
            assert_eq!(turns.claim_next(0), Some(1));
            turns.filled(1, succeeded);
            assert_eq!(acquire(&turns, 1), !succeeded);
        }
    }

    #[test]
    fn the_order_of_calls_is_learnt() {
        let turns = Turns::new(6);
        for unit in [2, 3, 4, 5, 2, 3, 4, 5] {
            acquire(&turns, unit);
            turns.release(unit);
        }
        assert_eq!(turns.claim_next(5), Some(2));
    }
}
