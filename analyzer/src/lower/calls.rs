//! Method calls, closures and casts.

use super::{Lower, name, types};
use crate::ir::{Closure, Expr, ExprKind, Let, MethodCall, Pattern, Span};
use crate::{library, routing};

impl Lower<'_> {
    /// A cast gives a number, or coerces as a `let` with that type would.
    pub(super) fn cast(&mut self, cast: &syn::ExprCast) -> Expr {
        let value = self.expr(&cast.expr);
        let span = value.span.to(self.type_span(&cast.ty));
        let ty = types::ty(&cast.ty);
        if matches!(&ty, crate::ir::Type::Path(path) if library::is_primitive(path.last())) {
            return Expr {
                kind: ExprKind::Plain(vec![value]),
                span,
            };
        }
        if matches!(ty, crate::ir::Type::MutablePointer) {
            self.note_call("cast_mut");
        }
        self.typed(value, ty, span)
    }

    /// `{ let value: ty = value; value }`
    fn typed(&mut self, value: Expr, ty: crate::ir::Type, span: Span) -> Expr {
        let local = self.temporary();
        let pattern = Pattern::Typed(Box::new((
            Pattern::Bind {
                local,
                borrows: false,
                shadowed: None,
                inner: None,
            },
            ty,
            span,
        )));
        let binding = Expr {
            kind: ExprKind::Let(Box::new(Let {
                pattern,
                value,
                otherwise: None,
            })),
            span,
        };
        Expr {
            kind: ExprKind::Block(
                vec![binding],
                Some(Box::new(Expr {
                    kind: ExprKind::Local(local),
                    span,
                })),
            ),
            span,
        }
    }

    pub(super) fn closure(&mut self, closure: &syn::ExprClosure) -> Expr {
        let start = self.at(closure
            .capture
            .map_or(closure.inputs_begin.span, |keyword| keyword.span));
        let first = self.temporary();
        self.body
            .moves
            .extend(closure.capture.map(|_| (first, Vec::new())));
        let (parameters, body) = self.scoped(|lower| {
            let parameters = closure
                .inputs
                .iter()
                .map(|input| lower.pattern(input, false))
                .collect();
            (parameters, lower.expr(&closure.body))
        });
        let output = match &closure.output {
            syn::ReturnType::Default => crate::ir::Type::Unknown,
            written => types::output(written),
        };
        let captures = closure
            .capture
            .and_then(|_| self.body.moves.pop())
            .unwrap_or_default()
            .1;
        Expr {
            span: start.to(body.span),
            kind: ExprKind::Closure(Box::new(Closure {
                parameters,
                body,
                output,
                locals: first..self.body.locals,
                captures,
            })),
        }
    }

    pub(super) fn method_call(&mut self, call: &syn::ExprMethodCall) -> Expr {
        let receiver = self.expr(&call.receiver);
        let span = Span {
            focus: self.at(call.method.span()).start,
            ..receiver.span.to(self.at(call.paren_token.span.close()))
        };
        let name = name(&call.method);
        if matches!(receiver.kind, ExprKind::Local(0))
            && self
                .body
                .scope
                .first()
                .is_some_and(|first| &*first.name == "self")
        {
            self.file.called_on_self.insert(name.clone());
        } else {
            self.note_call(&name);
        }
        if library::tests_device_kind(&name) && call.args.is_empty() {
            self.body.kind_tests.push(span);
            if crate::routing::is_stored_kind_test(call) {
                self.body.stored_kind_tests.push(span);
            }
        }
        let route = self.body.routes.call(call);
        let those = |test: fn(&syn::Expr) -> bool| {
            let arguments = call
                .args
                .iter()
                .enumerate()
                .filter(|(_, argument)| route.is_some() && test(argument));
            arguments.map(|(position, _)| position).collect()
        };
        let lowered = MethodCall {
            may_change: matches!(receiver.kind, ExprKind::Local(local) if self.body.mutable.contains(&local)),
            receiver,
            name,
            turbofish: call
                .turbofish
                .as_ref()
                .and_then(|list| types::arguments(list).into_iter().next()),
            unmoved: those(stays),
            unpacked: those(|argument| routing::parts(argument).is_some()),
            arguments: self.exprs(&call.args),
            route,
        };
        Expr {
            kind: ExprKind::Method(Box::new(lowered)),
            span,
        }
    }
}

/// Whether a part of the argument that may hold tensors is not handed to the runtime.
fn stays(argument: &syn::Expr) -> bool {
    match routing::parts(argument) {
        Some(parts) => parts.into_iter().any(stays),
        None => {
            !routing::moves(argument)
                && !matches!(
                    argument,
                    syn::Expr::Lit(_) | syn::Expr::Path(_) | syn::Expr::Range(_)
                )
        }
    }
}
