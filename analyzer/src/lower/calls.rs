//! Method calls, closures and casts.

use super::block::binding;
use super::{Lower, name, types};
use crate::ir::{Closure, Expr, ExprKind, MethodCall, Pattern, Type};
use crate::library;
use crate::routing;

impl Lower<'_> {
    /// A cast gives a number, or coerces as a `let` with that type would.
    pub(super) fn cast(&mut self, cast: &syn::ExprCast) -> Expr {
        let value = self.expr(&cast.expr);
        let span = value.span.to(self.type_span(&cast.ty));
        let ty = self.value_type(&cast.ty);
        if matches!(&ty, Type::Path(path) if library::is_primitive(path.last())) {
            return ExprKind::Plain(vec![value]).at(span);
        }
        let local = self.temporary();
        let variable = Pattern::Bind {
            local,
            borrows: false,
            shadowed: None,
            inner: None,
        };
        let pattern = Pattern::Typed(Box::new((variable, ty, span)));
        let read = Box::new(ExprKind::Local(local).at(span));
        ExprKind::Block(vec![binding(span, pattern, value, None)], Some(read)).at(span)
    }

    pub(super) fn closure(&mut self, closure: &syn::ExprClosure) -> Expr {
        let keyword = closure.capture.map(|keyword| keyword.span);
        let (start, first) = (
            self.at(keyword.unwrap_or(closure.inputs_begin.span)),
            self.temporary(),
        );
        self.body.moves.extend(keyword.map(|_| (first, Vec::new())));
        let (parameters, body) = self.scoped(|lower| {
            let parameters = closure.inputs.iter().map(|it| lower.pattern(it, false));
            (parameters.collect(), lower.expr(&closure.body))
        });
        let output = match &closure.output {
            syn::ReturnType::Default => Type::Unknown,
            written => types::output(written),
        };
        let (_, captures) = keyword
            .and_then(|_| self.body.moves.pop())
            .unwrap_or_default();
        let (span, locals) = (start.to(body.span), first..self.body.locals);
        ExprKind::Closure(Box::new(Closure {
            parameters,
            body,
            output,
            locals,
            captures,
        }))
        .at(span)
    }

    pub(super) fn method_call(&mut self, call: &syn::ExprMethodCall) -> Expr {
        let receiver = self.expr(&call.receiver);
        let span = receiver.span.to(self.at(call.paren_token.span.close()));
        let span = span.focused(self.at(call.method.span()).start);
        let name = name(&call.method);
        if matches!(receiver.kind, ExprKind::Local(0)) && self.body.has_self() {
            self.file.called_on_self.insert(name.clone());
        } else {
            self.note_call(&name);
        }
        if library::tests_device_kind(&name) && call.args.is_empty() {
            self.body.kind_tests.push(span);
            if routing::is_stored_kind_test(call) {
                self.body.stored_kind_tests.push(span);
            }
        }
        let route = self.body.routes.call(call);
        let those = |test: fn(&syn::Expr) -> bool| {
            let is_one = |at: &usize| route.is_some() && test(&call.args[*at]);
            (0..call.args.len()).filter(is_one).collect()
        };
        let lowered = MethodCall {
            may_change: matches!(receiver.kind, ExprKind::Local(local) if self.body.mutable.contains(&local)),
            receiver,
            name,
            turbofish: call.turbofish.iter().flat_map(types::arguments).next(),
            unmoved: those(stays),
            unpacked: those(|argument| routing::parts(argument).is_some()),
            arguments: self.exprs(&call.args),
            route,
        };
        ExprKind::Method(Box::new(lowered)).at(span)
    }
}

/// Whether a part of the argument that may hold tensors is not handed to the runtime.
fn stays(argument: &syn::Expr) -> bool {
    use syn::Expr::{Lit, Path, Range};
    match routing::parts(argument) {
        Some(parts) => parts.into_iter().any(stays),
        None => !routing::moves(argument) && !matches!(argument, Lit(_) | Path(_) | Range(_)),
    }
}
