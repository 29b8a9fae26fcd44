//! Loops, which are evaluated until their variables settle.

use super::control::Target;
use super::slots::Slots;
use super::sweeps::Sweep;
use super::{Flow, Val};
use crate::domain::Merger;
use crate::ids::Src;
use crate::ir::{self, Span};

/// How many turns a loop may take to settle. Each variable that feeds another adds one.
const MAX_TURNS: usize = 16;

impl<'p> Flow<'_, 'p> {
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
            let (head, changes) = (self.slots.clone(), self.other_changes);
            let (uses, assigned) = (self.placed_uses, self.assigned.len());
            turn(self);
            let is_repeated = std::mem::replace(&mut self.live, true);
            let is_on_host = turns == 0
                && is_repeated
                && uses == self.placed_uses
                && !self.changes_placed(&head);
            let mut next = head.clone();
            let merged = match merger.carried.is_empty() {
                _ if !is_repeated => Vec::new(),
                true => head.differences(&self.slots),
                false => (0..head.len()).collect(),
            };
            for slot in merged {
                let (old, new) = (&head[slot], self.slots[slot].clone());
                let is_carried = |part: &Val| {
                    part.source()
                        .is_some_and(|source| merger.carried.contains(&self.sources.device(source)))
                };
                if *old != new || old.any(&is_carried) {
                    next.set(slot, merger.merge(self, old, &new));
                }
            }
            self.slots = next;
            if is_on_host && self.other_changes == changes {
                self.forget_assigned_numbers(assigned);
                return floor;
            }
            let is_steady = turns > 0 || self.other_changes == changes;
            if is_steady && !merger.has_widened && head.differences(&self.slots).is_empty() {
                return floor;
            }
            merger = merger.next_turn();
            // A carried source names another device at each turn, so its parts do too.
            self.forget_parts(|owner| merger.carried.contains(&owner));
        }
        self.give_up();
        floor
    }

    /// Whether a variable has changed that holds something which a plan places, or may lead to that.
    fn changes_placed(&self, before: &Slots) -> bool {
        let is_placed = |part: &Val| {
            matches!(part, Val::Borrow(_) | Val::Callable(_))
                || part
                    .source()
                    .is_some_and(|source| self.sources.depends_on_plan(source))
        };
        let mut changed = before.differences(&self.slots).into_iter();
        changed.any(|slot| before[slot].any(&is_placed) || self.slots[slot].any(&is_placed))
    }

    /// Stands in for the later turns of a loop that only computes on the host. Kernels nest many of those, and each
    /// level would double the work.
    fn forget_assigned_numbers(&mut self, since: usize) {
        let mut assigned = self.assigned.split_off(since);
        assigned.retain(|slot| *slot < self.slots.len());
        assigned.sort_unstable();
        assigned.dedup();
        for &slot in &assigned {
            let forgotten = self.slots[slot].without_numbers();
            self.slots.set(slot, forgotten);
        }
        self.assigned.extend(assigned);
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
                flow.exits[exit].clear();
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
