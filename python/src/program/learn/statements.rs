//! The statements of `__init__`, and what they store.

use ruff_python_ast::{Expr, Stmt};

use super::learner::{Learner, Scope, entry, item, list};
use crate::program::items::{Code, Member};
use crate::program::members::{COMPUTED, extend};
use crate::syntax::{assignment, blocks_of, elements_of, text_of};

impl Learner<'_> {
    pub(super) fn block(&mut self, scope: &mut Scope, body: &'static [Stmt]) {
        body.iter().for_each(|stmt| self.statement(scope, stmt));
    }

    fn statement(&mut self, scope: &mut Scope, stmt: &'static Stmt) {
        match stmt {
            _ if let Some((targets, value)) = assignment(stmt) => {
                targets
                    .iter()
                    .for_each(|target| self.assign(scope, target, value));
            }
            Stmt::AugAssign(it) => self.assign(scope, &it.target, &it.value),
            Stmt::Expr(it) => drop(self.of(scope, &it.value)),
            Stmt::Return(it) => {
                let members = self.of_all(scope, it.value.as_deref());
                extend(&mut scope.returned, members);
            }
            Stmt::FunctionDef(def) if let Some(around) = scope.function => {
                let code = Code::of_def(def, around);
                scope
                    .locals
                    .insert(def.name.as_str(), vec![Member::Closure(code)]);
            }
            Stmt::If(it) => {
                let flag = scope.flag(&it.test);
                self.in_arm(flag == Some(false), |this| this.block(scope, &it.body));
                for arm in &it.elif_else_clauses {
                    self.in_arm(flag == Some(true), |this| this.block(scope, &arm.body));
                }
            }
            Stmt::For(it) => self.in_loop(|this| {
                this.iterate(scope, &it.target, &it.iter);
                this.block(scope, &it.body);
                this.block(scope, &it.orelse);
            }),
            Stmt::While(it) => self.in_loop(|this| this.block(scope, &it.body)),
            Stmt::Try(it) => {
                let handlers = it.handlers.iter().filter_map(|it| it.as_except_handler());
                let blocks = blocks_of(stmt)
                    .into_iter()
                    .chain(handlers.map(|it| &it.body[..]));
                blocks.for_each(|block| self.block(scope, block));
            }
            _ => blocks_of(stmt)
                .into_iter()
                .for_each(|block| self.block(scope, block)),
        }
    }

    /// Of several variables the last gets the element, as with `enumerate` and `items`.
    pub(super) fn iterate(
        &mut self,
        scope: &mut Scope,
        target: &'static Expr,
        iterable: &'static Expr,
    ) {
        let mut members = item(self.of(scope, iterable), None);
        let targets = elements_of(target).unwrap_or(std::slice::from_ref(target));
        if targets.len() > 1 {
            members = item(members, None);
        }
        for target in targets.iter().rev() {
            self.store(scope, target, std::mem::take(&mut members));
        }
    }

    pub(super) fn assign(
        &mut self,
        scope: &mut Scope,
        target: &'static Expr,
        value: &'static Expr,
    ) {
        match elements_of(target).zip(elements_of(value)) {
            Some((targets, values)) if targets.len() == values.len() => {
                targets
                    .iter()
                    .zip(values)
                    .for_each(|(target, value)| self.assign(scope, target, value));
            }
            _ => {
                let members = self.of(scope, value);
                self.store(scope, target, members);
            }
        }
    }

    pub(super) fn store(&mut self, scope: &mut Scope, target: &'static Expr, members: Vec<Member>) {
        match target {
            _ if scope.is_own(target) => self.set(COMPUTED, members),
            Expr::Name(name) => {
                scope.flags.remove(name.id.as_str());
                extend(scope.locals.entry(name.id.as_str()).or_default(), members);
            }
            Expr::Attribute(it) => {
                self.store_in(scope, &it.value, Some(it.attr.as_str()), members, target)
            }
            Expr::Subscript(it) => {
                self.store(scope, &it.value, list(entry(text_of(&it.slice), members)))
            }
            // Which element is which is not followed, so only a module is taken to come first.
            _ if let Some([first, others @ ..]) = elements_of(target) => {
                let mut members = item(members, None);
                self.store(scope, first, members.clone());
                members.retain(|member| !member.is_module());
                others
                    .iter()
                    .for_each(|target| self.store(scope, target, members.clone()));
            }
            _ => {}
        }
    }

    /// Sets an attribute of `holder`, whose name may not be known.
    pub(super) fn store_in(
        &mut self,
        scope: &mut Scope,
        holder: &'static Expr,
        name: Option<&'static str>,
        members: Vec<Member>,
        at: &'static Expr,
    ) {
        let is_code = matches!(name, Some("forward" | "__call__"));
        match name {
            _ if is_code => self.note_change(scope, at),
            Some(name) if scope.is_own(holder) => self.set(name, members),
            _ if members.iter().all(|it| *it == Member::Setting) => {}
            _ if scope.is_own(holder)
                || matches!(self.of(scope, holder)[..], [Member::List(_)]) =>
            {
                self.store(scope, holder, list(entry(name, members)));
            }
            _ if members.iter().any(Member::is_module) => self.note_change(scope, at),
            _ => {}
        }
    }
}
