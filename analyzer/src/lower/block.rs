//! Blocks, statements and control flow.

use syn::Stmt;

use super::{Lower, attributes, name};
use crate::ir::{Arm, Expr, ExprKind, Label, Let, Loop, Module, Pattern, Span};

/// `()`
pub(super) fn unit(span: Span) -> Expr {
    ExprKind::Plain(Vec::new()).at(span)
}

/// `let pattern = value else { otherwise };`
pub(super) fn binding(span: Span, pattern: Pattern, value: Expr, otherwise: Option<Expr>) -> Expr {
    ExprKind::Let(Box::new(Let {
        pattern,
        value,
        otherwise,
    }))
    .at(span)
}

impl Lower<'_> {
    pub(super) fn block(&mut self, block: &syn::Block) -> Expr {
        let span = self.at(block.brace_token.span.join());
        let outer = std::mem::take(&mut self.body.is_conditional);
        let kind = self.scoped(|lower| lower.statements(&block.stmts, span));
        self.body.is_conditional = outer;
        kind.at(span)
    }

    pub(super) fn statements(&mut self, written: &[Stmt], span: Span) -> ExprKind {
        let mut statements = Vec::new();
        // Under `#[cfg]`, each of several trailing expressions may be the block's value.
        let mut values: Vec<(Expr, bool)> = Vec::new();
        let optional = |(expr, conditional): (Expr, bool)| match (expr.span, conditional) {
            (own, true) => ExprKind::Either(vec![expr, unit(span)]).at(own),
            (_, false) => expr,
        };
        for statement in written {
            let (expr, is_value, conditional) = match statement {
                Stmt::Item(item) => {
                    self.nested(|lower, items| lower.items(std::slice::from_ref(item), items));
                    continue;
                }
                Stmt::Macro(call) if self.declares_statics(&call.mac) => {
                    self.nested(|lower, items| lower.item_macro(&call.mac, items));
                    continue;
                }
                Stmt::Local(local) => (self.let_statement(local), false, false),
                Stmt::Expr(expr, semicolon) => (
                    self.expr(expr),
                    semicolon.is_none(),
                    attributes::is_conditional(attributes::of_statement(expr)),
                ),
                Stmt::Macro(call) => (
                    self.macro_call(&call.mac),
                    call.semi_token.is_none(),
                    attributes::is_conditional(&call.attrs),
                ),
            };
            if !(is_value && conditional && values.iter().all(|(_, conditional)| *conditional)) {
                statements.extend(values.drain(..).map(optional));
            }
            if is_value {
                values.push((expr, conditional));
            } else {
                statements.push(optional((expr, conditional)));
            }
            if self.body.routes.carries_after(statement) {
                statements.push(ExprKind::Carry.at(span));
            }
        }
        let value = match values.len() {
            0 | 1 => values.pop().map(optional),
            _ => {
                let choices = values.into_iter().map(|(expr, _)| expr).chain([unit(span)]);
                Some(ExprKind::Either(choices.collect()).at(span))
            }
        };
        ExprKind::Block(statements, value.map(Box::new))
    }

    /// Adds to the items that the function's body declares.
    fn nested(&mut self, lower: impl FnOnce(&mut Self, &mut Module)) {
        let mut items = self.body.items.take().unwrap_or_default();
        lower(self, &mut items);
        self.body.items = Some(items);
    }

    fn let_statement(&mut self, local: &syn::Local) -> Expr {
        let span = self.at(local.let_token.span);
        let conditional = self.body.is_conditional || attributes::is_conditional(&local.attrs);
        let Some(init) = &local.init else {
            self.pattern(&local.pat, conditional);
            return unit(span);
        };
        let mut value = self.expr(&init.expr);
        let otherwise = init.diverge.as_ref().map(|(_, block)| self.expr(block));
        let pattern = self.pattern(&local.pat, conditional);
        if let (syn::Pat::Type(typed), ExprKind::Method(call)) = (&local.pat, &mut value.kind)
            && &*call.name == "collect"
        {
            call.turbofish
                .get_or_insert_with(|| super::types::ty(&typed.ty));
        }
        binding(span.to(value.span), pattern, value, otherwise)
    }

    pub(super) fn branch(&mut self, branch: &syn::ExprIf) -> Expr {
        let start = self.at(branch.if_token.span);
        let (condition, taken) =
            self.scoped(|lower| (lower.expr(&branch.cond), lower.block(&branch.then_branch)));
        let otherwise = match &branch.else_branch {
            Some((_, otherwise)) => self.expr(otherwise),
            None => unit(taken.span),
        };
        let span = start.to(otherwise.span);
        ExprKind::If(Box::new([condition, taken, otherwise])).at(span)
    }

    pub(super) fn choice(&mut self, choice: &syn::ExprMatch) -> Expr {
        let span = self
            .at(choice.match_token.span)
            .to(self.at(choice.brace_token.span.close()));
        let subject = Box::new(self.expr(&choice.expr));
        let arms = choice.arms.iter().map(|arm| {
            self.scoped(|lower| Arm {
                pattern: lower.pattern(&arm.pat, false),
                guard: match &arm.pat {
                    syn::Pat::Guard(guarded) => Some(lower.expr(&guarded.guard)),
                    _ => None,
                },
                body: lower.expr(&arm.body),
            })
        });
        ExprKind::Match(subject, arms.collect()).at(span)
    }

    /// Lowers something that `break` can leave.
    pub(super) fn labelled<T>(
        &mut self,
        written: Option<&syn::Label>,
        is_loop: bool,
        lower: impl FnOnce(&mut Self, Label) -> T,
    ) -> T {
        let label = self.body.next_label;
        self.body.next_label += 1;
        self.body
            .labels
            .push((written.map(|label| name(&label.name.ident)), label, is_loop));
        let lowered = self.scoped(|this| lower(this, label));
        self.body.labels.pop();
        lowered
    }

    /// What a `break` or a `continue` refers to.
    pub(super) fn target(&self, written: Option<&syn::Lifetime>) -> Label {
        let wanted = written.map(|label| name(&label.ident));
        let found = self
            .body
            .labels
            .iter()
            .rfind(|(name, _, is_loop)| match wanted {
                Some(_) => *name == wanted,
                None => *is_loop,
            });
        found.map_or(Label::MAX, |(_, label, _)| *label)
    }

    /// Any of the three loops. `written` is the whole of it.
    pub(super) fn repeat(
        &mut self,
        keyword: proc_macro2::Span,
        label: &Option<syn::Label>,
        written: &syn::Expr,
        body: &syn::Block,
    ) -> Expr {
        let start = self.at(keyword);
        let each = match written {
            syn::Expr::ForLoop(each) => Some((&each.pat, self.expr(&each.expr))),
            _ => None,
        };
        let first = self.temporary();
        self.labelled(label.as_ref(), true, |lower, label| {
            let each = each.map(|(pattern, items)| (lower.pattern(pattern, false), items));
            let condition = match written {
                syn::Expr::While(repeat) => Some(lower.expr(&repeat.cond)),
                _ => None,
            };
            let mut body = lower.block(body);
            let span = start.to(body.span);
            if let Some(condition) = condition {
                let leave = ExprKind::Break(label, Box::new(unit(span))).at(span);
                body = ExprKind::If(Box::new([condition, body, leave])).at(span);
            }
            let locals = first..lower.body.locals;
            let repeat = Loop {
                label,
                each,
                body,
                locals,
            };
            ExprKind::Loop(Box::new(repeat)).at(span)
        })
    }
}
