//! Branches and early exits.

use super::jumps::{Paths, Target};
use super::{Flow, Val};
use crate::ir::{Arm, Expr, ExprKind};

impl<'p> Flow<'_, 'p> {
    /// Evaluates each choice from the current state, and merges what they give.
    pub(super) fn choose<T>(
        &mut self,
        mut choices: impl ExactSizeIterator<Item = T>,
        mut choice: impl FnMut(&mut Self, T) -> Val,
    ) -> Val {
        if choices.len() == 1 || !self.jumps.live {
            return choices.next().map_or(Val::Never, |only| choice(self, only));
        }
        let (before, mut paths) = (self.state.slots.clone(), Paths::default());
        for item in choices {
            (self.state.slots, self.jumps.live) = (before.clone(), true);
            let value = choice(self, item);
            (self.jumps).arrive(&mut self.state, &mut paths, value, before.len());
        }
        self.jumps.resume(&mut self.state, paths)
    }

    /// Evaluates `taken`, or else gives `otherwise`.
    pub(super) fn perhaps(
        &mut self,
        otherwise: Val,
        mut taken: impl FnMut(&mut Self) -> Val,
    ) -> Val {
        self.choose(0..2, |flow, at| match at {
            0 => otherwise.clone(),
            _ => taken(flow),
        })
    }

    /// Evaluates `body`, and merges its end with every jump to `target`.
    pub(super) fn catch(&mut self, target: Target, body: impl FnOnce(&mut Self) -> Val) -> Val {
        self.jumps.open(target, self.state.slots.len());
        let value = body(self);
        self.jumps.close(&mut self.state, value)
    }

    pub(super) fn jump(&mut self, target: Target, value: Val) -> Val {
        self.jumps.jump(&mut self.state, target, value)
    }

    /// Adds the current path to `paths`, and goes on along it too.
    fn fork(&mut self, paths: &mut Paths) {
        let (live, slots) = (self.jumps.live, self.state.slots.len());
        self.jumps.arrive(&mut self.state, paths, Val::Never, slots);
        self.jumps.live = live;
    }

    /// Evaluates a condition. The paths on which it is false are added to `failed`, and the rest go on.
    fn test(&mut self, condition: &'p Expr, failed: &mut Paths) {
        if let ExprKind::And(sides) = &condition.kind {
            self.deeper(|flow| sides.iter().for_each(|side| flow.test(side, failed)));
            return;
        }
        self.eval(condition);
        match self.compared_devices(condition) {
            Some((devices, false)) => {
                let before = self.state.slots.clone();
                self.identify(devices);
                self.fork(failed);
                self.state.slots = before;
            }
            compared => {
                self.fork(failed);
                compared.inspect(|(devices, _)| self.identify(*devices));
            }
        }
    }

    /// Evaluates one branch, adds its end to `ends`, and goes on from the paths that `failed` to take it.
    fn take(&mut self, branch: &'p Expr, ends: &mut Paths, failed: Paths, slots: usize) {
        let value = self.eval(branch);
        self.jumps.arrive(&mut self.state, ends, value, slots);
        self.jumps.resume(&mut self.state, failed);
    }

    pub(super) fn branch(&mut self, [condition, taken, otherwise]: &'p [Expr; 3]) -> Val {
        let (mut failed, mut ends) = (Paths::default(), Paths::default());
        let slots = self.state.slots.len();
        self.test(condition, &mut failed);
        self.take(taken, &mut ends, failed, slots);
        self.take(otherwise, &mut ends, Paths::default(), slots);
        self.jumps.resume(&mut self.state, ends)
    }

    pub(super) fn select(&mut self, subject: &'p Expr, arms: &'p [Arm]) -> Val {
        let subject = self.subject(subject, arms.iter().any(|arm| arm.pattern.borrows()));
        let (mut ends, slots) = (Paths::default(), self.state.slots.len());
        for arm in arms {
            // The next arm is reached if the pattern fails, or after whatever a failed guard has done.
            let mut failed = Paths::default();
            self.fork(&mut failed);
            self.bind(&arm.pattern, &subject);
            (arm.guard.iter()).for_each(|guard| self.test(guard, &mut failed));
            self.take(&arm.body, &mut ends, failed, slots);
        }
        self.jumps.resume(&mut self.state, ends)
    }

    /// What a pattern is matched against.
    pub(super) fn subject(&mut self, expr: &'p Expr, borrows: bool) -> Val {
        let evaluate = if borrows { Self::place } else { Self::eval };
        self.catching_if(true, |flow| evaluate(flow, expr))
    }

    pub(super) fn catching_if(
        &mut self,
        catches: bool,
        work: impl FnOnce(&mut Self) -> Val,
    ) -> Val {
        let outer = std::mem::replace(&mut self.jumps.catching, catches);
        let value = work(self);
        self.jumps.catching = outer;
        value
    }

    /// Evaluates an expression whose error leaves the running function.
    pub(super) fn passed_on(&mut self, expr: &'p Expr) -> Val {
        self.catching_if(self.jumps.is_error_caught(), |flow| flow.eval(expr))
    }
}
