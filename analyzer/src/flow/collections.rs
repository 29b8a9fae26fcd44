//! Methods of lists and maps.

use std::rc::Rc;

use super::methods::Invocation;
use super::{Arg, Flow, Val};
use crate::domain::{Access, Collection, Key, Kind};
use crate::library::{Effect, Gives};
use crate::routing::Route;

impl Flow<'_, '_> {
    pub(super) fn collection_method(
        &mut self,
        effect: Effect,
        kind: Collection,
        element: &Val,
        call: &Invocation,
    ) -> Option<Val> {
        let (this, span) = (Val::Many(kind, Rc::new(element.clone())), call.span);
        let is_mutable = matches!(
            effect,
            Effect::Lends(_) | Effect::GetsMut(_) | Effect::ValuesMut | Effect::Entry
        );
        let owner = if is_mutable { &call.place } else { &this };
        Some(match (effect, call.arguments) {
            (Effect::Iterates | Effect::IteratesMut | Effect::IntoItems, _) => {
                self.iterator_method(effect, call)?
            }
            // Of an array.
            (Effect::Maps, [function]) => {
                Val::list(self.map_items(element, |flow, item| flow.call_with(function, [item])))
            }
            // Keys are not followed, so a map whose keys hold tensors becomes unknown.
            (Effect::Entry | Effect::Stores(_), [key, ..])
                if kind == Collection::Map
                    && self
                        .sources_of(&key.value)
                        .iter()
                        .any(|source| self.kind(*source) != Kind::Unknown) =>
            {
                let all = self.unknown_part(
                    &Val::Tuple(
                        call.operands(&this)
                            .into_iter()
                            .map(|operand| operand.value)
                            .collect(),
                    ),
                    true,
                );
                self.overwrite(&call.place, all.clone(), span);
                all
            }
            (Effect::Keys, []) => Val::iter(Val::Plain, false),
            (Effect::Values | Effect::ValuesMut, []) => {
                let (entry, _) = self.items(owner, span);
                Val::iter(self.project(&entry, Access::Field(1)), false)
            }
            (Effect::Gets(None) | Effect::GetsMut(None), [index]) => {
                Val::maybe(self.index(owner, &index.value, span))
            }
            (Effect::Gets(Some(at)) | Effect::GetsMut(Some(at)), []) => {
                Val::maybe(self.index(owner, &Val::Integer(at), span))
            }
            (Effect::Entry, [_]) => Val::maybe(self.index(owner, &Val::Plain, span)),
            (Effect::Looks(gives) | Effect::Lends(gives) | Effect::Searches(gives), _) => {
                self.show_elements(owner, effect == Effect::Searches(gives), call);
                self.give(gives, owner, call)
            }
            (Effect::Reorders(gives) | Effect::Sorts(gives), _) => {
                self.show_elements(&call.place, effect == Effect::Sorts(gives), call);
                let list = self.load(&call.place);
                let taken = match &list {
                    // A skip connection that is popped is the one that was pushed last.
                    Val::Many(Collection::List, element) if call.name == "pop" => {
                        Val::maybe(self.pick(element, Key::Integer(-1)))
                    }
                    _ => self.give(gives, &list, call),
                };
                // After a change of order, an index no longer names the element that it did.
                let shifted = self.sources.shift(&list);
                if kind == Collection::List {
                    self.write(&call.place, shifted, span)
                } else {
                    self.overwrite(&call.place, shifted, span)
                }
                taken
            }
            (Effect::Stores(gives), [.., new]) => {
                self.store(kind, element, &new.value, call);
                self.give(
                    gives,
                    if gives == Gives::Element {
                        &call.place
                    } else {
                        &this
                    },
                    call,
                )
            }
            (Effect::StoresMade, [.., function]) => {
                let new = self.map_items(&Val::Plain, |flow, _| flow.call_with(function, []));
                self.store(kind, element, &new, call);
                Val::Plain
            }
            (Effect::Extends(_) | Effect::Exchanges, [.., other]) => {
                let others = self.load(&other.value);
                let (item, _) = self.items(&others, span);
                let new = if kind == Collection::Map {
                    self.project(&item, Access::Field(1))
                } else {
                    item.uncounted()
                };
                self.store(kind, element, &new, call);
                let Effect::Extends(gives) = effect else {
                    let all = self.load(&call.place);
                    self.write(&other.value, all, span);
                    return Some(Val::Plain);
                };
                self.give(gives, &this, call)
            }
            (Effect::Concatenates, _) if !self.is_given_any(call.arguments) => match element {
                Val::Many(..) => self.sources.shift(element),
                Val::Never => Val::list(Val::Never),
                _ if self.carries(element) => return None,
                _ => Val::Plain,
            },
            _ => return None,
        })
    }

    /// Calls the method's closures with any elements, and compares elements if it `compares`.
    pub(super) fn show_elements(&mut self, owner: &Val, compares: bool, call: &Invocation) {
        let span = call.span;
        let any = |flow: &mut Self| {
            let key = flow.key(&Val::Plain);
            flow.project(owner, Access::Element(Some(key)))
        };
        let mut compared = Vec::new();
        for argument in call.arguments {
            match self.load(&argument.value) {
                closure @ Val::Callable(_) => compared.push(Arg::new(
                    self.call_back_with(&closure, argument.span, |flow, _| any(flow)),
                    argument.span,
                )),
                value if !self.carries(&value) => {}
                Val::Record(..) | Val::Many(..) if compares => compared.push(argument.clone()),
                _ => {
                    let elements = [any(self), any(self)];
                    self.call_with(argument, elements);
                }
            }
        }
        if compares {
            compared.push(Arg::new(owner.clone(), call.receiver.span));
            let all = Arg::new(
                Val::Tuple(compared.into_iter().map(|operand| operand.value).collect()),
                call.receiver.span,
            );
            self.compare(&[all.clone(), all], span);
        }
    }

    /// Some of a collection's elements, in the shape that a row names.
    pub(super) fn give(&mut self, gives: Gives, owner: &Val, call: &Invocation) -> Val {
        let one = |flow: &mut Self| flow.index(owner, &Val::Plain, call.span);
        let some = |flow: &mut Self| flow.project(owner, Access::Slice);
        match gives {
            Gives::Nothing => Val::Plain,
            Gives::Element => one(self),
            Gives::MaybeElement => Val::maybe(one(self)),
            Gives::MaybeEntry => Val::maybe(Val::pair(Val::Plain, one(self))),
            Gives::Items => {
                let some = some(self);
                Val::iter(self.items(&some, call.span).0, false)
            }
            Gives::List => some(self),
            Gives::MaybeList => Val::maybe(some(self)),
            Gives::Lists => Val::iter(some(self), false),
            Gives::TwoLists => Val::pair(some(self), some(self)),
            Gives::MaybeTwoLists => Val::maybe(Val::pair(some(self), some(self))),
            Gives::MaybeElementAndList => Val::maybe(Val::pair(one(self), some(self))),
            Gives::Any => {
                self.disturb(&[Arg::new(call.place.clone(), call.span)], &[], call.span);
                self.unknown_part(owner, true)
            }
        }
    }

    fn store(&mut self, kind: Collection, element: &Val, new: &Val, call: &Invocation) {
        if call.route == Some(Route::Call)
            && call.unmoved.is_empty()
            && self.store_in_child(&call.place, new, call.span)
        {
            return;
        }
        self.note_store(&call.place, new, call.span);
        let mut all = self.both(element, new);
        if !self.counted_pushes.contains(&call.span) {
            all = self.sources.shift(&all);
        }
        self.overwrite(&call.place, Val::Many(kind, Rc::new(all)), call.span);
    }
}
