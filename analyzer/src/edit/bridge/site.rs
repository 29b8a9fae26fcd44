//! The code around a join: where a `let` can go, and which expressions can be repeated or reordered.

use std::ops::Range;

use crate::edit::changes::range;
use crate::edit::code::Code;
use crate::edit::layout::Layout;
use crate::ids::FnId;
use crate::ir::{self, Expr, ExprKind};
use crate::library;
use crate::program::{Def, Program};

/// A joining expression, and those around it.
pub(super) struct Site<'a, 'p> {
    pub program: &'a Program<'p>,
    pub layout: &'a Layout<'a>,
    pub function: FnId,
    pub join: &'p Expr,
    /// Whether it is also built without `shardable`.
    pub may_lack_runtime: bool,
    /// From the function's body inwards.
    around: Vec<&'p Expr>,
}

impl<'a, 'p> Site<'a, 'p> {
    pub fn find(code: &'a Code<'_, 'p>, function: FnId, span: &Range<usize>) -> Option<Self> {
        fn descend<'p>(expr: &'p Expr, span: &Range<usize>, path: &mut Vec<&'p Expr>) -> bool {
            path.push(expr);
            let is_operation = matches!(
                expr.kind,
                ExprKind::Arithmetic(..) | ExprKind::Call(..) | ExprKind::Method(_)
            );
            let mut around = operands_near(expr, span.start).into_iter().filter(|inner| {
                range(inner.span).start <= span.start && span.end <= range(inner.span).end
            });
            let found = range(expr.span) == *span && is_operation
                || around.any(|inner| descend(inner, span, path));
            if !found {
                path.pop();
            }
            found
        }
        let (info, mut around) = (&code.program.functions[function], Vec::new());
        descend(info.def.body.as_ref()?, span, &mut around);
        Some(Self {
            program: code.program,
            layout: code.layout(info.file),
            may_lack_runtime: (code.optional[info.file].as_ref())
                .is_some_and(|it| !it.is_with_candle),
            function,
            join: around.pop()?,
            around,
        })
    }

    pub fn text(&self, expr: &Expr) -> &'a str {
        &self.layout.text[range(expr.span)]
    }

    pub fn is_parenthesised(&self, expr: &Expr) -> bool {
        let tokens = self.layout.within(range(expr.span));
        self.layout.token(tokens.start) == "("
            && self.layout.partner(tokens.start) + 1 == tokens.end
    }

    pub fn body(&self) -> &'p Expr {
        self.around.first().unwrap_or(&self.join)
    }

    /// Whether the function has a variable, or calls a function, of this name.
    pub fn uses_name(&self, name: &str) -> bool {
        let start = self.program.functions[self.function].def.name_span.start as usize;
        let end = self.body().span.end as usize;
        self.layout.within(start..end).any(|index| {
            self.layout.token(index) == name
                && (self.layout.before(index, 1) != "." || self.layout.before(index, 2) == ".")
        })
    }

    /// Each enclosing expression with its operand that leads to the join, innermost first.
    pub fn outwards(&self) -> impl Iterator<Item = (&'p Expr, &'p Expr)> {
        let outer = self.around.iter().rev().copied();
        outer.clone().zip([self.join].into_iter().chain(outer))
    }

    /// The start of the join's statement, if a `let` before it would run just when the join does.
    pub fn statement(&self) -> Option<usize> {
        for (outer, inner) in self.outwards() {
            match outer.kind {
                ExprKind::Block(..) => {
                    let start = inner.span.start as usize;
                    return matches!(
                        self.layout.before(self.layout.at(start), 1),
                        ";" | "{" | "}"
                    )
                    .then_some(start);
                }
                ExprKind::Try(_)
                | ExprKind::Method(_)
                | ExprKind::Call(..)
                | ExprKind::Borrow(_)
                | ExprKind::Let(_)
                | ExprKind::Assign(_)
                | ExprKind::Arithmetic(..)
                | ExprKind::Tuple(_)
                | ExprKind::List(_)
                | ExprKind::Return(_) => {}
                _ => return None,
            }
            // Rust evaluates the left of an assignment last.
            let is_left = matches!(outer.kind, ExprKind::Assign(_));
            let mut earlier = operands(outer)
                .into_iter()
                .take_while(|it| !std::ptr::eq(*it, inner));
            if !earlier.all(|it| is_left && is_passive(it) || self.can_wait(it)) {
                return None;
            }
        }
        None
    }

    /// Whether an expression gives the same value if it runs after the join's operands. One that copies a number out of
    /// `self` does not, if those may change `self`. Rust lets them change nothing that is borrowed.
    pub fn can_wait(&self, earlier: &Expr) -> bool {
        let has = |expr: &Expr, local| expr.has_local(|used| used == local);
        let has_shared_self =
            self.program.functions[self.function].def.receiver == ir::Receiver::Shared;
        let may_change = |local| {
            self.join.any(&mut |later| match &later.kind {
                ExprKind::BorrowMut(place) => has(place, local),
                ExprKind::Assign(pair) | ExprKind::Update(_, pair) => has(&pair[0], local),
                ExprKind::Method(call) if call.may_change => has(&call.receiver, local),
                // It may be a mutable reference, which matters if something is read through it.
                ExprKind::Local(used) => {
                    *used == local && !matches!(earlier.kind, ExprKind::Local(_))
                }
                _ => false,
            })
        };
        let is_changed = |local| (local > 0 || !has_shared_self) && may_change(local);
        is_passive(earlier)
            && (matches!(earlier.kind, ExprKind::Borrow(_)) || !earlier.has_local(is_changed))
    }

    /// Whether `value` is a closure's parameter whose type is inferred only from a later call. Rust cannot call a
    /// method on such a value.
    pub fn lacks_type(&self, value: &Expr) -> bool {
        let is_it = |parameter: &ir::Pattern| {
            matches!((parameter, &value.kind),
                (ir::Pattern::Bind { local, .. }, ExprKind::Local(used)) if local == used)
        };
        self.outwards().any(|(outer, inner)| match &inner.kind {
            // A closure that is passed as an argument gets its types from the callee's signature.
            ExprKind::Closure(closure) => {
                !matches!(outer.kind, ExprKind::Method(_) | ExprKind::Call(..))
                    && closure.parameters.iter().any(is_it)
            }
            _ => false,
        })
    }

    /// Whether a block can stand in for the join with no parentheses.
    pub fn is_body(&self) -> bool {
        self.outwards()
            .next()
            .is_some_and(|(outer, inner)| match &outer.kind {
                ExprKind::Match(subject, _) => !std::ptr::eq(&**subject, inner),
                other => matches!(other, ExprKind::Closure(_) | ExprKind::Let(_)),
            })
    }

    /// The crate that a path of the function leads to, if that is another one.
    pub fn foreign_crate(&self, path: &'p ir::Path) -> Option<&'p str> {
        match self
            .program
            .resolve(self.program.functions[self.function].scope, &path.segments)[..]
        {
            [Def::Foreign { krate, .. }] => Some(krate),
            _ => None,
        }
    }
}

/// Whether evaluating the expression has no effect.
pub(super) fn is_passive(expr: &Expr) -> bool {
    let is_inert = match &expr.kind {
        ExprKind::Method(call) => {
            matches!(&*call.name, "len" | "as_ref" | "as_slice" | "device")
                || library::method(library::Receiver::Tensor, &call.name)
                    == Some(library::Effect::Describes)
        }
        other => matches!(
            other,
            ExprKind::Integer(_)
                | ExprKind::Plain(_)
                | ExprKind::Compare(..)
                | ExprKind::Not(_)
                | ExprKind::Local(_)
                | ExprKind::Path(_)
                | ExprKind::Field(..)
                | ExprKind::Index(_)
                | ExprKind::Borrow(_)
                | ExprKind::Deref(_)
                | ExprKind::Tuple(_)
                | ExprKind::Range { .. }
        ),
    };
    is_inert && operands(expr).into_iter().all(is_passive)
}

/// Whether the expression can be written a second time, for the same value and at no cost.
pub(super) fn is_repeatable(expr: &Expr) -> bool {
    match &expr.kind {
        ExprKind::Method(call)
            if matches!(&*call.name, "weight" | "embeddings") && call.arguments.is_empty() =>
        {
            is_repeatable(&call.receiver)
        }
        _ => is_passive(expr),
    }
}

/// The expressions directly inside one, in the order of the source. Those inside a macro cannot be edited.
pub(super) fn operands(expr: &Expr) -> Vec<&Expr> {
    match expr.kind {
        ExprKind::Unknown(..) => Vec::new(),
        _ => expr.parts(),
    }
}

/// The operands of `expr` that may contain the byte `place`. A block or a `match` may have thousands of operands, each
/// with a join, so they are found by binary search.
fn operands_near(expr: &Expr, place: usize) -> Vec<&Expr> {
    let is_before = |part: &Expr| (part.span.end as usize) <= place;
    let has_begun = |part: &&Expr| (part.span.start as usize) <= place;
    match &expr.kind {
        ExprKind::Block(statements, value) => {
            let rest = &statements[statements.partition_point(is_before)..];
            rest.iter()
                .take_while(has_begun)
                .chain(value.as_deref())
                .collect()
        }
        ExprKind::Match(subject, arms) => {
            let rest = &arms[arms.partition_point(|arm| is_before(&arm.body))..];
            let parts = rest
                .iter()
                .flat_map(|arm| arm.guard.iter().chain([&arm.body]));
            [&**subject]
                .into_iter()
                .chain(parts.take_while(has_begun))
                .collect()
        }
        _ => operands(expr),
    }
}
