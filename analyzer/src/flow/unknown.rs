//! Stands in for code that cannot be seen.

use std::rc::Rc;

use super::calls::Callable;
use super::joins::Cause;
use super::source::{Kind, Source};
use super::value::Val;
use super::{Arg, At, Flow};
use crate::foreign;
use crate::ir::{Expr, ExprKind, Span};
use crate::program::{Def, Ty};

impl<'p> Flow<'_, 'p> {
    /// Calls every closure in a value, any number of times and with anything. Gives what they return.
    pub(super) fn call_back(&mut self, value: &Val, span: Span) -> Val {
        self.call_back_with(value, span, |flow| {
            flow.opaque(Source::new(
                Kind::Unknown,
                "a closure's argument".into(),
                flow.locate(span),
            ))
        })
    }

    pub(super) fn call_back_with(
        &mut self,
        value: &Val,
        span: Span,
        mut argument: impl FnMut(&mut Self) -> Val,
    ) -> Val {
        let mut closures = Vec::new();
        value.map(false, &mut |leaf, _| {
            if let Val::Callable(choices) = leaf {
                closures.extend(choices.iter().filter_map(|at| match &self.callables[*at] {
                    Callable::Closure(closure, _) => Some((*at, closure.parameters.len())),
                    Callable::Path(_, Def::Function(function)) => {
                        Some((*at, self.program.functions[*function].def.parameters.len()))
                    }
                    Callable::Path(..) => None,
                }));
            }
            Val::Never
        });
        let mut results = Val::Never;
        for (at, count) in closures {
            let mut result = Val::Never;
            self.repeat(|flow| {
                let values: Vec<_> = (0..count).map(|_| argument(flow)).collect();
                result = flow.call_with(
                    &Arg {
                        value: Val::Callable(Rc::new([at])),
                        span,
                    },
                    values,
                );
            });
            results = self.both(&results, &result);
        }
        results
    }

    /// Code that cannot be seen may combine all that it is given, and may return anything.
    pub(super) fn unknown_call(&mut self, name: &str, arguments: &[Arg], span: Span) -> Val {
        let mut operands = arguments.to_vec();
        let is_given_any = arguments
            .iter()
            .any(|argument| self.carries(&argument.value));
        for (operand, argument) in operands.iter_mut().zip(arguments) {
            let held = self.load(&argument.value);
            if held.any(&|part| matches!(part, Val::Callable(_))) {
                operand.value = self.call_back(&held, span);
            }
            self.check_position(&held, None, span);
        }
        let location = self.locate(span);
        if is_given_any
            && self.inside.is_none()
            && self
                .seen
                .unknowns
                .iter()
                .all(|unknown| unknown.location != location)
        {
            self.seen.unknowns.push(At {
                function: Some(self.frame.function),
                location,
                what: name.to_owned(),
            });
        }
        let inputs = if self.proving() {
            None
        } else {
            self.join(Cause::Unknown, name, &operands, span)
        };
        if is_given_any || self.proving() {
            self.disturb(arguments, &[], span);
        }
        let projected = inputs.is_some_and(|input| self.sources[input].projected);
        self.opaque(Source {
            inputs: inputs.into_iter().collect(),
            projected,
            ..Source::new(Kind::Unknown, name.into(), location)
        })
    }

    /// What a static of an unseen crate holds, if `expr` names one. Ask only where it is dereferenced or has a method
    /// called: a tensor cannot be a constant, so any other use is of a number.
    pub(super) fn foreign_static(&mut self, expr: &'p Expr) -> Option<Val> {
        let ExprKind::Path(path) = &expr.kind else {
            return None;
        };
        let is_unseen = |def: &Def| {
            matches!(def, Def::Foreign { krate, owner, .. }
                if !(krate.is_empty() || foreign::is_std(krate) || foreign::is_candle(krate) || foreign::is_inert(krate) || foreign::is_primitive(owner)))
        };
        let is_static =
            !path.last().contains(char::is_lowercase) && self.meanings(path).iter().any(is_unseen);
        is_static.then(|| self.unknown_call(&format!("`{}`", path.last()), &[], expr.span))
    }

    /// Forgets where the tensors are in whatever a callee was allowed to change. `types` are its parameters'.
    pub(super) fn disturb(&mut self, arguments: &[Arg], types: &[Ty], span: Span) {
        for (at, argument) in arguments.iter().enumerate() {
            let mut borrows = Vec::new();
            argument.value.map(false, &mut |leaf, _| {
                borrows.extend(matches!(leaf, Val::Borrow(_)).then(|| leaf.clone()));
                Val::Never
            });
            for borrow in borrows {
                let old = self.load(&borrow);
                let declared = types.get(at).filter(|_| borrow == argument.value);
                let new = match declared {
                    _ if self.proving() => Val::Lost,
                    Some(ty) if old.any(&|part| *part == Val::Never) => {
                        let source = self.source(Kind::Stored, "changed state".into(), span);
                        self.instance(ty, source)
                    }
                    _ => self.disturbed(&old, span),
                };
                self.write(&borrow, new, span);
            }
        }
    }

    fn disturbed(&mut self, value: &Val, span: Span) -> Val {
        value.map(false, &mut |leaf, many| match (leaf, leaf.source()) {
            (Val::Object(ty, _), _) if !self.program.facts(ty).holds_any() => leaf.clone(),
            (Val::Object(ty, source), _)
                if self.kind(*source) == Kind::Child && self.program.facts(ty).weights =>
            {
                leaf.clone()
            }
            (_, Some(old)) => leaf.from(self.add(Source {
                many,
                uniform: false,
                ..self.sources[old].clone()
            })),
            (Val::Never, _) => self.opaque(Source {
                many,
                ..Source::new(Kind::Unknown, "changed state".into(), self.locate(span))
            }),
            (Val::Integer(_) | Val::Scalar(_), _) => Val::Plain,
            _ => leaf.clone(),
        })
    }
}
