//! Finds the variables whose types Rust has yet to infer, as after `let mut sum = None`.

use crate::ir::{Expr, ExprKind, Local, Pattern};

/// Whether `value` comes out of a variable that starts empty, and that `body` fills only later.
pub(super) fn is_untyped(body: &Expr, value: &Expr) -> bool {
    let mut untyped = Untyped(Vec::new());
    body.any(&mut |expr| {
        let is_past = expr.span.end <= value.span.start;
        match &expr.kind {
            ExprKind::Let(it) => untyped.bind(&it.pattern, &it.value),
            ExprKind::Test(it) => untyped.bind(&it.0, &it.1),
            ExprKind::Match(subject, arms) => arms
                .iter()
                .for_each(|arm| untyped.bind(&arm.pattern, subject)),
            ExprKind::Loop(it) if let Some((pattern, items)) = &it.each => {
                untyped.bind(pattern, items)
            }
            ExprKind::Assign(pair) if is_past => untyped.fill(&pair[0]),
            ExprKind::BorrowMut(inner) if is_past => untyped.fill(inner),
            ExprKind::Method(call)
                if is_past && matches!(&*call.name, "push" | "extend" | "insert") =>
            {
                untyped.fill(&call.receiver)
            }
            _ => {}
        }
        std::ptr::eq(expr, value)
    });
    untyped.gives(value)
}

struct Untyped(Vec<Local>);

impl Untyped {
    fn gives(&self, expr: &Expr) -> bool {
        match &expr.kind {
            ExprKind::Local(local) => self.0.contains(local),
            ExprKind::Path(path) => {
                matches!(path.last(), "None" | "with_capacity")
                    || path.last() == "new" && path.segments[0].starts_with("Vec")
            }
            other => (expr.parts().first()).map_or(matches!(other, ExprKind::List(_)), |first| {
                self.gives(first)
            }),
        }
    }

    fn bind(&mut self, pattern: &Pattern, value: &Expr) {
        match (pattern, &value.kind) {
            (Pattern::Tuple(parts), ExprKind::Tuple(values)) => parts
                .iter()
                .zip(values)
                .for_each(|(part, value)| self.bind(part, value)),
            (Pattern::Tuple(parts), _) => parts.iter().for_each(|part| self.bind(part, value)),
            (Pattern::Struct(_, parts, _), _) => {
                parts.iter().for_each(|(_, part)| self.bind(part, value))
            }
            (Pattern::Bind { local, .. }, _) if self.gives(value) => self.0.push(*local),
            _ => {}
        }
    }

    fn fill(&mut self, place: &Expr) {
        self.0
            .retain(|local| !matches!(place.kind, ExprKind::Local(filled) if filled == *local));
    }
}
