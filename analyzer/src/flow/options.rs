//! Methods of `Option`, `Result`, locks and cells.

use super::methods::Invocation;
use super::{Arg, Flow, Val};
use crate::domain::Access;
use crate::library::Effect;

impl Flow<'_, '_> {
    pub(super) fn option_method(&mut self, effect: Effect, call: &Invocation) -> Option<Val> {
        let (this, span) = (&call.receiver.value, call.span);
        let mapped = |flow: &mut Self, function: &Arg, otherwise: Val| {
            let inside = flow.inside_of(this);
            flow.perhaps(otherwise, |flow| flow.call_with(function, [inside.clone()]))
        };
        let made = |flow: &mut Self, function: &Arg, otherwise: Val| {
            flow.perhaps(otherwise, |flow| flow.call_on_error(function))
        };
        Some(match (effect, call.arguments) {
            (Effect::Unwraps, _) if !self.is_given_any(call.arguments) => self.inside_of(this),
            (Effect::UnwrapsOrDefault, []) => {
                let inside = self.inside_of(this);
                self.either(&inside, &Val::Blank)
            }
            (Effect::Keeps, []) => this.clone(),
            (Effect::MapsError | Effect::GivesError, _) => {
                for function in call
                    .arguments
                    .iter()
                    .filter(|argument| argument.value.has_callable())
                {
                    self.call_back_with(&function.value, function.span, |flow, _| flow.error(span));
                }
                if effect == Effect::MapsError {
                    this.clone()
                } else {
                    self.error(span)
                }
            }
            (Effect::UnwrapsOr, [other]) => {
                let inside = self.inside_of(this);
                self.either(&inside, &other.value)
            }
            (Effect::Or, [other]) => self.either(this, &other.value),
            (Effect::And, [other]) => other.value.clone(),
            (Effect::UnwrapsOrElse, [function]) => {
                let inside = self.inside_of(this);
                made(self, function, inside)
            }
            (Effect::OrElse, [function]) => made(self, function, this.clone()),
            (Effect::Maps, [function]) => Val::maybe(mapped(self, function, Val::Never)),
            (Effect::AndThen, [function]) => mapped(self, function, Val::maybe(Val::Never)),
            (Effect::MapsOr, [default, function]) => mapped(self, function, default.value.clone()),
            (Effect::MapsOrElse, [default, function]) => {
                self.choose([true, false].into_iter(), |flow, is_present| {
                    let inside = flow.inside_of(this);
                    if is_present {
                        flow.call_with(function, [inside])
                    } else {
                        flow.call_on_error(default)
                    }
                })
            }
            (Effect::Tests, [function]) => {
                mapped(self, function, Val::Never);
                Val::Plain
            }
            (Effect::Filters, [function]) => {
                // `take_if` and `and_modify` may change the value.
                let inside = self.inside_of(&call.place);
                self.perhaps(Val::Never, |flow| {
                    flow.call_with(function, [inside.clone()])
                });
                if matches!(this, Val::Borrow(_)) {
                    this.clone()
                } else {
                    self.read(&call.place)
                }
            }
            (Effect::Zips, [other]) => Val::maybe(Val::pair(
                self.inside_of(this),
                self.inside_of(&other.value),
            )),
            (Effect::Unzips, []) => {
                let pair = self.inside_of(this);
                Val::Tuple(
                    [0, 1]
                        .map(|at| Val::maybe(self.project(&pair, Access::Field(at))))
                        .into(),
                )
            }
            (Effect::Replaces | Effect::Inserts, [value]) => {
                let old = self.load(this);
                self.write(&call.place, Val::maybe(value.value.clone()), span);
                if effect == Effect::Replaces {
                    old
                } else {
                    self.inside_of(&call.place)
                }
            }
            (
                Effect::Fills | Effect::FillsWith | Effect::FillsEntry | Effect::FillsEntryWith,
                [] | [_],
            ) => {
                let is_entry = matches!(effect, Effect::FillsEntry | Effect::FillsEntryWith);
                let target = self.inside_of(if is_entry { this } else { &call.place });
                let old = self.load(&target);
                let new = match call.arguments.first() {
                    Some(function)
                        if matches!(effect, Effect::FillsWith | Effect::FillsEntryWith) =>
                    {
                        self.perhaps(old, |flow| flow.call_with(function, [Val::Plain]))
                    }
                    given => self.either(&old, given.map_or(&Val::Blank, |given| &given.value)),
                };
                self.write(&target, new.clone(), span);
                if matches!(target, Val::Borrow(_)) {
                    target
                } else {
                    new
                }
            }
            (Effect::Iterates | Effect::IntoItems, []) => Val::iter(self.inside_of(this), false),
            (Effect::IteratesMut, []) => Val::iter(self.inside_of(&call.place), false),
            _ => return None,
        })
    }

    /// What a `Result` holds when it has failed. That is not followed, and may be tensors.
    pub(super) fn error(&mut self, span: crate::ir::Span) -> Val {
        self.unknown("a failure", span)
    }

    /// Calls a closure that takes nothing, or an error.
    fn call_on_error(&mut self, function: &Arg) -> Val {
        let takes_error = self
            .callbacks(&function.value)
            .iter()
            .any(|(_, parameters)| *parameters > 0);
        let error = takes_error.then(|| self.error(function.span));
        self.call_with(function, error)
    }

    /// Anyone may change a cell between two looks at it, so each look gives new sources and writes are not kept.
    pub(super) fn cell_method(
        &mut self,
        effect: Effect,
        cell: &Val,
        call: &Invocation,
    ) -> Option<Val> {
        let mut held = self.opened(cell);
        // These methods of a thread-local reach into the cell that it holds.
        if let "take" | "replace" | "with_borrow" | "with_borrow_mut" = call.name {
            held = self.opened(&held);
        }
        Some(match (effect, call.arguments) {
            (Effect::TriesToOpen, []) => Val::maybe(held),
            (Effect::Opens, []) => held,
            (Effect::Opens, [new]) if !new.value.is_scalar() => {
                self.note_store(cell, &new.value, call.span);
                held
            }
            (Effect::Initialises, [function]) => {
                let made = self.perhaps(Val::Never, |flow| flow.call_with(function, []));
                self.note_store(cell, &made, call.span);
                held
            }
            (Effect::With, [function]) => self.call_with(function, [held]),
            (Effect::Opens, [_]) if !self.carries(&held) => held,
            _ => return None,
        })
    }
}
