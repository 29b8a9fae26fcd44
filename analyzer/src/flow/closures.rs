//! Closures and other values that can be called.

use super::{Arg, Flow, Frame, Val};
use crate::domain::{HOST, Kind, Operation, Source};
use crate::ids::CallableId;
use crate::ir::{self, Local, Span};
use crate::program::{Def, Ty};
use crate::report::Purpose;
use std::ops::Range;
use std::rc::Rc;

pub(super) enum Callable<'p> {
    Closure(&'p ir::Closure, Frame),
    Path(&'p ir::Path, Def<'p>),
}

impl<'p> Flow<'_, 'p> {
    pub(super) fn closure(&mut self, closure: &'p ir::Closure) -> Val {
        for (outer, own) in &closure.captures {
            let slot = self.slot(*own);
            self.slots[slot] = self.slots[self.slot(*outer)].clone();
        }
        let known = self.callables.rposition(|known| {
            matches!(known, Callable::Closure(other, frame)
                if std::ptr::eq(*other, closure) && frame.serial == self.frame.serial)
        });
        let id = known.unwrap_or_else(|| {
            self.callables
                .push(Callable::Closure(closure, self.frame.clone()))
        });
        Val::Callable(Rc::new([id]))
    }

    /// Prepares a value to outlive `locals`. Each closure in it that was made in their scope is run here, while they
    /// exist, and is replaced by an unknown value.
    pub(super) fn let_go(&mut self, value: &Val, locals: &Range<Local>, span: Span) -> Val {
        value.map(false, &mut |leaf, many| {
            let Val::Callable(choices) = leaf else {
                return leaf.clone();
            };
            let is_inside = |id: &CallableId| {
                matches!(&self.callables[*id], Callable::Closure(closure, frame)
                    if frame.serial == self.frame.serial && closure.locals.start > locals.start
                        && locals.contains(&closure.locals.start))
            };
            if !choices.iter().any(is_inside) {
                return leaf.clone();
            }
            self.call_back(leaf, span);
            self.opaque(Source {
                many,
                ..Source::new(Kind::Unknown, "a closure".into(), self.locate(span))
            })
        })
    }

    /// Calls a value.
    pub(super) fn call(&mut self, callee: &Arg, arguments: &[Arg], span: Span) -> Val {
        match self.load(&callee.value) {
            Val::Never => Val::Never,
            Val::Callable(choices) => {
                self.choose(choices.iter(), |flow, at| match &flow.callables[*at] {
                    Callable::Closure(closure, frame) => {
                        flow.call_closure(closure, frame.clone(), arguments, span)
                    }
                    Callable::Path(path, def) => flow.call_def(path, &def.clone(), arguments, span),
                })
            }
            // A function pointer has nothing but its arguments to compute with.
            Val::Object(Ty::Function(output), _) => {
                let joined = self.join(
                    Operation::computing("a function pointer", Purpose::Other),
                    arguments,
                    span,
                );
                let given = self.sources_in(arguments);
                self.disturb(arguments, &[], span);
                let inside: Vec<_> = arguments
                    .iter()
                    .flat_map(|argument| self.sources_inside(&argument.value))
                    .collect();
                let result = match joined.filter(|_| inside.len() == given.len()) {
                    Some(source) => self.sources.vary(source, |result| result.uniform = true),
                    None => self.source(Kind::Unknown, "a function pointer".into(), span),
                };
                self.instance(&output, result)
            }
            Val::Object(_, source) if self.kind(source) == Kind::Child => {
                let result = self.join_child("a stored closure", arguments, callee.clone(), span);
                self.opaque(Source {
                    inputs: result.into_iter().collect(),
                    ..Source::new(
                        Kind::Output,
                        self.sources[source].label.clone(),
                        self.locate(span),
                    )
                })
            }
            // The caller's closure gets the same from the host under every plan.
            _ if self
                .sources_in(arguments)
                .iter()
                .all(|source| self.sources.device(*source) == HOST) =>
            {
                self.disturb(arguments, &[], span);
                let operands = [
                    Arg::new(
                        Val::Tuple(
                            arguments
                                .iter()
                                .map(|argument| argument.value.clone())
                                .filter(Val::has_callable)
                                .collect(),
                        ),
                        span,
                    ),
                    callee.clone(),
                ];
                self.unknown_call("a closure", &operands, span)
            }
            _ => self.unknown_call(
                "a closure",
                &[std::slice::from_ref(callee), arguments].concat(),
                span,
            ),
        }
    }

    /// Calls a value with arguments that have no place in the source.
    pub(super) fn call_with(&mut self, callee: &Arg, values: impl IntoIterator<Item = Val>) -> Val {
        let arguments: Vec<_> = values
            .into_iter()
            .map(|value| Arg {
                value,
                span: callee.span,
            })
            .collect();
        self.call(callee, &arguments, callee.span)
    }

    fn call_closure(
        &mut self,
        closure: &'p ir::Closure,
        frame: Frame,
        arguments: &[Arg],
        span: Span,
    ) -> Val {
        if self
            .running
            .iter()
            .all(|(_, serial)| *serial != frame.serial)
        {
            // It has outlived its function, so what it captured is no longer known.
            let captured = Arg::new(self.unknown("a closure", span), span);
            return self.unknown_call("a closure", &[&[captured], arguments].concat(), span);
        }
        let outer = std::mem::replace(&mut self.frame, frame);
        let value = self.run_body(|flow| {
            for (at, parameter) in closure.parameters.iter().enumerate() {
                flow.bind(
                    parameter,
                    arguments
                        .get(at)
                        .map_or(&Val::Plain, |argument| &argument.value),
                );
            }
            flow.eval(&closure.body)
        });
        let value = self.conform(&value, &self.ty(&closure.output), closure.body.span);
        let value = self.let_go(&value, &closure.locals, span);
        let value = self.release(
            &value,
            self.slot(closure.locals.start)..self.slot(closure.locals.end),
        );
        self.forget(&closure.locals, &closure.captures, closure.body.span);
        self.frame = outer;
        value
    }
}
