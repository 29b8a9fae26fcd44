//! Branches and early exits.

use std::ops::Range;

use super::closures::Callable;
use super::slots::Slots;
use super::{Flow, Val};
use crate::domain::Merger;
use crate::ids::Src;
use crate::ir::{self, Arm, Expr, ExprKind, Label, Span};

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
pub(super) struct Exit {
    target: Target,
    slots: usize,
    paths: Paths,
    /// Whether the code that it leads to goes on after an error.
    is_caught: bool,
}

impl Exit {
    /// Forgets the jumps that have been made to it.
    pub fn clear(&mut self) {
        self.paths = Paths::default();
    }
}

impl<'p> Flow<'_, 'p> {
    /// Ends the current path, and adds it to `paths`.
    pub(super) fn arrive(&mut self, paths: &mut Paths, mut value: Val, slots: usize) {
        if !std::mem::take(&mut self.live) {
            return;
        }
        self.steps += slots / 64;
        let mut state = self.slots.clone();
        state.resize(slots);
        if let Some((earlier, earlier_value)) = &paths.0 {
            let mut merger = Merger::default();
            for slot in state.differences(earlier) {
                state[slot] = merger.merge(self, &earlier[slot], &state[slot]);
            }
            if value != *earlier_value {
                value = merger.merge(self, earlier_value, &value);
            }
        }
        paths.0 = Some((state, value));
    }

    /// Goes on from where `paths` meet, and gives their value.
    pub(super) fn resume(&mut self, paths: Paths) -> Val {
        self.live = paths.0.is_some();
        let Some((state, value)) = paths.0 else {
            return Val::Never;
        };
        self.slots = state;
        value
    }

    /// Evaluates each choice from the current state, and merges what they give.
    pub(super) fn choose<T>(
        &mut self,
        choices: impl ExactSizeIterator<Item = T>,
        mut choice: impl FnMut(&mut Self, T) -> Val,
    ) -> Val {
        if choices.len() == 1 || !self.live {
            return choices
                .into_iter()
                .next()
                .map_or(Val::Never, |only| choice(self, only));
        }
        let (before, mut paths) = (self.slots.clone(), Paths::default());
        for item in choices {
            self.slots.clone_from(&before);
            self.live = true;
            let value = choice(self, item);
            self.arrive(&mut paths, value, before.len());
        }
        self.resume(paths)
    }

    /// Evaluates `taken`, or else gives `otherwise`.
    pub(super) fn perhaps(
        &mut self,
        otherwise: Val,
        mut taken: impl FnMut(&mut Self) -> Val,
    ) -> Val {
        self.choose([false, true].into_iter(), |flow, is_taken| {
            if is_taken {
                taken(flow)
            } else {
                otherwise.clone()
            }
        })
    }

    /// Evaluates `body`, and merges its end with every jump to `target`.
    pub(super) fn catch(&mut self, target: Target, body: impl FnOnce(&mut Self) -> Val) -> Val {
        let slots = self.slots.len();
        self.exits.push(Exit {
            target,
            slots,
            paths: Paths::default(),
            is_caught: self.catching,
        });
        let value = body(self);
        let mut paths = self.exits.pop().map(|exit| exit.paths).unwrap_or_default();
        if paths.0.is_none() {
            return if self.live { value } else { Val::Never };
        }
        self.arrive(&mut paths, value, slots);
        self.resume(paths)
    }

    pub(super) fn jump(&mut self, target: Target, value: Val) -> Val {
        if let Some(at) = self.exits.iter().rposition(|exit| exit.target == target) {
            let mut paths = std::mem::take(&mut self.exits[at].paths);
            self.arrive(&mut paths, value, self.exits[at].slots);
            self.exits[at].paths = paths;
        }
        self.live = false;
        Val::Never
    }

    /// Notes that an error may leave the function here. That path matters only if the caller goes on after the error.
    pub(super) fn may_fail(&mut self) {
        let exit = self
            .exits
            .iter()
            .rfind(|exit| exit.target == Target::Return);
        if self.live && exit.is_some_and(|exit| exit.is_caught) {
            self.jump(Target::Return, Val::Never);
            self.live = true;
        }
    }

    /// Evaluates a condition. The paths on which it is false are added to `failed`, and the rest go on.
    fn test(&mut self, condition: &'p Expr, failed: &mut Paths) {
        if let ExprKind::And(operands) = &condition.kind {
            self.deeper(|flow| {
                operands
                    .iter()
                    .for_each(|operand| flow.test(operand, failed))
            });
            return;
        }
        self.eval(condition);
        let (live, compared) = (self.live, self.compared_devices(condition));
        let unproven = match compared {
            Some((devices, false)) => {
                let before = self.slots.clone();
                self.identify(devices);
                Some(before)
            }
            _ => None,
        };
        self.arrive(failed, Val::Never, self.slots.len());
        self.live = live;
        match (compared, unproven) {
            (_, Some(before)) => self.slots = before,
            (Some((devices, _)), None) => self.identify(devices),
            _ => {}
        }
    }

    pub(super) fn branch(&mut self, [condition, taken, otherwise]: &'p [Expr; 3]) -> Val {
        let (mut failed, mut ends) = (Paths::default(), Paths::default());
        let slots = self.slots.len();
        self.test(condition, &mut failed);
        let value = self.eval(taken);
        self.arrive(&mut ends, value, slots);
        self.resume(failed);
        let value = self.eval(otherwise);
        self.arrive(&mut ends, value, slots);
        self.resume(ends)
    }

    pub(super) fn select(&mut self, subject: &'p Expr, arms: &'p [Arm]) -> Val {
        let subject = self.subject(subject, arms.iter().any(|arm| arm.pattern.borrows()));
        let (mut ends, slots) = (Paths::default(), self.slots.len());
        for arm in arms {
            // The next arm is reached if the pattern fails, or after whatever a failed guard has done.
            let (mut failed, live) = (Paths::default(), self.live);
            self.arrive(&mut failed, Val::Never, slots);
            self.live = live;
            self.bind(&arm.pattern, &subject);
            arm.guard
                .iter()
                .for_each(|guard| self.test(guard, &mut failed));
            let value = self.eval(&arm.body);
            self.arrive(&mut ends, value, slots);
            self.resume(failed);
        }
        self.resume(ends)
    }

    /// What a pattern is matched against.
    pub(super) fn subject(&mut self, expr: &'p Expr, borrows: bool) -> Val {
        self.catching_if(true, |flow| {
            if borrows {
                flow.place(expr)
            } else {
                flow.eval(expr)
            }
        })
    }

    pub(super) fn catching_if<T>(
        &mut self,
        catches: bool,
        evaluate: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let outer = std::mem::replace(&mut self.catching, catches);
        let value = evaluate(self);
        self.catching = outer;
        value
    }

    /// Evaluates an expression whose error leaves the running function.
    pub(super) fn passed_on(&mut self, expr: &'p Expr) -> Val {
        let exit = self
            .exits
            .iter()
            .rfind(|exit| exit.target == Target::Return);
        self.catching_if(exit.is_some_and(|exit| exit.is_caught), |flow| {
            flow.eval(expr)
        })
    }

    /// Forgets the parts that were taken from sources that have changed.
    pub(super) fn forget_parts(&mut self, has_changed: impl Fn(Src) -> bool) {
        self.steps += self.parts.len() / 32;
        let known = self.parts.len();
        self.parts.retain(|(owner, _), _| !has_changed(*owner));
        self.other_changes += known - self.parts.len();
    }

    /// Ends the life of some locals, but for those that are `kept`.
    pub(super) fn forget(
        &mut self,
        locals: &Range<ir::Local>,
        kept: &[(ir::Local, ir::Local)],
        span: Span,
    ) {
        // Only a closure of this function can have captured them.
        let is_own = |made: &Callable| matches!(made, Callable::Closure(_, frame) if frame.serial == self.frame.serial);
        let has_closures = self.callables.iter().any(is_own);
        for slot in (0..self.slots.len()).filter(|_| has_closures) {
            let local = slot
                .checked_sub(self.frame.base)
                .map(|local| local as ir::Local);
            if !local.is_some_and(|local| locals.contains(&local))
                && self.slots[slot].has_callable()
            {
                self.slots[slot] = self.let_go(&self.slots[slot].clone(), locals, span);
            }
        }
        for local in locals
            .clone()
            .filter(|local| kept.iter().all(|(_, own)| own != local))
        {
            self.slots.set(self.slot(local), Val::Never);
        }
    }
}
