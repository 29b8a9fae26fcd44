//! Method calls: on a child, on a fused weight, and on the options, lists and iterators around them.

use super::{Held, Walk};
use crate::apart::{Cause, Form, form};
use crate::ids::FnId;
use crate::ir::{ExprKind, MethodCall, Span};
use crate::library::{self, Effect, Receiver};
use crate::routing::Route;

/// What a method of a container does with its contents. None of these changes or copies one.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    /// It gives none of them.
    Tells,
    /// It gives some of them.
    Keeps,
    Unwraps,
    /// It gives them, or those of its argument.
    Chains,
    Enumerates,
    Zips,
    /// It gives a container of what its closure returns.
    Maps,
    /// It gives what its closure returns.
    Yields,
}

fn step(method: &str, arguments: usize) -> Option<Step> {
    Some(match (method, arguments) {
        ("len" | "is_empty" | "is_some" | "is_none" | "count", 0)
        | ("for_each" | "try_for_each" | "any" | "all" | "position", 1)
        | ("is_some_and" | "is_none_or", 1)
        | ("fold" | "try_fold" | "map_or" | "map_or_else", 2) => Step::Tells,
        (
            "iter" | "iter_mut" | "into_iter" | "as_ref" | "as_mut" | "as_deref" | "as_deref_mut"
            | "as_slice" | "as_mut_slice" | "first" | "first_mut" | "last" | "last_mut" | "next"
            | "next_back" | "rev" | "peekable" | "peek" | "by_ref" | "cycle" | "collect",
            0,
        )
        | (
            "get" | "get_mut" | "nth" | "skip" | "take" | "step_by" | "filter" | "find"
            | "skip_while" | "take_while" | "ok_or" | "ok_or_else" | "context" | "with_context",
            1,
        ) => Step::Keeps,
        ("unwrap" | "flatten", 0) | ("expect", 1) => Step::Unwraps,
        ("chain" | "or", 1) => Step::Chains,
        ("enumerate", 0) => Step::Enumerates,
        ("zip", 1) => Step::Zips,
        ("map", 1) => Step::Maps,
        ("and_then" | "filter_map" | "flat_map" | "find_map", 1) => Step::Yields,
        _ => return None,
    })
}

impl<'p> Walk<'_, 'p> {
    pub(super) fn method(&mut self, call: &'p MethodCall, span: Span) -> Held {
        let receiver = self.expr(&call.receiver);
        let step = step(&call.name, call.arguments.len());
        match (&receiver, step) {
            (Held::Nothing | Held::Each(_), Some(step)) => self.step(step, receiver, call, span),
            (Held::Nothing, None) => self.given(call, span),
            _ => {
                call.arguments.iter().for_each(|it| self.consume(it));
                self.on_part(receiver, call, span)
            }
        }
    }

    /// A call whose receiver holds none of the fields.
    fn given(&mut self, call: &'p MethodCall, span: Span) -> Held {
        let is_shown = &*self.program.functions[self.function].def.name == "fmt"
            && library::method(Receiver::Plain, &call.name) == Some(Effect::Prints);
        for (at, argument) in call.arguments.iter().enumerate() {
            let held = self.expr(argument);
            match (library::method(Receiver::Tensor, &call.name), &held) {
                _ if is_shown => {}
                (Some(Effect::Applies(method)), Held::Part(_)) if at == 0 => {
                    let is_routed = matches!(call.route, Some(Route::Apply | Route::ApplyEither));
                    self.run(&held, method, is_routed, span)
                }
                _ => drop(self.reject(&held, argument.span, Cause::Escapes)),
            }
        }
        Held::Nothing
    }

    fn on_part(&mut self, held: Held, call: &MethodCall, span: Span) -> Held {
        let name = &*call.name;
        let is_fused = |field| form(self.program, field) == Some(Form::Fused);
        let is_weight = held.fields().into_iter().all(is_fused);
        let is_part = matches!(held, Held::Part(_));
        match name {
            "as_ref" | "as_mut" | "deref" | "deref_mut" if is_part => return held,
            "clone" | "cloned" | "to_vec" | "to_owned" | "clone_from" => {
                self.reject(&held, span, Cause::Moved);
            }
            _ if !is_part => {
                let cause = if changes_contents(name) {
                    Cause::Moved
                } else {
                    Cause::Escapes
                };
                self.reject(&held, span, cause);
            }
            _ if is_weight && library::describes_shape(name) => {}
            "indexed_moe_forward_placed" if is_weight => self.multiply(&held, true, span),
            "indexed_moe_forward" if is_weight => self.multiply(&held, false, span),
            _ => {
                let is_routed = matches!(call.route, Some(Route::Call | Route::ApplyEither));
                self.run(&held, name, is_routed, span)
            }
        }
        Held::Nothing
    }

    /// Notes a call of a child.
    fn run(&mut self, held: &Held, method: &str, is_routed: bool, span: Span) {
        self.pick(held, span);
        for field in held.fields() {
            if is_routed && form(self.program, field) != Some(Form::Fused) {
                let call = self.at(span, method.into());
                self.uses(field).calls.push(call);
            } else {
                self.reject(&Held::Part(vec![field]), span, Cause::Unrouted);
            }
        }
    }

    fn step(&mut self, step: Step, receiver: Held, call: &'p MethodCall, span: Span) -> Held {
        let item = self.inside(receiver.clone(), span);
        let mut given = Held::Nothing;
        for (at, argument) in call.arguments.iter().enumerate() {
            let is_last = at + 1 == call.arguments.len();
            let sees_items = is_last && calls_back(step, &call.name);
            given = match &argument.kind {
                ExprKind::Closure(closure) if sees_items => {
                    for (at, parameter) in closure.parameters.iter().rev().enumerate() {
                        let held = if at == 0 { &item } else { &Held::Nothing };
                        self.bind(parameter, held, argument.span);
                    }
                    self.closure_body(closure)
                }
                _ if sees_items => {
                    self.consume(argument);
                    self.reject(&item, argument.span, Cause::Escapes)
                }
                _ => self.expr(argument),
            };
            if matches!(step, Step::Tells | Step::Keeps | Step::Unwraps) {
                given = self.reject(&given, argument.span, Cause::Escapes);
            }
        }
        let both = Held::tuple([receiver.clone(), given.clone()]);
        if matches!(both, Held::Nothing) || self.may_be_own(&call.name, &receiver) {
            return self.note(&both, span, Cause::Escapes, false);
        }
        self.pick(&receiver, span);
        match step {
            Step::Tells => Held::Nothing,
            Step::Keeps => receiver,
            Step::Unwraps => item,
            Step::Chains => self.merge(receiver, given, span),
            Step::Enumerates => Held::tuple([Held::Nothing, item]).each(),
            Step::Zips => Held::tuple([item, self.inside(given, span)]).each(),
            Step::Maps => given.each(),
            Step::Yields => given,
        }
    }

    /// Whether a method with a name of std's may be the program's own.
    fn may_be_own(&self, name: &str, receiver: &Held) -> bool {
        let program = self.program;
        let is_named = |id: FnId| *program.functions[id].def.name == *name && program.is_method(id);
        match receiver {
            Held::Nothing => program.functions.indices().any(is_named),
            _ => !program.extensions(name).is_empty(),
        }
    }
}

fn changes_contents(method: &str) -> bool {
    use Effect::{Extends, Inserts, Reorders, Replaces, Sorts, Stores, Takes};
    let effect =
        library::method(Receiver::List, method).or(library::method(Receiver::Maybe, method));
    method == "clear"
        || matches!(
            effect,
            Some(Reorders(_) | Sorts(_) | Stores(_) | Extends(_) | Takes | Replaces | Inserts)
        )
}

/// Whether a method calls its last argument with the contents.
fn calls_back(step: Step, name: &str) -> bool {
    matches!(step, Step::Tells | Step::Maps | Step::Yields)
        || matches!(name, "filter" | "find" | "skip_while" | "take_while")
}
