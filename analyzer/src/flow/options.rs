//! Methods of `Option`, `Result`, locks and cells.

use super::methods::Invocation;
use super::{Arg, Flow, Val};
use crate::domain::Language;
use crate::library::Effect;

impl Flow<'_, '_> {
    pub(super) fn option_method(&mut self, effect: Effect, call: &Invocation) -> Option<Val> {
        use Effect as E;
        let (this, span) = (&call.receiver.value, call.span);
        let (inside, place) = (
            self.state.inside_of(this),
            self.state.inside_of(&call.place),
        );
        let mapped = |flow: &mut Self, function: &Arg, otherwise: Val| {
            flow.perhaps(otherwise, |flow| flow.call_with(function, [inside.clone()]))
        };
        Some(match (effect, call.arguments) {
            (E::Unwraps, _) if !self.state.is_given_any(call.arguments) => inside,
            (E::UnwrapsOrDefault, []) => self.state.either(&inside, &Val::Blank),
            (E::Keeps, []) => this.clone(),
            (E::MapsError | E::GivesError, _) => {
                for Arg { value, span: at } in call.arguments {
                    self.call_back_with(value, *at, |flow, _| flow.opaque("a failure", span));
                }
                match effect {
                    E::MapsError => this.clone(),
                    _ => self.opaque("a failure", span),
                }
            }
            (E::UnwrapsOr, [other]) => self.state.either(&inside, &other.value),
            (E::Or, [other]) => self.state.either(this, &other.value),
            (E::And, [other]) => other.value.clone(),
            (E::UnwrapsOrElse, [other]) => self.perhaps(inside, |flow| flow.call_on_error(other)),
            (E::OrElse, [other]) => self.perhaps(this.clone(), |flow| flow.call_on_error(other)),
            (E::Maps, [function]) => Val::maybe(mapped(self, function, Val::Never)),
            (E::AndThen, [function]) => mapped(self, function, Val::maybe(Val::Never)),
            (E::MapsOr, [default, function]) => mapped(self, function, default.value.clone()),
            (E::MapsOrElse, [default, function]) => self.choose(0..2, |flow, at| match at {
                0 => flow.call_with(function, [inside.clone()]),
                _ => flow.call_on_error(default),
            }),
            (E::Tests, [function]) => {
                mapped(self, function, Val::Never);
                Val::Plain
            }
            // `take_if` and `and_modify` may change the value.
            (E::Filters, [function]) => {
                self.perhaps(Val::Never, |flow| flow.call_with(function, [place.clone()]));
                match this {
                    Val::Borrow(_) => this.clone(),
                    _ => self.state.read(&call.place),
                }
            }
            (E::Zips, [other]) => Val::maybe(Val::pair(inside, self.state.inside_of(&other.value))),
            (E::Unzips, []) => self.state.unzip(&inside, 2, Val::maybe),
            (E::Replaces | E::Inserts, [value]) => {
                let old = self.state.load(this);
                self.write(&call.place, Val::maybe(value.value.clone()), span);
                if effect == E::Replaces { old } else { place }
            }
            (E::Fills | E::FillsWith | E::FillsEntry | E::FillsEntryWith, [] | [_]) => {
                let is_entry = matches!(effect, E::FillsEntry | E::FillsEntryWith);
                let target = if is_entry { inside } else { place };
                let old = self.state.load(&target);
                let new = match (effect, call.arguments.first()) {
                    (E::FillsWith | E::FillsEntryWith, Some(new)) => {
                        self.perhaps(old, |flow| flow.call_with(new, [Val::Plain]))
                    }
                    (_, Some(given)) => self.state.either(&old, &given.value),
                    (_, None) => self.state.either(&old, &Val::Blank),
                };
                self.write(&target, new.clone(), span);
                if let Val::Borrow(_) = target {
                    target
                } else {
                    new
                }
            }
            (E::Iterates | E::IntoItems, []) => Val::iter(inside, false),
            (E::IteratesMut, []) => Val::iter(place, false),
            _ => return None,
        })
    }

    /// Calls a closure that takes nothing, or an error. What an error holds is not followed, and may be tensors.
    fn call_on_error(&mut self, function: &Arg) -> Val {
        let mut callbacks = self.callbacks(&function.value).into_iter();
        let takes_error = callbacks.any(|(_, parameters)| parameters > 0);
        let error = takes_error.then(|| self.opaque("a failure", function.span));
        self.call_with(function, error)
    }

    /// Anyone may change a cell between two looks at it, so each look gives new sources and writes are not kept.
    pub(super) fn cell_method(
        &mut self,
        effect: Effect,
        cell: &Val,
        call: &Invocation,
    ) -> Option<Val> {
        let held = self.state.opened(cell);
        let new = match (effect, call.arguments) {
            (Effect::TriesToOpen, []) => return Some(Val::maybe(held)),
            (Effect::With, [function]) => return Some(self.call_with(function, [held])),
            (Effect::Opens, []) => Val::Never,
            (Effect::Opens, [new]) if !new.value.is_scalar() || !self.state.carries(&held) => {
                new.value.clone()
            }
            (Effect::Initialises, [new]) => {
                self.perhaps(Val::Never, |flow| flow.call_with(new, []))
            }
            _ => return None,
        };
        self.note_store(cell, &new, call.span);
        Some(held)
    }
}
