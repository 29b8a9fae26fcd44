//! Loops, which are evaluated until their variables settle.

use super::jumps::Target;
use super::limits::MAX_TURNS;
use super::{Flow, Val};
use crate::domain::{Collection, Key, Language, Merger};
use crate::ids::Src;
use crate::ir::{self, Expr, ExprKind, Pattern, Span};

impl<'p> Flow<'_, 'p> {
    /// Runs `turn` any number of times, and leaves the state that holds before each of them.
    ///
    /// Gives the first source made on the way.
    pub(super) fn repeat(&mut self, mut turn: impl FnMut(&mut Self)) -> Src {
        let (floor, mut merger) = (self.state.next(), Merger::default());
        for turns in 0.. {
            if !self.jumps.live || self.state.budget.end_if(turns == MAX_TURNS) {
                break;
            }
            let (head, changes) = (self.state.slots.clone(), self.state.changes());
            turn(self);
            let (state, mut next) = (&mut self.state, head.clone());
            let merged = match merger.carried.is_empty() {
                _ if !std::mem::replace(&mut self.jumps.live, true) => Vec::new(),
                true => head.differences(&state.slots),
                false => (0..head.len()).collect(),
            };
            for slot in merged {
                let (old, new) = (&head[slot], state.slots[slot].clone());
                let is_carried = |source| merger.carried.contains(&state.device(source));
                if *old != new || old.any(&|part| part.source().is_some_and(is_carried)) {
                    next.set(slot, merger.merge(state, old, &new));
                }
            }
            state.slots = next;
            let is_steady = turns > 0 || state.changes() == changes;
            if is_steady && !merger.has_widened && head.differences(&state.slots).is_empty() {
                break;
            }
            merger = merger.next_turn();
            // A carried source names another device at each turn, so its parts do too.
            if !merger.carried.is_empty() {
                state.forget_parts(|_, owner, _| merger.carried.contains(&owner));
            }
        }
        floor
    }

    /// The elements of the list of layers that an expression goes through from its first to its last.
    pub(super) fn whole_stack(&mut self, items: &'p Expr) -> Option<Src> {
        match &items.kind {
            ExprKind::Borrow(list) | ExprKind::BorrowMut(list) => self.whole_stack(list),
            ExprKind::Method(call) if matches!(&*call.name, "iter" | "iter_mut" | "enumerate") => {
                self.whole_stack(&call.receiver)
            }
            ExprKind::Field(base, _) if matches!(base.kind, ExprKind::Local(_)) => match self
                .eval(items)
            {
                Val::Many(Collection::List, layer) => self.state.child(&layer).map(|(_, own)| own),
                _ => None,
            },
            _ => None,
        }
    }

    /// Like `repeat`, with a key for each turn. If the turns go through all of `layers`, a variable that ends each turn
    /// with its layer's output is then on the last one's device, whenever the loop is run.
    pub(super) fn repeat_through(
        &mut self,
        layers: Option<Src>,
        mut turn: impl FnMut(&mut Self, Key),
    ) {
        let mut holders = Vec::new();
        self.repeat(|flow| {
            let key = flow.state.key(&Val::Plain);
            turn(flow, key);
            let layers = layers.filter(|_| flow.jumps.live);
            holders = layers.map_or(Vec::new(), |all| flow.state.holders_of_output(all, key));
        });
        // Variables that were apart before the loop may still be, if the list is empty.
        let held = Val::Tuple(
            holders
                .iter()
                .map(|slot| self.state.slots[*slot].clone())
                .collect(),
        );
        let own = self.state.sources_of(&held);
        if let (Some(layers), Some(&first)) = (layers, own.first())
            && self.state.agree(&own)
        {
            let last = self.state.recall(layers, Key::Last, |state| {
                let last = state.apart(first, |_| {});
                state[last].newest = state[layers].newest;
                Val::Tensor(last)
            });
            let latest = self.state.vary(last.source().unwrap_or(first), |_| {});
            self.state[latest].newest = latest;
            self.state.identify(first, latest);
        }
    }

    pub(super) fn run_loop(&mut self, repeat: &'p ir::Loop, span: Span) -> Val {
        if self.replace_each(repeat, span).is_some() {
            return Val::Plain;
        }
        let (mut item, mut push, mut layers) = (Val::Never, None, None);
        if let Some((_, items)) = &repeat.each {
            layers = self.whole_stack(items);
            let items = self.eval(items);
            let aligned;
            (item, aligned) = self.items(&items, span);
            push = self.only_push(repeat).filter(|_| aligned);
        }
        self.catch(Target::Break(repeat.label), |flow| {
            flow.repeat_through(layers, |flow, key| {
                // The last turn starts from a state that covers the earlier ones.
                flow.jumps.forget();
                let item = match push {
                    Some(_) => flow.state.pick_counted(&item),
                    None => flow.state.pick(&item, key, true),
                };
                let outer = std::mem::replace(&mut flow.stack.frame.counted_push, push);
                flow.turn(repeat, &item, span);
                flow.stack.frame.counted_push = outer;
            });
            flow.jumps.live &= repeat.each.is_some();
            Val::Plain
        })
    }

    fn turn(&mut self, repeat: &'p ir::Loop, item: &Val, span: Span) {
        self.catch(Target::Continue(repeat.label), |flow| {
            (repeat.each.iter()).for_each(|(pattern, _)| flow.bind(pattern, item));
            flow.eval(&repeat.body)
        });
        self.forget(&repeat.locals, &[], span);
    }

    /// Runs `for h in &mut list { *h = new }` as the `map` that it is, so that the old elements are gone after it.
    fn replace_each(&mut self, repeat: &'p ir::Loop, span: Span) -> Option<()> {
        let (pattern, items) = repeat.each.as_ref()?;
        let list = match &items.kind {
            ExprKind::BorrowMut(list) => &**list,
            ExprKind::Method(call) if &*call.name == "iter_mut" => &call.receiver,
            _ => return None,
        };
        let mut leaves =
            |expr: &Expr| matches!(expr.kind, ExprKind::Break(..) | ExprKind::Continue(_));
        if let ([only], Pattern::Bind { local, .. }) = (&repeat.body.parts()[..], pattern)
            && let (ExprKind::Assign(sides), ExprKind::Local(_)) = (&only.kind, &list.kind)
            && let ExprKind::Deref(target) = &sides[0].kind
            && matches!(target.kind, ExprKind::Local(own) if own == *local)
            && !sides[1].any(&mut leaves)
            && let place = self.place(list)
            && let Val::Many(Collection::List, old) = self.state.load(&place)
        {
            // An error may end the loop half way.
            self.disturb(&[place.at(span)], &[], span);
            let new = self.map_items(&old, |flow, item| {
                flow.bind(pattern, &item);
                flow.eval(&sides[1])
            });
            self.write(&place, Val::list(new), span);
            return Some(());
        }
        None
    }

    /// The one `push` by which each turn of a loop adds to a list that starts empty, if a constructor is being run.
    fn only_push(&self, repeat: &ir::Loop) -> Option<Span> {
        let is_empty = |list| self.state.slots[self.stack.slot(list)] == Val::list(Val::Never);
        let mut statements = repeat
            .body
            .parts()
            .into_iter()
            .filter(|_| self.is_building());
        let (list, push) = statements.find_map(|statement| match &statement.kind {
            ExprKind::Method(call)
                if let ("push", ExprKind::Local(list)) = (&*call.name, &call.receiver.kind) =>
            {
                is_empty(*list).then_some((*list, statement.span))
            }
            _ => None,
        })?;
        let mut uses = 0;
        let skips = repeat.body.any(&mut |expr| {
            uses += usize::from(matches!(expr.kind, ExprKind::Local(local) if local == list));
            matches!(expr.kind, ExprKind::Continue(_))
        });
        (uses == 1 && !skips).then_some(push)
    }
}
