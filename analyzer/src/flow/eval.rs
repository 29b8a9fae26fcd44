//! Expressions.

use super::control::Target;
use super::{Arg, Flow, MAX_DEPTH, MAX_STEPS, Val};
use crate::domain::{Access, Kind};
use crate::ir::{self, Expr, ExprKind, Span};
use crate::program::{Def, Ty};

impl<'p> Flow<'_, 'p> {
    /// Goes one level down, if this point can be reached and the limits allow more work.
    pub(super) fn deeper<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.steps += 1;
        if self.depth > MAX_DEPTH || self.steps.max(self.sources.next().index()) >= MAX_STEPS {
            self.give_up();
        }
        self.depth += 1;
        let done = self.live.then(|| work(self));
        self.depth -= 1;
        done
    }

    pub(super) fn eval(&mut self, expr: &'p Expr) -> Val {
        self.deeper(|flow| flow.evaluate(expr))
            .unwrap_or(Val::Never)
    }

    pub(super) fn operand(&mut self, expr: &'p Expr) -> Arg {
        Arg {
            value: self.catching_if(true, |flow| flow.eval(expr)),
            span: expr.span,
        }
    }

    pub(super) fn operands(&mut self, exprs: &'p [Expr]) -> Vec<Arg> {
        exprs.iter().map(|expr| self.operand(expr)).collect()
    }

    fn evaluate(&mut self, expr: &'p Expr) -> Val {
        let span = expr.span;
        match &expr.kind {
            ExprKind::Integer(number) => Val::Integer(*number),
            ExprKind::Plain(operands) => {
                self.operands(operands);
                Val::Plain
            }
            ExprKind::Prints(operands) => {
                let operands = self.operands(operands);
                self.give_to_impls("fmt", &operands, span)
            }
            ExprKind::Compare(_, sides) => {
                let sides = self.operands(&sides[..]);
                self.compare(&sides, span)
            }
            ExprKind::Not(inner) => {
                let operand = [self.operand(inner)];
                self.arithmetic("!", &operand, span)
            }
            ExprKind::Local(local) => {
                let slot = self.slot(*local);
                // Until it is assigned again, it is the same number at each read.
                if self.slots[slot] == Val::Plain {
                    self.slots[slot] = Val::Scalar(self.scalar());
                }
                self.slots[slot].clone()
            }
            ExprKind::Path(path) => self.path(path, span),
            ExprKind::Field(..) | ExprKind::Index(_) => {
                let place = self.place(expr);
                let value = self.read(&place);
                self.note_weights(&value, span)
            }
            ExprKind::Borrow(inner) | ExprKind::Deref(inner) => {
                let is_static = |path: &&ir::Path| !path.last().contains(char::is_lowercase);
                let path = Some(&inner.kind).and_then(|kind| {
                    if let ExprKind::Path(path) = kind {
                        Some(path)
                    } else {
                        None
                    }
                });
                let value = path
                    .filter(is_static)
                    .and_then(|path| self.foreign_static(path, span));
                let value = value.unwrap_or_else(|| self.eval(inner));
                let value = self.load(&value);
                if matches!(expr.kind, ExprKind::Deref(_)) {
                    self.behind(value)
                } else {
                    value
                }
            }
            ExprKind::BorrowMut(inner) => {
                let place = self.place(inner);
                self.forget_numbers(&place, span);
                place
            }
            ExprKind::Try(inner) => {
                let value = self.passed_on(inner);
                self.may_fail();
                self.inside_of(&value)
            }
            ExprKind::Tuple(members) if members.is_empty() => Val::Plain,
            ExprKind::Tuple(members) => {
                let members = members.iter().map(|member| self.eval(member)).collect();
                self.bounded(Val::Tuple(members))
            }
            ExprKind::List(elements) => {
                Val::list(elements.iter().fold(Val::Never, |all, element| {
                    let element = self.eval(element);
                    self.both(&all, &element)
                }))
            }
            ExprKind::Range { bounds, from_zero } => {
                self.operands(bounds);
                Val::iter(
                    if *from_zero { Val::Counter } else { Val::Plain },
                    *from_zero,
                )
            }
            ExprKind::Struct { path, fields, rest } => {
                self.record(path, fields, rest.as_deref(), span)
            }
            ExprKind::Arithmetic(operator, operands) => {
                let operands = self.operands(&operands[..]);
                self.arithmetic(operator, &operands, span)
            }
            ExprKind::Update(operator, operands) => {
                let right = self.operand(&operands[1]);
                let target = self.place(&operands[0]);
                let left = Arg::new(self.load(&target), operands[0].span);
                let result = self.arithmetic(operator, &[left, right], span);
                let result = self.inside_of(&result);
                self.write(&target, result, span);
                Val::Plain
            }
            ExprKind::Assign(operands) => {
                let value = self.eval(&operands[1]);
                self.assign(&operands[0], value, span);
                Val::Plain
            }
            ExprKind::And(operands) | ExprKind::Or(operands) => {
                self.eval(&operands[0]);
                self.perhaps(Val::Plain, |flow| flow.eval(&operands[1]));
                Val::Plain
            }
            ExprKind::Call(function, arguments) => self.call_expr(function, arguments, span),
            ExprKind::Method(call) => self.method_expr(call, span),
            ExprKind::Closure(closure) => self.closure(closure),
            ExprKind::Block(statements, value) => {
                statements
                    .iter()
                    .for_each(|statement| drop(self.operand(statement)));
                value.as_ref().map_or(Val::Plain, |value| self.eval(value))
            }
            ExprKind::Labelled(label, body) => {
                self.catch(Target::Break(*label), |flow| flow.eval(body))
            }
            ExprKind::Let(statement) => {
                let value = self.subject(&statement.value, statement.pattern.borrows());
                if let Some(otherwise) = &statement.otherwise {
                    self.perhaps(Val::Plain, |flow| flow.eval(otherwise));
                }
                self.bind(&statement.pattern, &value);
                Val::Plain
            }
            ExprKind::Test(test) => {
                let value = self.subject(&test.1, test.0.borrows());
                self.bind(&test.0, &value);
                Val::Plain
            }
            ExprKind::If(parts) => self.branch(parts),
            ExprKind::Match(subject, arms) => self.select(subject, arms),
            ExprKind::Either(choices) => self.choose(choices.iter(), Self::eval),
            ExprKind::Loop(repeat) => self.run_loop(repeat, span),
            ExprKind::Break(label, value) => {
                let value = self.eval(value);
                self.jump(Target::Break(*label), value)
            }
            ExprKind::Continue(label) => self.jump(Target::Continue(*label), Val::Plain),
            ExprKind::Return(value) => {
                let value = self.passed_on(value);
                self.jump(Target::Return, value)
            }
            ExprKind::Fail(operands) => {
                self.operands(operands);
                self.may_fail();
                self.live = false;
                Val::Never
            }
            ExprKind::Carry => {
                if self.has_attribute() {
                    self.carry_writes();
                }
                Val::Plain
            }
            ExprKind::Familiar(call) => {
                let (path, known) = &**call;
                if self
                    .program
                    .is_known_macro(self.program.functions[self.frame.function].scope, path)
                {
                    return self.eval(known);
                }
                let operands = self.mentioned(known);
                self.unknown_macro(&format!("`{}!`", path.last()), &operands, span)
            }
            ExprKind::Unknown(name, mentioned) => {
                let operands = self.operands(mentioned);
                self.unknown_macro(name, &operands, span)
            }
        }
    }

    /// Records where a child's weights in a value were read.
    pub(super) fn note_weights(&mut self, value: &Val, span: Span) -> Val {
        if !matches!(value, Val::Tensor(_) | Val::Maybe(_) | Val::Tuple(_)) {
            return value.clone();
        }
        let location = self.own_location(span);
        value.map(false, &mut |leaf, _| match *leaf {
            Val::Tensor(source) if self.kind(source) == Kind::Weight => Val::Tensor(
                self.sources
                    .vary(source, |weight| weight.location = location),
            ),
            _ => leaf.clone(),
        })
    }

    fn assign(&mut self, target: &'p Expr, value: Val, span: Span) {
        match &target.kind {
            ExprKind::Local(local) => {
                let slot = self.slot(*local);
                // A variable keeps its type.
                self.slots[slot] = match self.slots[slot] {
                    Val::Tensor(_) if matches!(value, Val::Opaque(_)) => {
                        self.conform(&value, &Ty::Tensor, span)
                    }
                    _ => value,
                };
            }
            ExprKind::Tuple(targets) => self.assign_parts(targets, &value, span, Access::Field),
            ExprKind::List(targets) => {
                self.assign_parts(targets, &value, span, |_| Access::Element(None))
            }
            ExprKind::Call(_, targets) => self.assign_unknown(targets.iter(), &value, span),
            ExprKind::Struct { fields, .. } => {
                self.assign_unknown(fields.iter().map(|(_, field)| field), &value, span)
            }
            _ => {
                let place = self.place(target);
                let is_routed = self.program.functions[self.frame.function]
                    .def
                    .routed_stores
                    .contains(&span);
                if !(is_routed && self.store_in_child(&place, &value, span)) {
                    self.write(&place, value, span);
                }
            }
        }
    }

    fn assign_parts(
        &mut self,
        targets: &'p [Expr],
        value: &Val,
        span: Span,
        step: impl Fn(usize) -> Access,
    ) {
        if targets
            .iter()
            .any(|target| matches!(target.kind, ExprKind::Range { .. }))
        {
            return self.assign_unknown(targets.iter(), value, span);
        }
        for (at, target) in targets.iter().enumerate() {
            let part = self.project(value, step(at));
            self.assign(target, part, span);
        }
    }

    fn assign_unknown(&mut self, targets: impl Iterator<Item = &'p Expr>, value: &Val, span: Span) {
        for target in targets {
            let part = self.unknown_part(value, false);
            self.assign(target, part, span);
        }
    }

    fn record(
        &mut self,
        path: &'p ir::Path,
        fields: &'p [(ir::Name, Expr)],
        rest: Option<&'p Expr>,
        span: Span,
    ) -> Val {
        let operands: Vec<_> = fields
            .iter()
            .map(|(_, field)| self.operand(field))
            .collect();
        let rest = rest.map(|rest| self.operand(rest));
        let Some((id, variant)) = self.meanings(path).iter().find_map(|def| match def {
            Def::Type(id) => Some((*id, 0)),
            Def::Variant(id, variant) => Some((*id, *variant)),
            _ => None,
        }) else {
            let held = Val::Tuple(
                operands
                    .into_iter()
                    .chain(rest)
                    .map(|operand| operand.value)
                    .collect(),
            );
            let held = match held.has_callable() {
                true => Val::pair(self.call_back(&held, span), held),
                false => held,
            };
            return self.unknown_part(&held, true);
        };
        let defs = &self.program.types[id].def.fields;
        let values = defs.iter().enumerate().map(|(at, field)| {
            match (
                fields.iter().position(|(name, _)| *name == field.name),
                &rest,
            ) {
                _ if field.variant != variant => Val::Never,
                (Some(given), _) => self.conform(
                    &operands[given].value,
                    &self.program.types[id].fields[at],
                    operands[given].span,
                ),
                (None, Some(rest)) => {
                    let value = self.project(&rest.value, Access::Field(at));
                    self.conform(&value, &self.program.types[id].fields[at], rest.span)
                }
                (None, None) => Val::Never,
            }
        });
        let values = values.collect();
        let record = self.bounded(Val::Record(id, values));
        self.made(&record, span);
        record
    }
}
