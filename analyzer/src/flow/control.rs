//! Branches, loops and early exits.

use std::ops::Range;

use super::sweeps::Sweep;
use super::{Flow, Val};
use crate::domain::Merger;
use crate::ids::Src;
use crate::ir::{self, Arm, Expr, ExprKind, Label, Span};

/// How many turns a loop may take to settle. Each variable that feeds another adds one.
const MAX_TURNS: usize = 16;

/// The paths that have reached one point, merged: every slot, and last the value that they bring.
#[derive(Default)]
pub(super) struct Paths(Option<Vec<Val>>);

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

impl<'p> Flow<'_, 'p> {
    /// Ends the current path, and adds it to `paths`.
    pub(super) fn arrive(&mut self, paths: &mut Paths, value: Val, slots: usize) {
        if !std::mem::take(&mut self.live) {
            return;
        }
        self.steps += slots / 64;
        let mut state = self.slots[..slots].to_vec();
        state.push(value);
        if let Some(earlier) = &paths.0 {
            let mut merger = Merger::default();
            for (new, old) in state
                .iter_mut()
                .zip(earlier)
                .filter(|(new, old)| new != old)
            {
                *new = merger.merge(self, old, new);
            }
        }
        paths.0 = Some(state);
    }

    /// Goes on from where `paths` meet, and gives their value.
    pub(super) fn resume(&mut self, paths: Paths) -> Val {
        self.live = paths.0.is_some();
        let Some(mut state) = paths.0 else {
            return Val::Never;
        };
        let value = state.pop().unwrap_or(Val::Never);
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

    /// An error may leave the function here. What it has changed so far matters only if its caller goes on.
    pub(super) fn may_fail(&mut self) {
        let exit = self
            .exits
            .iter()
            .rfind(|exit| exit.target == Target::Return);
        if self.live && !self.proving() && exit.is_some_and(|exit| exit.is_caught) {
            self.jump(Target::Return, Val::Never);
            self.live = true;
        }
    }

    /// Evaluates a condition, and gives the paths on which it fails. Those on which it holds go on.
    fn test(&mut self, condition: &'p Expr, failed: &mut Paths) {
        if let ExprKind::And(operands) = &condition.kind {
            if self.descend() {
                operands
                    .iter()
                    .for_each(|operand| self.test(operand, failed));
            }
            self.depth -= 1;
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
        self.parts.retain(|(owner, _), _| !has_changed(*owner));
    }

    /// Ends the life of some locals, but for those that are `kept`.
    pub(super) fn forget(
        &mut self,
        locals: &Range<ir::Local>,
        kept: &[(ir::Local, ir::Local)],
        span: Span,
    ) {
        for slot in 0..self.slots.len() {
            let local = slot
                .checked_sub(self.frame.base)
                .map(|local| local as ir::Local);
            if !self.callables.is_empty()
                && !local.is_some_and(|local| locals.contains(&local))
                && self.slots[slot].has_callable()
            {
                self.slots[slot] = self.let_go(&self.slots[slot].clone(), locals, span);
            }
        }
        for local in locals
            .clone()
            .filter(|local| kept.iter().all(|(_, own)| own != local))
        {
            let slot = self.slot(local);
            let value = std::mem::replace(&mut self.slots[slot], Val::Never);
            self.dispose(value, span);
        }
    }

    /// Runs `turn` any number of times, and leaves the state that holds before each of them.
    ///
    /// Gives the first source made on the way.
    pub(super) fn repeat(&mut self, mut turn: impl FnMut(&mut Self)) -> Src {
        let floor = self.sources.next();
        let mut merger = Merger::default();
        if !self.live {
            return floor;
        }
        for turns in 0..MAX_TURNS {
            let head = self.slots.clone();
            turn(self);
            let is_repeated = std::mem::replace(&mut self.live, true);
            let mut next = head.clone();
            for (at, old) in head.iter().enumerate().filter(|_| is_repeated) {
                let new = self.slots[at].clone();
                if *old != new || !merger.carried.is_empty() {
                    next[at] = merger.merge(self, old, &new);
                }
            }
            self.slots = next;
            // One turn may write into what the last has copied, though no value changes.
            if self.slots == head && !merger.has_widened && (turns > 0 || !self.follows_buffers()) {
                return floor;
            }
            merger = merger.next_turn();
            // A carried source names another device at each turn, so its parts do too.
            self.forget_parts(|owner| merger.carried.contains(&owner));
        }
        self.give_up();
        floor
    }

    pub(super) fn run_loop(&mut self, repeat: &'p ir::Loop, span: Span) -> Val {
        let sweep = repeat
            .each
            .as_ref()
            .and_then(|(pattern, items)| Sweep::of(items, pattern, &repeat.body));
        self.sweep(sweep, |flow| flow.turns(repeat, span))
    }

    fn turns(&mut self, repeat: &'p ir::Loop, span: Span) -> Val {
        let each = repeat.each.as_ref().map(|(pattern, items)| {
            let items = self.eval(items);
            let (item, aligned) = self.items(&items, span);
            let push = self.only_push(repeat).filter(|_| aligned);
            self.counted_pushes.extend(push);
            (pattern, item, push.is_some())
        });
        self.catch(Target::Break(repeat.label), |flow| {
            let exit = flow.exits.len() - 1;
            flow.repeat(|flow| {
                // The last turn starts from a state that covers the earlier ones.
                flow.exits[exit].paths = Paths::default();
                flow.catch(Target::Continue(repeat.label), |flow| {
                    if let Some((pattern, item, is_counted)) = &each {
                        let item = if *is_counted {
                            flow.pick_counted(item)
                        } else {
                            flow.pick_any(item)
                        };
                        flow.bind(pattern, &item);
                    }
                    flow.eval(&repeat.body)
                });
                flow.forget(&repeat.locals, &[], span);
            });
            flow.live &= each.is_some();
            Val::Plain
        })
    }
}
