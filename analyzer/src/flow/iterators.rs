//! Iterators. A closure is run as a loop where it is written, not where its items are consumed.

use std::rc::Rc;

use super::methods::Invocation;
use super::{Arg, Flow, Val};
use crate::domain::{Access, Collection, Place};
use crate::ir::Span;
use crate::library::{Effect, Gives};
use crate::program::Ty;
use crate::report::Purpose;

impl Flow<'_, '_> {
    /// What iterating a value gives, and whether the items come at their own positions.
    pub(super) fn items(&mut self, value: &Val, span: Span) -> (Val, bool) {
        let held = self.load(value);
        let element = |flow: &mut Self, element: &Val| match value {
            Val::Borrow(_) => flow.project(value, Access::Element(None)),
            _ => element.clone(),
        };
        match &held {
            Val::Many(Collection::Iter { aligned }, item) => ((**item).clone(), *aligned),
            Val::Many(Collection::Map, inner) => {
                (Val::pair(Val::Plain, element(self, inner)), false)
            }
            Val::Many(_, inner) => (element(self, inner), true),
            Val::Maybe(_) => (self.inside_of(value), false),
            Val::Never => (held, false),
            _ if !self.own_methods(&held, "into_iter").is_empty() => {
                let own = Arg::new(value.clone(), span);
                let iterator = self.invoke(&Invocation::unrouted(&own, "into_iter", &[], span));
                self.deeper(|flow| flow.items(&iterator, span))
                    .unwrap_or((Val::Never, false))
            }
            _ if !self.own_methods(&held, "next").is_empty() => {
                let items = self.unknown_call("`.next()`", &[Arg::new(value.clone(), span)], span);
                (self.unknown_part(&items, true), false)
            }
            _ if held.is_scalar() => (Val::Plain, true),
            _ => (self.unknown_part(&held, true), false),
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
            let item = flow.pick_any(item);
            result = each(flow, item);
        });
        let result = if self.is_building() {
            result
        } else {
            result.uncounted()
        };
        self.sources.generalise(&result, floor)
    }

    fn fold(&mut self, item: &Val, first: Val, function: &Arg, is_fallible: bool) -> Val {
        let slot = self.slots.len();
        self.slots.push(first);
        self.repeat(|flow| {
            let arguments = [flow.slots[slot].clone(), flow.pick_any(item)];
            let next = flow.call_with(function, arguments);
            flow.slots[slot] = if is_fallible {
                flow.inside_of(&next)
            } else {
                next
            };
        });
        let result = self.slots[slot].clone();
        self.slots.resize(slot);
        result
    }

    /// Items that are no longer paired with those of the list that they came from.
    fn unaligned(&mut self, item: &Val) -> Val {
        self.sources.shift(item).map_places(Place::through_slice)
    }

    fn flatten(&mut self, item: &Val, span: Span) -> Val {
        let inner = self.map_items(item, |flow, item| {
            let (inner, _) = flow.items(&item, span);
            flow.pick_any(&inner)
        });
        Val::iter(inner, false)
    }

    fn scan(&mut self, item: &Val, first: Val, function: &Arg) -> Val {
        let slots = self.slots.len();
        let state = self.lend(first);
        let made = self.map_items(item, |flow, item| {
            let made =
                flow.catching_if(true, |flow| flow.call_with(function, [state.clone(), item]));
            flow.inside_of(&made)
        });
        self.slots.resize(slots);
        Val::iter(made, false)
    }

    pub(super) fn iterator_method(&mut self, effect: Effect, call: &Invocation) -> Option<Val> {
        let span = call.span;
        let subject = match effect {
            Effect::IteratesMut => call.place.clone(),
            Effect::Iterates => self.load(&call.receiver.value),
            _ => call.receiver.value.clone(),
        };
        let (item, aligned) = self.items(&subject, span);
        let apply = |flow: &mut Self, function: &Arg| {
            // These go on after a closure has left by `?`.
            let catches = flow.catching || matches!(effect, Effect::FlatMaps | Effect::FindsMapped);
            flow.catching_if(catches, |flow| {
                flow.map_items(&item, |flow, item| flow.call_with(function, [item]))
            })
        };
        // What has been taken from an iterator by reference is gone from it.
        if aligned && matches!(self.load(&subject), Val::Many(Collection::Iter { .. }, _)) {
            self.overwrite(&call.place, Val::iter(item.clone(), false), span);
        }
        Some(match (effect, call.arguments) {
            (Effect::Iterates | Effect::IteratesMut | Effect::IntoItems, _)
                if !self.is_given_any(call.arguments) =>
            {
                Val::iter(item, aligned)
            }
            (Effect::Looks(gives) | Effect::Searches(gives), _) => {
                let items = Val::iter(item.clone(), false);
                self.show_elements(&items, effect == Effect::Searches(gives), call);
                match gives {
                    Gives::Items => items,
                    _ => {
                        let list = Val::list(if gives == Gives::TwoLists {
                            self.unaligned(&item)
                        } else {
                            item
                        });
                        self.give(gives, &list, call)
                    }
                }
            }
            (Effect::Enumerates, []) => Val::iter(
                Val::pair(if aligned { Val::Counter } else { Val::Plain }, item),
                aligned,
            ),
            (Effect::Zips, [other]) => match self.items(&other.value, span) {
                (other, true) if aligned => Val::iter(Val::pair(item, other), true),
                (other, _) => Val::iter(
                    Val::pair(self.unaligned(&item), self.unaligned(&other)),
                    false,
                ),
            },
            (Effect::Chains, [other]) => {
                let (other, _) = self.items(&other.value, span);
                let all = self.both(&item, &other);
                Val::iter(self.unaligned(&all), false)
            }
            (Effect::Maps, [function]) if aligned && self.is_building() => {
                let counted = self.pick_counted(&item);
                Val::iter(
                    self.map_items(&Val::Plain, |flow, _| {
                        flow.call_with(function, [counted.clone()])
                    }),
                    true,
                )
            }
            (Effect::Maps, [function]) => Val::iter(apply(self, function), false),
            (Effect::FlatMaps, [function]) => {
                let mapped = apply(self, function);
                self.flatten(&mapped, span)
            }
            (Effect::Flattens, []) => self.flatten(&item, span),
            (Effect::ForEach, [function]) => {
                // `try_for_each` gives what the closure stopped with.
                let results = apply(self, function);
                if self.carries(&results) {
                    self.pick_any(&results)
                } else {
                    Val::Plain
                }
            }
            (Effect::FindsMapped, [function]) => {
                let mapped = apply(self, function);
                self.pick_any(&mapped)
            }
            (Effect::Scans, [first, function]) => self.scan(&item, first.value.clone(), function),
            (Effect::Folds, [first, function]) => {
                self.fold(&item, first.value.clone(), function, false)
            }
            (Effect::TryFolds, [first, function]) => {
                Val::maybe(self.fold(&item, first.value.clone(), function, true))
            }
            (Effect::Reduces, [function]) => {
                let first = self.pick_any(&item);
                Val::maybe(self.fold(&item, first, function, false))
            }
            (Effect::Sums, []) if !self.carries(&item) => Val::Plain,
            (Effect::Sums, []) => {
                let items = [Arg::new(Val::iter(item, false), call.receiver.span)];
                self.compute(call.name, Purpose::Other, &items, span)
            }
            (Effect::Collects, []) => {
                // The new list may be shorter, so an index from the end names another element.
                let item = match aligned && self.is_building() {
                    true => item,
                    false => self.unaligned(&item),
                };
                self.collect(&item, &call.turbofish, call)
            }
            (Effect::Unzips, []) => {
                let item = self.unaligned(&item);
                Val::Tuple(
                    [0, 1]
                        .map(|at| Val::list(self.project(&item, Access::Field(at))))
                        .into(),
                )
            }
            _ => return None,
        })
    }

    /// The map that is collected from pairs of a key and a value.
    pub(super) fn map_of(&mut self, entry: &Val) -> Val {
        let entry = self.unaligned(entry);
        Val::Many(
            Collection::Map,
            Rc::new(self.project(&entry, Access::Field(1))),
        )
    }

    fn collect(&mut self, item: &Val, target: &Ty, call: &Invocation) -> Val {
        match target {
            Ty::Maybe(inner) => {
                let inside = self.inside_of(item);
                Val::maybe(self.collect(&inside, inner, call))
            }
            Ty::Many(Collection::Map, _) => self.map_of(item),
            Ty::Tuple(members) => Val::Tuple(
                (0..members.len())
                    .map(|at| Val::list(self.project(item, Access::Field(at))))
                    .collect(),
            ),
            Ty::Many(..) => Val::list(item.clone()),
            Ty::Unknown if self.program.implicit("from_iter").is_empty() => Val::list(item.clone()),
            _ if !self.carries(item) => Val::list(item.clone()),
            _ => {
                let items = Arg::new(Val::iter(self.inside_of(item), false), call.receiver.span);
                self.unknown_call("`.collect()`", &[items], call.span)
            }
        }
    }
}
