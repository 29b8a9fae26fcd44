//! Iterators. A closure is run as a loop where it is written, not where its items are consumed.

use std::rc::Rc;

use super::methods::Invocation;
use super::places::Step;
use super::value::Val;
use super::{Arg, Flow};
use crate::ir::{self, Span};
use crate::program::Collection;

impl Flow<'_, '_> {
    /// What iterating a value gives, and whether the items come at their own positions.
    pub(super) fn items(&mut self, value: &Val, span: Span) -> (Val, bool) {
        let held = self.load(value);
        self.check_position(&held, None, span);
        let element = |flow: &mut Self, element: &Val| match value {
            Val::Borrow(_) => flow.project(value, Step::Element(None)),
            _ => element.clone(),
        };
        match &held {
            Val::Many(Collection::Iter { aligned }, item) => ((**item).clone(), *aligned),
            Val::Many(Collection::Map, inner) => {
                (Val::pair(Val::Plain, element(self, inner)), false)
            }
            Val::Many(_, inner) => (element(self, inner), true),
            Val::Maybe(_) => (self.inside_of(value), false),
            Val::Never | Val::Lost => (held, false),
            Val::Record(id, _) if !self.program.methods(*id, "next").is_empty() => {
                let slots = self.slots.len();
                let iterator = Arg {
                    value: self.lend(held.clone()),
                    span,
                };
                let item = self.map_items(&Val::Plain, |flow, _| {
                    let next = flow.invoke(&Invocation::unrouted(&iterator, "next", &[], span));
                    flow.inside_of(&next)
                });
                self.slots.truncate(slots);
                (item, false)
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
        self.generalise(&result, floor)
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
        self.slots.drain(slot..).next().unwrap_or(Val::Never)
    }

    /// Items that are no longer paired with those of the list that they came from.
    fn unaligned(&mut self, item: &Val) -> Val {
        let item = self.shift(&item.uncounted());
        item.map(false, &mut |leaf, _| match leaf {
            Val::Borrow(places) => Val::Borrow(
                places
                    .iter()
                    .map(super::places::Place::through_slice)
                    .collect(),
            ),
            _ => leaf.clone(),
        })
    }

    fn flatten(&mut self, item: &Val, span: Span) -> Val {
        let inner = self.map_items(item, |flow, item| {
            let (inner, _) = flow.items(&item, span);
            flow.pick_any(&inner)
        });
        Val::iter(inner, false)
    }

    pub(super) fn iterator_method(&mut self, call: &Invocation) -> Option<Val> {
        let span = call.span;
        let subject = match call.name {
            "iter_mut" | "par_iter_mut" => call.place.clone(),
            "iter" | "par_iter" => self.load(&call.receiver.value),
            _ => call.receiver.value.clone(),
        };
        let (item, aligned) = self.items(&subject, span);
        let apply = |flow: &mut Self, function: &Arg| {
            flow.map_items(&item, |flow, item| flow.call_with(function, [item]))
        };
        Some(match (call.name, call.arguments) {
            (
                "iter" | "into_iter" | "iter_mut" | "par_iter" | "into_par_iter" | "par_iter_mut"
                | "peekable" | "fuse",
                [],
            )
            | ("take", [_]) => Val::iter(item, aligned),
            ("rev" | "cycle", []) | ("skip" | "step_by", [_]) => Val::iter(item, false),
            ("filter" | "take_while" | "skip_while" | "inspect", [function]) => {
                apply(self, function);
                Val::iter(item, false)
            }
            ("enumerate", []) if aligned => Val::iter(Val::pair(Val::Counter, item), true),
            ("enumerate", []) => Val::iter(Val::pair(Val::Plain, item), false),
            ("zip", [other]) => match self.items(&other.value, span) {
                (other, true) if aligned => Val::iter(Val::pair(item, other), true),
                (other, _) => Val::iter(
                    Val::pair(self.unaligned(&item), self.unaligned(&other)),
                    false,
                ),
            },
            ("chain", [other]) => {
                let (other, _) = self.items(&other.value, span);
                let all = self.both(&item, &other);
                Val::iter(self.unaligned(&all), false)
            }
            ("map", [function]) if aligned && self.building.is_some() => {
                let counted = self.pick_counted(&item);
                Val::iter(
                    self.map_items(&Val::Plain, |flow, _| {
                        flow.call_with(function, [counted.clone()])
                    }),
                    true,
                )
            }
            ("map", [function]) => Val::iter(apply(self, function), false),
            ("filter_map" | "map_while" | "flat_map", [function]) => {
                let mapped = apply(self, function);
                self.flatten(&mapped, span)
            }
            ("flatten", []) => self.flatten(&item, span),
            ("for_each" | "try_for_each" | "any" | "all" | "position", [function]) => {
                apply(self, function);
                Val::Plain
            }
            ("find_map", [function]) => {
                let mapped = apply(self, function);
                self.pick_any(&mapped)
            }
            ("find" | "max_by" | "min_by" | "max_by_key" | "min_by_key", [function]) => {
                self.call_back_with(&function.value, function.span, |flow| flow.pick_any(&item));
                Val::maybe(self.pick_any(&item))
            }
            ("next" | "next_back" | "peek" | "last" | "max" | "min", []) | ("nth", [_]) => {
                if matches!(
                    self.load(&subject),
                    Val::Many(Collection::Iter { aligned: true }, _)
                ) {
                    self.write(&call.place, Val::iter(item.clone(), false), span);
                }
                Val::maybe(self.pick_any(&item))
            }
            ("count" | "len", []) => Val::Plain,
            ("sum" | "product", []) => self.arithmetic(
                call.name,
                &[Arg {
                    value: Val::iter(item, false),
                    span: call.receiver.span,
                }],
                span,
            ),
            ("fold", [first, function]) => self.fold(&item, first.value.clone(), function, false),
            ("try_fold", [first, function]) => {
                Val::maybe(self.fold(&item, first.value.clone(), function, true))
            }
            ("reduce", [function]) => {
                let first = self.pick_any(&item);
                Val::maybe(self.fold(&item, first, function, false))
            }
            ("collect", []) => {
                let item = match aligned {
                    true if self.building.is_some() => item,
                    true => item.uncounted(),
                    false => self.unaligned(&item),
                };
                self.collect(&item, call.turbofish)
            }
            ("unzip", []) => {
                let item = self.unaligned(&item);
                Val::Tuple(
                    [0, 1]
                        .map(|at| Val::list(self.project(&item, Step::Field(at))))
                        .into(),
                )
            }
            _ => return None,
        })
    }

    fn collect(&mut self, item: &Val, target: Option<&ir::Type>) -> Val {
        match target {
            Some(ir::Type::Path(path)) if matches!(path.last(), "Result" | "Option") => {
                let inside = self.inside_of(item);
                Val::maybe(self.collect(&inside, path.arguments.first()))
            }
            Some(ir::Type::Path(path)) if path.last().ends_with("Map") => {
                Val::Many(Collection::Map, Rc::new(self.project(item, Step::Field(1))))
            }
            Some(ir::Type::Tuple(members)) => Val::Tuple(
                (0..members.len())
                    .map(|at| Val::list(self.project(item, Step::Field(at))))
                    .collect(),
            ),
            _ => Val::list(item.clone()),
        }
    }
}
