//! Methods of lists and maps.

use std::rc::Rc;

use super::methods::Invocation;
use super::{Arg, Flow, Val};
use crate::domain::{Access, Collection, Key, Kind, Language};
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
        use Effect as E;
        let (this, span) = (Val::Many(kind, Rc::new(element.clone())), call.span);
        let owner = match effect {
            E::Lends(_) | E::GetsMut(_) | E::ValuesMut | E::Entry | E::Stores(Gives::Element) => {
                &call.place
            }
            _ => &this,
        };
        let is_map = kind == Collection::Map;
        Some(match (effect, call.arguments) {
            (E::Iterates | E::IteratesMut | E::IntoItems, _) => {
                self.iterator_method(effect, call)?
            }
            // Of an array.
            (E::Maps, [each]) => {
                Val::list(self.map_items(element, |flow, item| flow.call_with(each, [item])))
            }
            // Keys are not followed, so a map whose keys hold tensors becomes unknown.
            (E::Entry | E::Stores(_), [key, ..])
                if is_map && self.state.has(&key.value, |own| own.kind != Kind::Unknown) =>
            {
                let all = call.operands(&this).into_iter().map(|given| given.value);
                let all = self.state.unknown_part(&Val::Tuple(all.collect()), true);
                self.overwrite(&call.place, all.clone(), span);
                all
            }
            (E::Keys, []) => Val::iter(Val::Plain, false),
            (E::Values | E::ValuesMut, []) => {
                let (entry, _) = self.items(owner, span);
                Val::iter(self.state.project(&entry, Access::Field(1)), false)
            }
            (E::Gets(None) | E::GetsMut(None), [index]) => {
                Val::maybe(self.index(owner, &index.value, span))
            }
            (E::Gets(Some(at)) | E::GetsMut(Some(at)), []) => {
                Val::maybe(self.index(owner, &Val::Integer(at), span))
            }
            (E::Entry, [_]) => Val::maybe(self.index(owner, &Val::Plain, span)),
            (E::Looks(gives) | E::Lends(gives) | E::Searches(gives), _) => {
                self.show_elements(owner, effect == E::Searches(gives), call);
                self.give(gives, owner, call)
            }
            (E::Reorders(gives) | E::Sorts(gives), _) => {
                self.show_elements(&call.place, effect == E::Sorts(gives), call);
                let list = self.state.load(&call.place);
                let taken = match (&list, call.name) {
                    // A skip connection that is popped is the one that was pushed last.
                    (Val::Many(_, each), "pop") => {
                        Val::maybe(self.state.pick(each, Key::Integer(-1), true))
                    }
                    _ => self.give(gives, &list, call),
                };
                // After a change of order, an index no longer names the element that it did.
                let shifted = self.state.shift(&list);
                let write = if is_map { Self::overwrite } else { Self::write };
                write(self, &call.place, shifted, span);
                taken
            }
            (E::Stores(gives), [.., new]) => {
                self.store(kind, element, &new.value, call);
                self.give(gives, owner, call)
            }
            (E::StoresMade, [.., function]) => {
                let new = self.generate(function);
                self.store(kind, element, &new, call);
                Val::Plain
            }
            (E::Extends(gives), [.., other]) => {
                let others = self.state.load(&other.value);
                let new = match self.items(&others, span) {
                    (entry, _) if is_map => self.state.project(&entry, Access::Field(1)),
                    (item, _) => item.uncounted(),
                };
                self.store(kind, element, &new, call);
                self.give(gives, &this, call)
            }
            (E::Concatenates, _) if !self.state.is_given_any(call.arguments) => match element {
                Val::Many(..) => self.state.shift(element),
                Val::Never => Val::list(Val::Never),
                _ if self.state.carries(element) => return None,
                _ => Val::Plain,
            },
            _ => return None,
        })
    }

    /// Calls the method's closures with any elements, and compares elements if it `compares`.
    pub(super) fn show_elements(&mut self, owner: &Val, compares: bool, call: &Invocation) {
        let any = |flow: &mut Self| {
            let key = flow.state.key(&Val::Plain);
            flow.state.project(owner, Access::Element(Some(key)))
        };
        let mut compared = Vec::new();
        for argument @ Arg { value, span } in call.arguments {
            match &self.state.load(value) {
                closure @ Val::Callable(_) => {
                    compared.push(self.call_back_with(closure, *span, |flow, _| any(flow)))
                }
                value if !self.state.carries(value) => {}
                Val::Record(..) | Val::Many(..) if compares => compared.push(value.clone()),
                _ => {
                    let elements = [any(self), any(self)];
                    self.call_with(argument, elements);
                }
            }
        }
        if compares {
            compared.push(owner.clone());
            let all = Val::Tuple(compared.into()).at(call.receiver.span);
            self.compare(&[all], call.span);
        }
    }

    /// Some of a collection's elements, in the shape that a row names.
    pub(super) fn give(&mut self, gives: Gives, owner: &Val, call: &Invocation) -> Val {
        let one = |flow: &mut Self| flow.index(owner, &Val::Plain, call.span);
        let some = |flow: &mut Self| flow.state.project(owner, Access::Slice);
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
                self.disturb(&[call.place.at(call.span)], &[], call.span);
                self.state.unknown_part(owner, true)
            }
        }
    }

    fn store(&mut self, kind: Collection, element: &Val, new: &Val, call: &Invocation) {
        let is_routed = call.route == Some(Route::Call) && call.unmoved.is_empty();
        if is_routed && self.store_in_child(&call.place, new, call.span) {
            return;
        }
        self.note_store(&call.place, new, call.span);
        let mut all = self.state.both(element, new);
        if self.stack.frame.counted_push != Some(call.span) {
            all = self.state.shift(&all);
        }
        self.overwrite(&call.place, Val::Many(kind, Rc::new(all)), call.span);
    }
}
