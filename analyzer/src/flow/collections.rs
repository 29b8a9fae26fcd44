//! Methods of lists and maps.

use std::rc::Rc;

use super::Flow;
use super::methods::Invocation;
use super::places::Step;
use super::source::Key;
use super::value::Val;
use crate::program::Collection;

impl Flow<'_, '_> {
    pub(super) fn collection_method(
        &mut self,
        kind: Collection,
        element: &Val,
        call: &Invocation,
    ) -> Option<Val> {
        let this = Val::Many(kind, Rc::new(element.clone()));
        let span = call.span;
        let owner = if call.name.contains("_mut") {
            &call.place
        } else {
            &this
        };
        Some(match (call.name, call.arguments) {
            ("len" | "is_empty" | "capacity", [])
            | ("contains" | "contains_key" | "reserve" | "reserve_exact" | "truncate", [_])
            | ("clear" | "shrink_to_fit", []) => Val::Plain,
            ("keys" | "into_keys", []) => Val::iter(Val::Plain, false),
            ("values" | "into_values" | "values_mut", []) => {
                let (entry, _) = self.items(owner, span);
                Val::iter(self.project(&entry, Step::Field(1)), false)
            }
            ("get" | "get_mut", [index]) => Val::maybe(self.index(owner, &index.value, span)),
            ("get_unchecked" | "get_unchecked_mut", [index]) => {
                self.index(owner, &index.value, span)
            }
            ("first" | "first_mut" | "front" | "front_mut", []) => {
                Val::maybe(self.index(owner, &Val::Integer(0), span))
            }
            ("last" | "last_mut" | "back" | "back_mut", []) => {
                Val::maybe(self.index(owner, &Val::Integer(-1), span))
            }
            ("entry", [_]) => Val::maybe(self.index(&call.place, &Val::Plain, span)),
            ("push" | "push_back" | "push_front" | "fill", [new])
            | ("insert" | "resize", [.., new]) => {
                self.store(kind, element, &new.value, call);
                if kind == Collection::Map {
                    Val::maybe(self.pick_any(element))
                } else {
                    Val::Plain
                }
            }
            ("resize_with", [_, function]) => {
                let new = self.map_items(&Val::Plain, |flow, _| flow.call_with(function, []));
                self.store(kind, element, &new, call);
                Val::Plain
            }
            (
                "extend" | "extend_from_slice" | "append" | "copy_from_slice" | "clone_from_slice",
                [other],
            ) => {
                let other = self.load(&other.value);
                let (item, _) = self.items(&other, span);
                let new = if kind == Collection::Map {
                    self.project(&item, Step::Field(1))
                } else {
                    item.uncounted()
                };
                self.store(kind, element, &new, call);
                Val::Plain
            }
            ("pop" | "pop_back" | "pop_front", []) | ("remove" | "swap_remove", [_]) => {
                self.check_position(&this, None, span);
                let taken = match (call.name, call.arguments) {
                    ("pop", _) => self.pick(element, Key::Integer(-1)),
                    _ => self.pick_any(element),
                };
                self.reorder(&this, call);
                if call.arguments.is_empty() || kind == Collection::Map {
                    Val::maybe(taken)
                } else {
                    taken
                }
            }
            ("reverse" | "sort" | "sort_unstable" | "dedup", [])
            | ("rotate_left" | "rotate_right", [_])
            | ("swap", [_, _]) => {
                self.check_position(&this, None, span);
                self.reorder(&this, call);
                Val::Plain
            }
            (
                "retain"
                | "sort_by"
                | "sort_by_key"
                | "sort_unstable_by"
                | "sort_unstable_by_key"
                | "partition_point",
                [function],
            )
            | ("select_nth_unstable_by", [_, function]) => {
                self.check_position(&this, None, span);
                self.call_back_with(&function.value, function.span, |flow| {
                    flow.pick_any(element)
                });
                self.reorder(&this, call);
                Val::Plain
            }
            ("split_off" | "drain", [_]) => {
                self.check_position(&this, None, span);
                self.reorder(&this, call);
                let taken = self.shift(element);
                if call.name == "drain" {
                    Val::iter(taken, false)
                } else {
                    Val::list(taken)
                }
            }
            ("split_at" | "split_at_mut", [_]) => {
                Val::pair(self.slice(owner, span), self.slice(owner, span))
            }
            ("split_first" | "split_last" | "split_first_mut" | "split_last_mut", []) => {
                Val::maybe(Val::pair(
                    self.index(owner, &Val::Plain, span),
                    self.slice(owner, span),
                ))
            }
            (
                "chunks"
                | "chunks_exact"
                | "windows"
                | "chunks_mut"
                | "chunks_exact_mut"
                | "par_chunks"
                | "par_chunks_mut"
                | "par_chunks_exact_mut",
                [_],
            ) => Val::iter(self.slice(owner, span), false),
            ("concat", []) => match element {
                Val::Many(..) => self.shift(element),
                _ => Val::Plain,
            },
            ("repeat", [_]) => self.shift(&this),
            // Of an array.
            ("map", [function]) => {
                Val::list(self.map_items(element, |flow, item| flow.call_with(function, [item])))
            }
            _ => return None,
        })
    }

    fn slice(&mut self, list: &Val, span: crate::ir::Span) -> Val {
        self.index(list, &Val::iter(Val::Plain, false), span)
    }

    fn store(&mut self, kind: Collection, element: &Val, new: &Val, call: &Invocation) {
        let mut all = self.both(element, new);
        if !self
            .building
            .as_ref()
            .is_some_and(|pushes| pushes.contains(&call.span))
        {
            all = self.shift(&all);
        }
        self.write(&call.place, Val::Many(kind, Rc::new(all)), call.span);
    }

    /// After a change of order, an index no longer names the element that it did.
    fn reorder(&mut self, list: &Val, call: &Invocation) {
        let shifted = self.shift(list);
        self.write(&call.place, shifted, call.span);
    }
}
