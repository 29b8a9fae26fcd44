//! Method calls, closures and casts.

use super::{Lower, name, types};
use crate::ir::{Closure, Expr, ExprKind, Let, MethodCall, Pattern, Span};
use crate::{foreign, routing};

impl Lower<'_> {
    /// A cast gives a number, or coerces as a `let` with that type would.
    pub(super) fn cast(&mut self, cast: &syn::ExprCast) -> Expr {
        let value = self.expr(&cast.expr);
        let span = value.span.to(self.type_span(&cast.ty));
        let ty = types::ty(&cast.ty);
        if matches!(&ty, crate::ir::Type::Path(path) if foreign::is_primitive(path.last())) {
            return Expr {
                kind: ExprKind::Plain(vec![value]),
                span,
            };
        }
        let local = self.declare("".into());
        let pattern = Pattern::Typed(Box::new((
            Pattern::Bind {
                local,
                borrows: false,
                shadowed: None,
                inner: None,
            },
            ty,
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
        let first = self.body.locals;
        let (parameters, body) = self.scoped(|lower| {
            let parameters = closure
                .inputs
                .iter()
                .map(|input| lower.pattern(input, false))
                .collect();
            (parameters, lower.expr(&closure.body))
        });
        Expr {
            span: start.to(body.span),
            kind: ExprKind::Closure(Box::new(Closure {
                parameters,
                body,
                locals: first..self.body.locals,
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
        if matches!(receiver.kind, ExprKind::Local(0)) && self.local("self") == Some(0) {
            self.called_on_self.insert(name.clone());
        } else {
            self.note_call(&name);
        }
        if foreign::tests_device_kind(&name) && call.args.is_empty() {
            self.body.kind_tests.push(span);
            if crate::routing::is_stored_kind_test(call) {
                self.body.stored_kind_tests.push(span);
            }
        }
        self.mutates_in_place |= foreign::mutates_in_place(&name);
        let route = self.body.routes.call(call);
        let unmoved = call
            .args
            .iter()
            .enumerate()
            .filter(|(_, argument)| route.is_some() && stays(argument));
        let lowered = MethodCall {
            receiver,
            name,
            turbofish: call
                .turbofish
                .as_ref()
                .and_then(|list| types::arguments(list).into_iter().next()),
            unmoved: unmoved.map(|(position, _)| position).collect(),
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
            !routing::moves(argument) && !matches!(argument, syn::Expr::Lit(_) | syn::Expr::Path(_))
        }
    }
}
