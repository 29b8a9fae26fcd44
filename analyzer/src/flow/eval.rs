//! Expressions.

use super::jumps::Target;
use super::{Arg, Flow, Val};
use crate::domain::{Kind, Language};
use crate::ir::{Expr, ExprKind, Span};

impl<'p> Flow<'_, 'p> {
    /// Goes one level down, if this point can be reached and the limits allow more work.
    pub(super) fn deeper<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> Option<T> {
        let sources = self.state.next().index();
        self.state.budget.spend(1);
        self.jumps.live &= self.state.budget.descend(sources);
        let done = self.jumps.live.then(|| work(self));
        self.state.budget.ascend();
        done
    }

    pub(super) fn eval(&mut self, expr: &'p Expr) -> Val {
        let value = self.deeper(|flow| flow.evaluate(expr));
        value.unwrap_or(Val::Never)
    }

    pub(super) fn operand(&mut self, expr: &'p Expr) -> Arg {
        self.catching_if(true, |flow| flow.eval(expr)).at(expr.span)
    }

    pub(super) fn operands(&mut self, exprs: &'p [Expr]) -> Vec<Arg> {
        exprs.iter().map(|expr| self.operand(expr)).collect()
    }

    fn evaluate(&mut self, expr: &'p Expr) -> Val {
        use ExprKind as E;
        let span = expr.span;
        match &expr.kind {
            E::Integer(number) => Val::Integer(*number),
            E::Prints(operands) => {
                let operands = self.operands(operands);
                self.give_to_impls("fmt", &operands, span)
            }
            E::Compare(_, sides) => {
                let sides = self.operands(&sides[..]);
                self.compare(&sides, span)
            }
            E::Not(inner) => {
                let operand = [self.operand(inner)];
                self.arithmetic("!", &operand, span)
            }
            E::Arithmetic(sign, operands) => {
                let operands = self.operands(&operands[..]);
                self.arithmetic(sign, &operands, span)
            }
            E::Local(local) => {
                let slot = self.stack.slot(*local);
                // Until it is assigned again, it is the same number at each read.
                if self.state.slots[slot] == Val::Plain {
                    self.state.slots[slot] = Val::Scalar(self.state.scalar());
                }
                self.state.slots[slot].clone()
            }
            E::Path(path) => self.path(path, span),
            E::Field(..) | E::Index(_) => {
                let place = self.place(expr);
                self.read_noting_weights(&place, span)
            }
            E::Borrow(inner) | E::Deref(inner) => {
                let global = match &inner.kind {
                    E::Path(path) if !path.last().contains(char::is_lowercase) => {
                        self.foreign_static(path, span)
                    }
                    _ => None,
                };
                let value = global.unwrap_or_else(|| self.eval(inner));
                match (self.state.load(&value), &expr.kind) {
                    (value, E::Deref(_)) => self.state.behind(&value),
                    (value, _) => value,
                }
            }
            E::BorrowMut(inner) => {
                let place = self.place(inner);
                self.forget_numbers(&place, span);
                place
            }
            E::Try(inner) => {
                let value = self.passed_on(inner);
                self.jumps.may_fail(&mut self.state);
                self.state.inside_of(&value)
            }
            E::Tuple(members) if !members.is_empty() => {
                let members = members.iter().map(|member| self.eval(member)).collect();
                self.state.bounded(Val::Tuple(members))
            }
            E::List(elements) => Val::list(elements.iter().fold(Val::Never, |all, element| {
                let element = self.eval(element);
                self.state.both(&all, &element)
            })),
            E::Range { bounds, from_zero } => {
                self.operands(bounds);
                let item = if *from_zero { Val::Counter } else { Val::Plain };
                Val::iter(item, *from_zero)
            }
            E::Struct { path, fields, rest } => self.record(path, fields, rest.as_deref(), span),
            E::Call(function, arguments) => self.call_expr(function, arguments, span),
            E::Method(call) => self.method_expr(call, span),
            E::Closure(closure) => self.closure(closure),
            E::Block(statements, value) => {
                self.operands(statements);
                value.as_ref().map_or(Val::Plain, |value| self.eval(value))
            }
            E::Labelled(label, body) => self.catch(Target::Break(*label), |flow| flow.eval(body)),
            E::If(parts) => self.branch(parts),
            E::Match(subject, arms) => self.select(subject, arms),
            E::Either(choices) => self.choose(choices.iter(), Self::eval),
            E::Loop(repeat) => self.run_loop(repeat, span),
            E::Break(label, value) => {
                let value = self.eval(value);
                self.jump(Target::Break(*label), value)
            }
            E::Continue(label) => self.jump(Target::Continue(*label), Val::Plain),
            E::Return(value) => {
                let value = self.passed_on(value);
                self.jump(Target::Return, value)
            }
            E::Familiar(call) => {
                let ((path, known), function) = (&**call, self.stack.frame.function);
                if (self.program).is_known_macro(self.program.functions[function].scope, path) {
                    return self.eval(known);
                }
                let operands = self.mentioned(known);
                self.unknown_macro(&format!("`{}!`", path.last()), &operands, span)
            }
            E::Unknown(name, mentioned) => {
                let operands = self.operands(mentioned);
                self.unknown_macro(name, &operands, span)
            }
            _ => {
                self.statement(expr);
                Val::Plain
            }
        }
    }

    /// Evaluates an expression whose value holds no tensor.
    fn statement(&mut self, expr: &'p Expr) {
        use ExprKind as E;
        match &expr.kind {
            E::Update(sign, sides) => {
                let (right, target) = (self.operand(&sides[1]), self.place(&sides[0]));
                let left = self.state.load(&target).at(sides[0].span);
                let result = self.arithmetic(sign, &[left, right], expr.span);
                let result = self.state.inside_of(&result);
                self.write(&target, result, expr.span);
            }
            E::Assign(sides) => {
                let value = self.eval(&sides[1]);
                self.assign(&sides[0], value, expr.span);
            }
            E::And(sides) | E::Or(sides) => {
                self.eval(&sides[0]);
                self.perhaps(Val::Plain, |flow| flow.eval(&sides[1]));
            }
            E::Let(statement) => {
                let value = self.subject(&statement.value, statement.pattern.borrows());
                if let Some(otherwise) = &statement.otherwise {
                    self.perhaps(Val::Plain, |flow| flow.eval(otherwise));
                }
                self.bind(&statement.pattern, &value);
            }
            E::Test(test) => {
                let value = self.subject(&test.1, test.0.borrows());
                self.bind(&test.0, &value);
            }
            E::Fail(operands) => {
                self.operands(operands);
                self.jumps.may_fail(&mut self.state);
                self.jumps.live = false;
            }
            E::Carry if self.has_attribute() => self.catch_up(),
            _ => expr
                .parts()
                .into_iter()
                .for_each(|part| drop(self.operand(part))),
        }
    }

    /// Reads a place, and records that a child's weights in it were read at `span`.
    pub(super) fn read_noting_weights(&mut self, place: &Val, span: Span) -> Val {
        let (value, location) = (self.state.read(place), self.stack.own_location(span));
        if !matches!(value, Val::Tensor(_) | Val::Maybe(_) | Val::Tuple(_)) {
            return value;
        }
        value.map(|leaf, _| match *leaf {
            Val::Tensor(source) if self.state[source].kind == Kind::Weight => {
                Val::Tensor(self.state.vary(source, |weight| weight.location = location))
            }
            _ => leaf.clone(),
        })
    }
}
