//! How the code around a join can pass on the error of a bridge.

use super::site::{Site, operands};
use crate::edit::changes::range;
use crate::ir::{self, Expr, ExprKind};
use crate::library;
use crate::program::Def;

impl<'p> Site<'_, 'p> {
    /// The `?` or `.unwrap()` to write after a bridge, or `None` if the surrounding code allows neither.
    pub fn unwrapping(&self, join_is_candles: bool) -> Option<&'static str> {
        let is_propagated = (self.outwards().next())
            .is_some_and(|(outer, _)| matches!(outer.kind, ExprKind::Try(_)));
        let closure = self.outwards().find_map(|(outer, _)| match &outer.kind {
            ExprKind::Closure(closure) => Some(&closure.body),
            _ => None,
        });
        let can_propagate = match closure {
            _ if is_propagated && join_is_candles => true,
            Some(body) => {
                let mut tokens = self.layout.within(range(body.span));
                let may_give_option =
                    tokens.any(|at| matches!(self.layout.token(at), "Some" | "ok"));
                join_is_candles && self.is_result_of_closure()
                    || propagates(body) && !may_give_option
            }
            None => self.returns_result(),
        };
        // Code that unwraps candle's errors treats a failed move as it treats a failed operation.
        let mut chain = self.outwards().map_while(|(outer, _)| match &outer.kind {
            ExprKind::Method(call) => Some(&*call.name),
            _ => None,
        });
        let unwraps = chain.any(|name| matches!(name, "unwrap" | "expect"));
        (can_propagate.then_some("?")).or(unwraps.then_some(".unwrap()"))
    }

    fn is_result_of_closure(&self) -> bool {
        let passes_on = |(outer, inner): &(&Expr, &Expr)| match &outer.kind {
            ExprKind::Block(_, value) => value
                .as_deref()
                .is_some_and(|value| std::ptr::eq(value, *inner)),
            ExprKind::If(parts) => !std::ptr::eq(&parts[0], *inner),
            ExprKind::Match(subject, _) => !std::ptr::eq(&**subject, *inner),
            _ => false,
        };
        let taker = self.outwards().find(|step| !passes_on(step));
        taker.is_some_and(|(it, _)| matches!(it.kind, ExprKind::Closure(_) | ExprKind::Return(_)))
    }

    fn returns_result(&self) -> bool {
        let def = self.program.functions[self.function].def;
        let ir::Type::Path(output) = &def.output else {
            return false;
        };
        let takes_any = |path| {
            self.foreign_crate(path).is_some_and(|krate| {
                library::is_candle(krate) || matches!(krate, "anyhow" | "eyre")
            })
        };
        let is_own = |path| {
            self.foreign_crate(path).is_none()
                && (self.converts_errors(output) || def.body.as_ref().is_some_and(propagates))
        };
        output.last().ends_with("Result")
            && match &output.arguments[..] {
                [_, ir::Type::Path(error)] => {
                    error.last() == "Box" || takes_any(error) || is_own(error)
                }
                _ => takes_any(output) || is_own(output),
            }
    }

    /// Whether the crate has a `From` of candle's error for the function's own.
    fn converts_errors(&self, output: &'p ir::Path) -> bool {
        let program = self.program;
        let errors = (output.arguments.get(1))
            .map(|error| program.ty(error, &program.context(self.function)));
        program.implicit("from").iter().any(|from| {
            let info = &program.functions[*from];
            let is_candles = |parameter: &'p ir::Parameter| {
                matches!(&parameter.ty, ir::Type::Path(path)
                    if matches!(program.resolve(info.scope, &path.segments)[..],
                        [Def::Foreign { krate, name: "Error", .. }] if library::is_candle(krate)))
            };
            info.def.parameters.iter().any(is_candles)
                && errors.as_ref() == Some(program.target(*from))
        })
    }

    /// The type to collect bridged tensors into.
    pub fn collection(&self) -> &'static str {
        match &self.program.functions[self.function].def.output {
            ir::Type::Path(output)
                if matches!(&output.segments[..], [only] if &**only == "Result")
                    && self.foreign_crate(output).is_some_and(library::is_candle) =>
            {
                "Result<Vec<_>>"
            }
            _ => "std::result::Result<Vec<_>, _>",
        }
    }
}

/// Whether a `?` in the expression passes an error, as it is, out of the function or closure that it is in.
fn propagates(expr: &Expr) -> bool {
    let is_converted = |inner: &Expr| match &inner.kind {
        ExprKind::Method(call) => {
            library::method(library::Receiver::Maybe, &call.name)
                == Some(library::Effect::MapsError)
        }
        _ => false,
    };
    match &expr.kind {
        ExprKind::Try(inner) if !is_converted(inner) => true,
        ExprKind::Closure(_) => false,
        _ => operands(expr).into_iter().any(propagates),
    }
}
