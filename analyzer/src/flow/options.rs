//! Methods of `Option`, `Result`, locks and cells.

use super::methods::Invocation;
use super::places::Step;
use super::value::Val;
use super::{Arg, Flow};

impl Flow<'_, '_> {
    pub(super) fn option_method(&mut self, call: &Invocation) -> Option<Val> {
        let this = &call.receiver.value;
        let span = call.span;
        let mapped = |flow: &mut Self, function: &Arg, otherwise: Val| {
            let inside = flow.inside_of(this);
            flow.perhaps(otherwise, |flow| flow.call_with(function, [inside.clone()]))
        };
        // The closure of `unwrap_or_else` takes nothing, or an error.
        let made = |flow: &mut Self, function: &Arg, otherwise: Val| {
            flow.perhaps(otherwise, |flow| flow.call_with(function, [Val::Plain]))
        };
        Some(match (call.name, call.arguments) {
            ("is_some" | "is_none" | "is_ok" | "is_err" | "err" | "unwrap_err", []) => Val::Plain,
            ("unwrap" | "unwrap_or_default" | "flatten", []) | ("expect", [_]) => {
                self.inside_of(this)
            }
            ("ok" | "transpose" | "bt", [])
            | (
                "ok_or" | "ok_or_else" | "map_err" | "context" | "with_context" | "inspect_err",
                [_],
            ) => this.clone(),
            ("take", []) => self.load(this),
            ("unwrap_or", [other]) => {
                let inside = self.inside_of(this);
                self.either(&inside, &other.value)
            }
            ("or" | "xor", [other]) => self.either(this, &other.value),
            ("and", [other]) => other.value.clone(),
            ("unwrap_or_else", [function]) => {
                let inside = self.inside_of(this);
                made(self, function, inside)
            }
            ("or_else", [function]) => made(self, function, this.clone()),
            ("map", [function]) => Val::maybe(mapped(self, function, Val::Never)),
            ("and_then", [function]) => mapped(self, function, Val::maybe(Val::Never)),
            ("map_or", [default, function]) => mapped(self, function, default.value.clone()),
            ("map_or_else", [default, function]) => {
                self.choose([true, false].into_iter(), |flow, is_present| {
                    let inside = if is_present {
                        flow.inside_of(this)
                    } else {
                        Val::Plain
                    };
                    flow.call_with(if is_present { function } else { default }, [inside])
                })
            }
            (
                "is_some_and" | "is_none_or" | "is_ok_and" | "filter" | "inspect" | "take_if",
                [function],
            ) => {
                mapped(self, function, Val::Never);
                if call.name.starts_with("is_") {
                    Val::Plain
                } else {
                    this.clone()
                }
            }
            ("zip", [other]) => Val::maybe(Val::pair(
                self.inside_of(this),
                self.inside_of(&other.value),
            )),
            ("unzip", []) => {
                let pair = self.inside_of(this);
                Val::Tuple(
                    [0, 1]
                        .map(|at| Val::maybe(self.project(&pair, Step::Field(at))))
                        .into(),
                )
            }
            ("replace" | "insert", [value]) => {
                let old = self.load(this);
                self.write(&call.place, Val::maybe(value.value.clone()), span);
                if call.name == "replace" {
                    old
                } else {
                    self.inside_of(&call.place)
                }
            }
            // An entry of a map is an optional borrow of its value.
            ("get_or_insert" | "get_or_insert_with" | "or_insert" | "or_insert_with", [value]) => {
                let target = if call.name.starts_with("or_") {
                    self.inside_of(this)
                } else {
                    self.inside_of(&call.place)
                };
                let old = self.load(&target);
                let new = if call.name.ends_with("with") {
                    made(self, value, old)
                } else {
                    self.either(&old, &value.value)
                };
                self.write(&target, new.clone(), span);
                if matches!(target, Val::Borrow(_)) {
                    target
                } else {
                    new
                }
            }
            ("or_default", []) => self.inside_of(this),
            ("iter" | "into_iter", []) => Val::iter(self.inside_of(this), false),
            ("iter_mut", []) => Val::iter(self.inside_of(&call.place), false),
            _ => return None,
        })
    }

    /// Anyone may change a cell between two looks at it, so each look gives new sources and writes are not kept.
    pub(super) fn cell_method(&mut self, contents: &Val, call: &Invocation) -> Val {
        let held = self.pick_any(contents);
        match (call.name, call.arguments) {
            (
                "lock" | "try_lock" | "read" | "write" | "try_borrow" | "try_borrow_mut" | "get",
                [],
            ) => Val::maybe(held),
            ("borrow" | "borrow_mut" | "get_mut" | "take" | "into_inner", [])
            | ("set" | "replace", [_]) => held,
            ("get_or_init" | "get_or_try_init", [function]) => {
                self.perhaps(Val::Never, |flow| flow.call_with(function, []));
                held
            }
            // A lazy cell dereferences to its contents.
            _ => self.invoke(&Invocation::unrouted(
                &Arg {
                    value: held,
                    span: call.receiver.span,
                },
                call.name,
                call.arguments,
                call.span,
            )),
        }
    }
}
