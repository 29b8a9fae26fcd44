//! Statements: assignments, branches and loops.

use std::rc::Rc;

use ruff_python_ast::{ElifElseClause, Expr, Stmt};
use shardable_analyzer::front_end::{Merge, Purpose};

use super::collections::length;
use super::frame::Frame;
use super::state::Run;
use crate::program::Code;
use crate::syntax::{assignment, elements_of};
use crate::value::{Closure, Operand, Value, Variables, merge, merge_paths};

impl Run<'_> {
    pub(super) fn block(&mut self, frame: &mut Frame, body: &'static [Stmt]) {
        for stmt in body {
            if frame.variables.is_none() || self.fuel == 0 {
                return;
            }
            self.statement(frame, stmt);
        }
    }

    fn statement(&mut self, frame: &mut Frame, stmt: &'static Stmt) {
        match stmt {
            _ if let Some((targets, expr)) = assignment(stmt) => {
                let value = self.eval(frame, expr);
                targets.iter().for_each(|target| {
                    self.assign(
                        frame,
                        target,
                        Operand {
                            expr: Some(expr),
                            value: value.clone(),
                        },
                    )
                });
            }
            Stmt::AugAssign(it) => {
                let value = self.binary(
                    frame,
                    [&it.target, &it.value],
                    (it.op.as_str(), Purpose::Write),
                    it.range,
                );
                self.assign(frame, &it.target, Operand::loose(value));
            }
            Stmt::Expr(it) => drop(self.eval(frame, &it.value)),
            Stmt::Return(it) => {
                let value = it
                    .value
                    .as_ref()
                    .map_or(Value::None, |value| self.eval(frame, value));
                frame.returned = Some(match frame.returned.take() {
                    Some(earlier) => {
                        merge(&mut self.trace, &mut Merge::default(), &earlier, &value)
                    }
                    None => value,
                });
                frame.variables = None;
            }
            Stmt::Raise(_) => frame.variables = None,
            Stmt::Break(_) => {
                frame.broken =
                    merge_paths(&mut self.trace, frame.broken.take(), frame.variables.take())
            }
            Stmt::Continue(_) => {
                frame.continued = merge_paths(
                    &mut self.trace,
                    frame.continued.take(),
                    frame.variables.take(),
                )
            }
            Stmt::If(it) => self.conditional(frame, &it.test, &it.body, &it.elif_else_clauses),
            Stmt::For(it) => {
                let iterable = self.eval(frame, &it.iter);
                self.repeat(frame, &iterable, &mut |run, frame, element| {
                    run.assign(frame, &it.target, Operand::loose(element));
                    run.block(frame, &it.body);
                });
                self.block(frame, &it.orelse);
            }
            Stmt::While(it) => self.repeat(frame, &Value::Range, &mut |run, frame, _| {
                run.eval(frame, &it.test);
                run.block(frame, &it.body);
            }),
            Stmt::With(it) => {
                for target in it
                    .items
                    .iter()
                    .filter_map(|item| item.optional_vars.as_deref())
                {
                    self.assign(frame, target, Operand::loose(Value::Plain));
                }
                self.block(frame, &it.body);
            }
            Stmt::Try(it) => {
                let handlers = it
                    .handlers
                    .iter()
                    .filter_map(|it| it.as_except_handler())
                    .map(|it| &it.body[..]);
                self.any_block(frame, std::iter::once(&it.body[..]).chain(handlers));
                self.block(frame, &it.orelse);
                self.block(frame, &it.finalbody);
            }
            Stmt::Match(it) => self.any_block(frame, it.cases.iter().map(|case| &case.body[..])),
            Stmt::Global(it) => frame
                .global
                .extend(it.names.iter().map(|name| name.as_str())),
            Stmt::Nonlocal(it) => frame
                .nonlocal
                .extend(it.names.iter().map(|name| name.as_str())),
            Stmt::Assert(it) => drop(self.eval(frame, &it.test)),
            Stmt::FunctionDef(def) => {
                let variables = frame.variables.clone().unwrap_or_default();
                let closure = Closure {
                    code: Code::of_def(def, frame.function),
                    variables,
                };
                frame.set(def.name.as_str(), Value::Closure(Rc::new(closure)));
            }
            _ => {}
        }
    }

    fn any_block(&mut self, frame: &mut Frame, blocks: impl Iterator<Item = &'static [Stmt]>) {
        let (before, mut after) = (frame.variables.take(), None);
        for block in blocks {
            frame.variables = before.clone();
            self.block(frame, block);
            after = merge_paths(&mut self.trace, after, frame.variables.take());
        }
        frame.variables = after;
    }

    fn conditional(
        &mut self,
        frame: &mut Frame,
        test: &'static Expr,
        body: &'static [Stmt],
        others: &'static [ElifElseClause],
    ) {
        let arms = std::iter::once((Some(test), body))
            .chain(others.iter().map(|arm| (arm.test.as_ref(), &arm.body[..])));
        let may_vary = arms
            .clone()
            .any(|(test, _)| test.is_some_and(|test| frame.may_vary(test)));
        let before = frame
            .variables
            .clone()
            .filter(|_| may_vary)
            .unwrap_or_default();
        let mut after = None;
        for (test, body) in arms {
            let (taken, left) = test.map_or_else(|| (None, None), |test| self.fork(frame, test));
            if test.is_some() {
                frame.variables = taken;
            }
            let is_open = frame.variables.is_some() && (left.is_some() || after.is_some());
            self.block(frame, body);
            if may_vary && is_open && !body.last().is_some_and(Stmt::is_raise_stmt) {
                let is_moved = |(at, (_, now)): (usize, &(_, Value))| {
                    self.differ(before.get(at).map_or(&Value::None, |it| &it.1), now)
                };
                let is_choice = frame
                    .variables
                    .as_ref()
                    .is_none_or(|it| it.iter().enumerate().any(is_moved));
                self.choices += usize::from(is_choice);
            }
            after = merge_paths(
                &mut self.trace,
                after,
                std::mem::replace(&mut frame.variables, left),
            );
            if frame.variables.is_none() {
                break;
            }
        }
        frame.variables = merge_paths(&mut self.trace, after, frame.variables.take());
    }

    /// Whether `now` has a tensor or a module that may be elsewhere than those of `before`.
    pub(super) fn differ(&self, before: &Value, now: &Value) -> bool {
        let is_known = |source| {
            before
                .all_sources()
                .iter()
                .any(|it| self.trace.agree(*it, source))
        };
        !before.is_same(now) && (now.holds_module() || !now.all_sources().into_iter().all(is_known))
    }

    /// The variables where a test holds, and those where it does not.
    pub(super) fn fork(&mut self, frame: &mut Frame, test: &'static Expr) -> (Path, Path) {
        match self.truth(frame, test) {
            Some(true) => (frame.variables.take(), None),
            Some(false) => (None, frame.variables.take()),
            None => {
                let before = frame.variables.clone();
                frame.assume(test, true);
                let taken = std::mem::replace(&mut frame.variables, before);
                frame.assume(test, false);
                (taken, frame.variables.take())
            }
        }
    }

    /// Runs a loop's body for each element, or twice if their number is not known. Each turn has modules of its own, so
    /// the second meets what the first left.
    pub(super) fn repeat(
        &mut self,
        frame: &mut Frame,
        iterable: &Value,
        body: &mut dyn FnMut(&mut Self, &mut Frame, Value),
    ) {
        let outer = (frame.broken.take(), frame.continued.take());
        let (count, mut after) = (length(iterable), None);
        for turn in 0..count.unwrap_or(2) {
            if frame.variables.is_none() {
                break;
            }
            if count.is_none() && turn > 0 && self.built.is_none() {
                after = frame.variables.clone();
            }
            let element = self.nth(frame, iterable, turn);
            body(self, frame, element);
            frame.variables = merge_paths(
                &mut self.trace,
                frame.variables.take(),
                frame.continued.take(),
            );
        }
        let after = merge_paths(&mut self.trace, after, frame.variables.take());
        frame.variables = merge_paths(&mut self.trace, after, frame.broken.take());
        (frame.broken, frame.continued) = outer;
    }

    pub(super) fn assign(&mut self, frame: &mut Frame, target: &'static Expr, given: Operand) {
        match target {
            Expr::Name(name) => {
                if frame.global.contains(&name.id.as_str()) {
                    let place = frame.function.module.location(name);
                    self.note_kept_outside(frame, place, &given.value);
                }
                frame
                    .borrowed
                    .retain(|(known, _)| *known != name.id.as_str());
                frame.changes.extend(
                    frame
                        .nonlocal
                        .contains(&name.id.as_str())
                        .then(|| (target, given.value.clone())),
                );
                frame.set(name.id.as_str(), given.value.bounded(&mut self.trace));
            }
            Expr::Starred(it) => self.assign(frame, &it.value, given),
            Expr::Subscript(it) => self.store_item(frame, it, given),
            Expr::Attribute(it) => match self.eval(frame, &it.value) {
                Value::Node(node) => {
                    drop(self.stored.insert((node, it.attr.as_str()), given.value))
                }
                whole @ (Value::Record(_) | Value::Mixed(_) | Value::Tensor(..))
                    if it.attr.as_str() != "data" =>
                {
                    self.store_field(frame, &it.value, whole, it.attr.as_str(), given.value);
                }
                Value::Symbol(_) => {
                    self.note_kept_outside(frame, frame.function.module.location(it), &given.value)
                }
                _ => {}
            },
            _ => {
                let targets = elements_of(target).unwrap_or_default();
                let star = targets
                    .iter()
                    .position(Expr::is_starred_expr)
                    .unwrap_or(targets.len());
                for (at, target) in targets.iter().enumerate() {
                    let value = match at.cmp(&star) {
                        std::cmp::Ordering::Less => {
                            self.item(frame, &given.value, &Value::Integer(at as i64), target)
                        }
                        std::cmp::Ordering::Equal => self.slice(&given.value, None),
                        _ => self.item(
                            frame,
                            &given.value,
                            &Value::Integer(at as i64 - targets.len() as i64),
                            target,
                        ),
                    };
                    self.assign(frame, target, Operand::loose(value));
                }
            }
        }
    }
}

type Path = Option<Variables>;
