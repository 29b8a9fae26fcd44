//! Loops that replace every element of a list, as `for h in &mut all { *h = h.to_device(device)? }` does.
//!
//! An assignment to one element only adds to what the list may hold. After such a loop, the old elements are gone.

use super::{Flow, Val};
use crate::domain::Collection;
use crate::ir::{Expr, ExprKind, Local, Pattern};
use crate::library;

/// A loop that replaces every element of `list`, by the `assignment` that ends each turn.
pub(super) struct Sweep<'p> {
    list: &'p Expr,
    assignment: &'p Expr,
}

impl<'p> Sweep<'p> {
    /// Recognises a sweep in a loop or a closure that binds each of `items` to `pattern`.
    pub fn of(items: &'p Expr, pattern: &'p Pattern, body: &'p Expr) -> Option<Self> {
        let assignment = last_statement(body)?;
        let ExprKind::Assign(sides) = &assignment.kind else {
            return None;
        };
        let list = match (&items.kind, &sides[0].kind) {
            (
                ExprKind::Range {
                    bounds,
                    from_zero: true,
                },
                ExprKind::Index(indexed),
            ) => {
                let list = called(bounds.last()?, "len")?;
                (local(list).is_some()
                    && local(list) == local(&indexed[0])
                    && local(&indexed[1]) == Some(bound(pattern)?))
                .then_some(list)?
            }
            (_, ExprKind::Deref(target)) => {
                let (items, pattern) = match (called(items, "enumerate"), pattern) {
                    (Some(items), Pattern::Tuple(pair)) => (items, pair.last()?),
                    _ => (items, pattern),
                };
                let list = if let ExprKind::BorrowMut(list) = &items.kind {
                    list
                } else {
                    called(items, "iter_mut")?
                };
                (is_whole_place(list) && local(target) == Some(bound(pattern)?)).then_some(list)?
            }
            _ => return None,
        };
        let is_item = |expr: &Expr| local(expr).is_some() && local(expr) == bound(pattern);
        // An indexed list is not borrowed, so nothing else in the loop may reach it.
        let may_change = |expr: &Expr| match &expr.kind {
            ExprKind::Method(call) => {
                local(&call.receiver).is_some_and(|own| Some(own) == local(list))
                    || is_item(&call.receiver) && library::updates(&call.name)
            }
            ExprKind::BorrowMut(_) | ExprKind::Unknown(..) => true,
            ExprKind::Assign(sides) => {
                !std::ptr::eq(expr, assignment)
                    && (local(&sides[0]).is_none()
                        || local(&sides[0]) == local(list)
                        || is_item(&sides[0]))
            }
            ExprKind::Update(_, sides) => is_item(&sides[0]),
            other => matches!(
                other,
                ExprKind::Break(..) | ExprKind::Continue(_) | ExprKind::Return(_)
            ),
        };
        (!body.any(&mut |expr| may_change(expr))).then_some(Self { list, assignment })
    }
}

impl<'p> Flow<'_, 'p> {
    /// Runs a loop, and then lets the list hold only what the loop assigned.
    pub(super) fn sweep(
        &mut self,
        sweep: Option<Sweep<'p>>,
        run: impl FnOnce(&mut Self) -> Val,
    ) -> Val {
        let Some(Sweep { list, assignment }) = sweep else {
            return run(self);
        };
        let floor = self.sources.next();
        self.sweeps.push((assignment, Val::Never));
        let value = run(self);
        let (assigned, place) = (self.sweeps.pop(), self.place(list));
        if let (Some((_, assigned)), Val::Many(Collection::List, _)) = (assigned, self.load(&place))
        {
            let element = self.sources.generalise(&assigned.uncounted(), floor);
            self.overwrite(&place, Val::list(element), list.span);
        }
        value
    }
}

/// The last thing that a body does, other than giving `Ok(())`.
fn last_statement(body: &Expr) -> Option<&Expr> {
    let ExprKind::Block(statements, value) = &body.kind else {
        return Some(body);
    };
    let acts = |value: &&Expr| value.any(&mut |part| matches!(part.kind, ExprKind::Local(_)));
    value.as_deref().filter(acts).or(statements.last())
}

fn called<'e>(expr: &'e Expr, method: &str) -> Option<&'e Expr> {
    match &expr.kind {
        ExprKind::Method(call) if &*call.name == method => Some(&call.receiver),
        _ => None,
    }
}

fn local(expr: &Expr) -> Option<Local> {
    if let ExprKind::Local(local) = expr.kind {
        Some(local)
    } else {
        None
    }
}

fn bound(pattern: &Pattern) -> Option<Local> {
    match pattern {
        Pattern::Bind { local, .. } => Some(*local),
        Pattern::Typed(typed) => bound(&typed.0),
        _ => None,
    }
}

fn is_whole_place(expr: &Expr) -> bool {
    match &expr.kind {
        ExprKind::Field(base, _) | ExprKind::Deref(base) => is_whole_place(base),
        other => matches!(other, ExprKind::Local(_)),
    }
}
