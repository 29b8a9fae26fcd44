//! Loops, which are evaluated until their variables settle.

use super::control::Target;
use super::{Arg, Flow, Val};
use crate::domain::{Collection, Merger};
use crate::ids::Src;
use crate::ir::{self, Expr, ExprKind, Pattern, Span};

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
            turn(self);
            let is_repeated = std::mem::replace(&mut self.live, true);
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

    /// Runs `for h in &mut list { *h = new }` as the `map` that it is, so that the old elements are gone after it.
    fn replace_each(&mut self, repeat: &'p ir::Loop, span: Span) -> Option<Val> {
        let (pattern @ Pattern::Bind { local, .. }, items) = repeat.each.as_ref()? else {
            return None;
        };
        let list = match &items.kind {
            ExprKind::BorrowMut(list) => &**list,
            ExprKind::Method(call) if &*call.name == "iter_mut" => &call.receiver,
            _ => return None,
        };
        let (
            [
                Expr {
                    kind: ExprKind::Assign(sides),
                    ..
                },
            ],
            ExprKind::Local(_),
        ) = (&repeat.body.parts()[..], &list.kind)
        else {
            return None;
        };
        let is_item = |expr: &Expr| matches!(expr.kind, ExprKind::Local(own) if own == *local);
        let mut leaves =
            |expr: &Expr| matches!(expr.kind, ExprKind::Break(..) | ExprKind::Continue(_));
        let place = self.place(list);
        match (&sides[0].kind, self.load(&place)) {
            (ExprKind::Deref(target), Val::Many(Collection::List, old))
                if is_item(target) && !sides[1].any(&mut leaves) =>
            {
                // An error may end the loop half way.
                self.disturb(&[Arg::new(place.clone(), span)], &[], span);
                let new = self.map_items(&old, |flow, item| {
                    flow.bind(pattern, &item);
                    flow.eval(&sides[1])
                });
                self.write(&place, Val::list(new), span);
                Some(Val::Plain)
            }
            _ => None,
        }
    }

    pub(super) fn run_loop(&mut self, repeat: &'p ir::Loop, span: Span) -> Val {
        if let Some(done) = self.replace_each(repeat, span) {
            return done;
        }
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
