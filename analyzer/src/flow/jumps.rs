//! The paths through the code that have left by a branch or a jump, and wait to be merged.

use super::Val;
use super::state::{Slots, State};
use crate::domain::Merger;
use crate::ir::Label;

/// The paths that have reached one point, merged: every slot, and the value that they bring.
#[derive(Default)]
pub(super) struct Paths(Option<(Slots, Val)>);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Target {
    Return,
    Break(Label),
    Continue(Label),
}

/// Where a jump can land.
struct Exit {
    target: Target,
    slots: usize,
    paths: Paths,
    /// Whether the code that it leads to goes on after an error.
    is_caught: bool,
}

pub(super) struct Jumps {
    /// Whether this point can be reached.
    pub live: bool,
    /// Whether the code may go on after the expression that is being evaluated gives an error.
    pub catching: bool,
    exits: Vec<Exit>,
}

impl Jumps {
    pub fn new() -> Self {
        Self {
            live: true,
            catching: false,
            exits: Vec::new(),
        }
    }

    /// Ends the current path, and adds it to `paths` with its first `slots` slots.
    pub fn arrive(&mut self, state: &mut State, paths: &mut Paths, mut value: Val, slots: usize) {
        if !std::mem::take(&mut self.live) {
            return;
        }
        state.budget.spend(slots / 64);
        let mut merged = state.slots.clone();
        merged.resize(slots);
        if let Some((earlier, earlier_value)) = &paths.0 {
            let mut merger = Merger::default();
            for slot in merged.differences(earlier) {
                merged[slot] = merger.merge(state, &earlier[slot], &merged[slot]);
            }
            if value != *earlier_value {
                value = merger.merge(state, earlier_value, &value);
            }
        }
        paths.0 = Some((merged, value));
    }

    /// Goes on from where `paths` meet, and gives their value.
    pub fn resume(&mut self, state: &mut State, paths: Paths) -> Val {
        self.live = paths.0.is_some();
        let Some((slots, value)) = paths.0 else {
            return Val::Never;
        };
        state.slots = slots;
        value
    }

    /// Lets jumps land at `target` until `close`.
    pub fn open(&mut self, target: Target, slots: usize) {
        let (paths, is_caught) = (Paths::default(), self.catching);
        self.exits.push(Exit {
            target,
            slots,
            paths,
            is_caught,
        });
    }

    /// Merges the current path, which brings `value`, with the jumps to the latest target.
    pub fn close(&mut self, state: &mut State, value: Val) -> Val {
        let Some(mut exit) = self.exits.pop().filter(|exit| exit.paths.0.is_some()) else {
            return if self.live { value } else { Val::Never };
        };
        self.arrive(state, &mut exit.paths, value, exit.slots);
        self.resume(state, exit.paths)
    }

    /// Forgets the jumps that have been made to the latest target.
    pub fn forget(&mut self) {
        if let Some(exit) = self.exits.last_mut() {
            exit.paths = Paths::default();
        }
    }

    pub fn jump(&mut self, state: &mut State, target: Target, value: Val) -> Val {
        if let Some(at) = self.exits.iter().rposition(|exit| exit.target == target) {
            let mut paths = std::mem::take(&mut self.exits[at].paths);
            self.arrive(state, &mut paths, value, self.exits[at].slots);
            self.exits[at].paths = paths;
        }
        self.live = false;
        Val::Never
    }

    /// Whether the caller of the running function goes on after an error of it.
    pub fn is_error_caught(&self) -> bool {
        let mut exits = self.exits.iter();
        (exits.rfind(|exit| exit.target == Target::Return)).is_some_and(|exit| exit.is_caught)
    }

    /// Notes that an error may leave the function here. That path matters only if the error is caught.
    pub fn may_fail(&mut self, state: &mut State) {
        if self.live && self.is_error_caught() {
            self.jump(state, Target::Return, Val::Never);
            self.live = true;
        }
    }
}
