//! Iterators. A closure is run as a loop where it is written, not where its items are consumed.

use std::rc::Rc;

use super::methods::Invocation;
use super::{Arg, Flow, Val};
use crate::domain::{Access, Collection, Language, Place};
use crate::ir::Span;
use crate::library::{Effect, Gives};
use crate::program::Ty;
use crate::report::Purpose;

impl Flow<'_, '_> {
    /// What iterating a value gives, and whether the items come at their own positions.
    pub(super) fn items(&mut self, value: &Val, span: Span) -> (Val, bool) {
        let held = self.state.load(value);
        let mut element = |element: &Val| match value {
            Val::Borrow(_) => self.state.project(value, Access::Element(None)),
            _ => element.clone(),
        };
        match &held {
            Val::Many(Collection::Iter { aligned }, item) => ((**item).clone(), *aligned),
            Val::Many(Collection::Map, inner) => (Val::pair(Val::Plain, element(inner)), false),
            Val::Many(_, inner) => (element(inner), true),
            Val::Maybe(_) => (self.state.inside_of(value), false),
            Val::Never => (held, false),
            _ if held.is_scalar() => (Val::Plain, true),
            _ if !self.own_methods(&held, "into_iter").is_empty() => {
                let iterator = self.call_unrouted(&value.at(span), "into_iter", &[], span);
                let items = self.deeper(|flow| flow.items(&iterator, span));
                items.unwrap_or((Val::Never, false))
            }
            _ if !self.own_methods(&held, "next").is_empty() => {
                let items = self.unknown_call("`.next()`", &[value.at(span)], span);
                (self.state.unknown_part(&items, true), false)
            }
            _ => (self.state.unknown_part(&held, true), false),
        }
    }

    /// Runs `each` on every item, and gives what stands for all of its results.
    pub(super) fn map_items(
        &mut self,
        item: &Val,
        mut each: impl FnMut(&mut Self, Val) -> Val,
    ) -> Val {
        let mut result = Val::Never;
        let floor = self.repeat(|flow| {
            let item = flow.state.pick_any(item);
            result = each(flow, item);
        });
        if !self.is_building() {
            result = result.uncounted();
        }
        self.state.generalise(&result, floor)
    }

    /// All that a closure gives when it is called again and again.
    pub(super) fn generate(&mut self, function: &Arg) -> Val {
        self.map_items(&Val::Plain, |flow, _| flow.call_with(function, []))
    }

    fn fold(&mut self, item: &Val, first: Val, call: &Invocation, is_fallible: bool) -> Val {
        let function = &call.arguments[call.arguments.len() - 1];
        let slot = self.state.slots.push(first);
        self.repeat_through(call.layers, |flow, key| {
            let arguments = [
                flow.state.slots[slot].clone(),
                flow.state.pick(item, key, true),
            ];
            flow.state.slots[slot] = match flow.call_with(function, arguments) {
                next if is_fallible => flow.state.inside_of(&next),
                next => next,
            };
        });
        let result = self.state.slots[slot].clone();
        self.state.slots.resize(slot);
        result
    }

    /// Items that are no longer paired with those of the list that they came from.
    fn unaligned(&mut self, item: &Val) -> Val {
        self.state.shift(item).map_places(Place::through_slice)
    }

    fn flatten(&mut self, item: &Val, span: Span) -> Val {
        let inner = self.map_items(item, |flow, item| {
            let (inner, _) = flow.items(&item, span);
            flow.state.pick_any(&inner)
        });
        Val::iter(inner, false)
    }

    fn scan(&mut self, item: &Val, first: Val, function: &Arg) -> Val {
        let slot = self.state.slots.push(first);
        let made = self.map_items(item, |flow, item| {
            let arguments = [Val::borrow(slot), item];
            let made = flow.catching_if(true, |flow| flow.call_with(function, arguments));
            flow.state.inside_of(&made)
        });
        self.state.slots.resize(slot);
        Val::iter(made, false)
    }

    pub(super) fn iterator_method(&mut self, effect: Effect, call: &Invocation) -> Option<Val> {
        use Effect as E;
        let subject = match effect {
            E::IteratesMut => call.place.clone(),
            E::Iterates => self.state.load(&call.receiver.value),
            _ => call.receiver.value.clone(),
        };
        let ((item, aligned), span) = (self.items(&subject, call.span), call.span);
        // These go on after a closure has left by `?`.
        let catches = self.jumps.catching || matches!(effect, E::FlatMaps | E::FindsMapped);
        let apply = |flow: &mut Self, each: &Arg| {
            flow.catching_if(catches, |flow| {
                flow.map_items(&item, |flow, item| flow.call_with(each, [item]))
            })
        };
        // What has been taken from an iterator by reference is gone from it.
        let items = Val::iter(item.clone(), false);
        if aligned
            && matches!(
                self.state.load(&subject),
                Val::Many(Collection::Iter { .. }, _)
            )
        {
            self.overwrite(&call.place, items.clone(), span);
        }
        let is_counted = aligned && self.is_building();
        Some(match (effect, call.arguments) {
            (E::Iterates | E::IteratesMut | E::IntoItems, _)
                if !self.state.is_given_any(call.arguments) =>
            {
                Val::iter(item, aligned)
            }
            (E::Looks(gives) | E::Searches(gives), _) => {
                self.show_elements(&items, effect == E::Searches(gives), call);
                let item = match gives {
                    Gives::Items => return Some(items),
                    Gives::TwoLists => self.unaligned(&item),
                    _ => item,
                };
                self.give(gives, &Val::list(item), call)
            }
            (E::Enumerates, []) if aligned => Val::iter(Val::pair(Val::Counter, item), true),
            (E::Enumerates, []) => Val::iter(Val::pair(Val::Plain, item), false),
            (E::Zips, [other]) => match self.items(&other.value, span) {
                (other, true) if aligned => Val::iter(Val::pair(item, other), true),
                (other, _) => Val::iter(
                    Val::pair(self.unaligned(&item), self.unaligned(&other)),
                    false,
                ),
            },
            (E::Chains, [other]) => {
                let (other, _) = self.items(&other.value, span);
                let all = self.state.both(&item, &other);
                Val::iter(self.unaligned(&all), false)
            }
            (E::Maps, [each]) if is_counted => {
                let counted = [self.state.pick_counted(&item)];
                let turn = |flow: &mut Self, _| flow.call_with(each, counted.clone());
                Val::iter(self.map_items(&Val::Plain, turn), true)
            }
            (E::Maps | E::FlatMaps | E::ForEach | E::FindsMapped, [each]) => {
                match (effect, apply(self, each)) {
                    (E::Maps, mapped) => Val::iter(mapped, false),
                    (E::FlatMaps, mapped) => self.flatten(&mapped, span),
                    (E::ForEach, results) if !self.state.carries(&results) => Val::Plain,
                    // `try_for_each` gives what the closure stopped with.
                    (_, results) => self.state.pick_any(&results),
                }
            }
            (E::Flattens, []) => self.flatten(&item, span),
            (E::Scans, [first, each]) => self.scan(&item, first.value.clone(), each),
            (E::Folds, [first, _]) => self.fold(&item, first.value.clone(), call, false),
            (E::TryFolds, [first, _]) => {
                Val::maybe(self.fold(&item, first.value.clone(), call, true))
            }
            (E::Reduces, [_]) => {
                let first = self.state.pick_any(&item);
                Val::maybe(self.fold(&item, first, call, false))
            }
            (E::Sums, []) if !self.state.carries(&item) => Val::Plain,
            (E::Sums, []) => self.compute(call.name, Purpose::Other, &call.operands(&items), span),
            (E::Collects, []) if is_counted => self.collect(&item, &call.turbofish, call),
            // The new list may be shorter, so an index from the end names another element.
            (E::Collects | E::Unzips, []) => match self.unaligned(&item) {
                pair if effect == E::Unzips => self.state.unzip(&pair, 2, Val::list),
                item => self.collect(&item, &call.turbofish, call),
            },
            _ => return None,
        })
    }

    /// The map that is collected from pairs of a key and a value.
    pub(super) fn map_of(&mut self, entry: &Val) -> Val {
        let entry = self.unaligned(entry);
        let value = self.state.project(&entry, Access::Field(1));
        Val::Many(Collection::Map, Rc::new(value))
    }

    fn collect(&mut self, item: &Val, target: &Ty, call: &Invocation) -> Val {
        match target {
            Ty::Maybe(inner) => {
                let inside = self.state.inside_of(item);
                Val::maybe(self.collect(&inside, inner, call))
            }
            Ty::Many(Collection::Map, _) => self.map_of(item),
            Ty::Tuple(members) => self.state.unzip(item, members.len(), Val::list),
            Ty::Many(..) => Val::list(item.clone()),
            _ if !self.state.carries(item) => Val::list(item.clone()),
            _ => {
                let items = call.operands(&Val::iter(self.state.inside_of(item), false));
                match target {
                    Ty::Unknown => self.own_or(
                        self.program.implicit("from_iter"),
                        &items,
                        Val::list(item.clone()),
                        call.span,
                    ),
                    _ => self.unknown_call("`.collect()`", &items, call.span),
                }
            }
        }
    }
}
