//! Passes marks through expressions and patterns.

use super::{Call, MAX_STEPS, Mark, Marks, Rules, Trace, those, types};
use crate::ir::{self, Expr, ExprKind, Pattern, Span};
use crate::library::{self, Effect, Receiver};
use crate::program::Def;

impl<'p, R: Rules> Trace<'_, 'p, R> {
    pub(super) fn eval(&mut self, expr: &'p Expr) -> Marks {
        use ExprKind as E;
        self.steps += 1;
        let (span, mut value) = (expr.span, Marks::new());
        match &expr.kind {
            _ if self.steps > MAX_STEPS => {}
            E::Local(local) => value = self.frame().locals[*local as usize].clone(),
            E::Path(path) => value = self.call_path(path, &[], span),
            E::Field(base, name) => value = self.field(base, name, span),
            E::Struct { path, fields, rest } => {
                let fields = fields
                    .iter()
                    .map(|(name, field)| (name.clone(), self.eval(field)));
                let (fields, function) = (fields.collect(), self.frame().function);
                value = self.record(&self.program.meanings(function, path)[0], fields);
                value.extend(rest.iter().flat_map(|rest| self.eval(rest)));
            }
            E::Arithmetic(_, sides) => {
                let operands = self.all(&sides[..]);
                value = self.call_foreign(("", "", "sub"), &operands, span);
            }
            E::Assign(sides) | E::Update(_, sides) => {
                let operands = self.all(&sides[..]);
                self.store(&sides[0], &operands[1]);
            }
            E::Call(callee, arguments) if let E::Path(path) = &callee.kind => {
                let arguments = self.all(arguments);
                value = self.call_path(path, &arguments, span);
            }
            E::Method(call) => value = self.call_method(call, span),
            E::Closure(closure) => {
                // A closure that moves nothing in may be called for each layer, and what it makes is then that layer's
                // own.
                let turns = self.closure(closure, &value, closure.captures.is_empty());
                let is_kept = |mark: &Mark| {
                    !matches!(mark, Mark::Made(_)) || turns.iter().all(|turn| turn.contains(mark))
                };
                value = those(&turns, is_kept);
            }
            E::List(elements) => {
                let elements = self.all(elements);
                self.rules.listed(&elements);
                value = those(&elements, |_| true);
            }
            E::Let(statement) => {
                self.matched(&statement.value, [&statement.pattern], &statement.otherwise)
            }
            E::Test(test) => self.matched(&test.1, [&test.0], None),
            E::Match(subject, arms) => {
                self.matched(subject, arms.iter().map(|arm| &arm.pattern), None);
                value = those(&self.all(expr.parts().split_off(1)), |_| true);
            }
            E::Loop(repeat) => {
                for _ in 0..2 {
                    (repeat.each.iter())
                        .for_each(|(pattern, items)| self.matched(items, [pattern], None));
                    self.eval(&repeat.body);
                }
            }
            E::Return(result) => {
                let result = self.eval(result);
                self.frame().returned.extend(result);
            }
            E::Block(_, None) | E::Compare(..) | E::Prints(_) | E::Fail(_) | E::Range { .. } => {
                self.all(expr.parts());
            }
            E::Block(..) => value = self.all(expr.parts()).pop().unwrap_or_default(),
            E::Index(sides) => value = self.all(&sides[..]).swap_remove(0),
            E::If(parts) => value = those(&self.all(&parts[..])[1..], |_| true),
            _ => value = those(&self.all(expr.parts()), |_| true),
        }
        self.steps += value.len() / 16;
        value
    }

    fn all(&mut self, exprs: impl IntoIterator<Item = &'p Expr>) -> Vec<Marks> {
        exprs.into_iter().map(|expr| self.eval(expr)).collect()
    }

    /// A field has the marks of the whole value, as far as its type allows.
    fn field(&mut self, base: &'p Expr, name: &str, span: Span) -> Marks {
        let (base, program) = ([self.eval(base)], self.program);
        let mut value = those(&base, |mark| !matches!(mark, Mark::Type(_)));
        for id in types(&base[0]) {
            let (info, location) = (&program.types[id], self.at(span, ()).location);
            if let Some(at) = program.field(id, 0, name) {
                value.extend(self.types_in(&info.fields[at]));
                R::typed(
                    self,
                    &mut value,
                    (&info.def.fields[at].ty, &info.fields[at]),
                    location,
                );
            }
        }
        value
    }

    fn matched(
        &mut self,
        subject: &'p Expr,
        patterns: impl IntoIterator<Item = &'p Pattern>,
        otherwise: impl IntoIterator<Item = &'p Expr>,
    ) {
        let value = self.eval(subject);
        self.all(otherwise);
        patterns
            .into_iter()
            .for_each(|pattern| self.bind(pattern, &value));
    }

    pub(super) fn bind(&mut self, pattern: &'p Pattern, value: &Marks) {
        let mut value = value.clone();
        match pattern {
            Pattern::Bind { local, .. } => self.frame().locals[*local as usize].clone_from(&value),
            Pattern::Typed(typed) => value = self.declared(value, &typed.1, typed.2),
            _ => {}
        }
        pattern
            .parts()
            .into_iter()
            .for_each(|part| self.bind(part, &value));
    }

    /// Adds a value to what a variable, or a part of one, may hold.
    fn store(&mut self, target: &'p Expr, value: &Marks) {
        match (&target.kind, target.parts().first()) {
            (ExprKind::Local(local), _) => self.frame().locals[*local as usize].extend(value),
            (_, Some(base)) => self.store(base, value),
            _ => {}
        }
    }

    /// Runs a closure once or twice. Each turn stands for what it returns, and for the made values that it takes.
    fn closure(
        &mut self,
        closure: &'p ir::Closure,
        given: &Marks,
        is_repeated: bool,
    ) -> Vec<Marks> {
        let (locals, mut taken) = (&mut self.frame().locals, Marks::new());
        for &(outer, own) in &closure.captures {
            locals[own as usize] = locals[outer as usize].clone();
            taken.extend(those(&locals[own as usize..][..1], |mark| {
                matches!(mark, Mark::Made(_))
            }));
        }
        let turns = (0..1 + usize::from(is_repeated)).map(|_| {
            (closure.parameters.iter()).for_each(|parameter| self.bind(parameter, given));
            let outer = std::mem::replace(&mut self.frame().returned, taken.clone());
            &self.eval(&closure.body) | &std::mem::replace(&mut self.frame().returned, outer)
        });
        turns.collect()
    }

    fn record(&mut self, def: &Def, fields: Vec<(ir::Name, Marks)>) -> Marks {
        let mut value: Marks = fields
            .iter()
            .flat_map(|(_, value)| value)
            .copied()
            .collect();
        if let Some((id, variant)) = def.variant() {
            let numbered = fields.into_iter();
            let numbered = numbered
                .filter_map(|(name, value)| Some((self.program.field(id, variant, &name)?, value)));
            R::built(self, id, &numbered.collect::<Vec<_>>());
            value.retain(|mark| !matches!(mark, Mark::Type(_)));
            value.insert(Mark::Type(id));
        }
        value
    }

    /// A call of a path. A constant or a unit struct counts as called with nothing.
    fn call_path(&mut self, path: &'p ir::Path, arguments: &[Marks], span: Span) -> Marks {
        let (mut value, function) = (Marks::new(), self.frame().function);
        for def in self.program.meanings(function, path) {
            value.extend(match def {
                Def::Function(function) if R::follows(self, function) => {
                    self.enter(function, arguments)
                }
                Def::Foreign { krate, owner, name } => {
                    self.call_foreign((krate, owner, name), arguments, span)
                }
                Def::Associated(Some(id), "default") => {
                    let given = [[Mark::Type(id)].into()];
                    self.call_foreign(("std", "Default", "default"), &given, span)
                }
                _ => {
                    let fields = arguments.iter().enumerate();
                    let fields = fields.map(|(at, field)| (at.to_string().into(), field.clone()));
                    self.record(&def, fields.collect())
                }
            });
        }
        value
    }

    fn call_method(&mut self, call: &'p ir::MethodCall, span: Span) -> Marks {
        let (name, mut operands) = (&*call.name, vec![self.eval(&call.receiver)]);
        let is =
            |receiver, test: fn(Effect) -> bool| library::method(receiver, name).is_some_and(test);
        let maps = is(Receiver::Iterator, |effect| {
            matches!(effect, Effect::Maps | Effect::FlatMaps)
        });
        let outer = self.is_loading;
        self.is_loading |= is(Receiver::Loader, |_| true);
        for argument in &call.arguments {
            let turns = match &argument.kind {
                ExprKind::Closure(closure) => {
                    self.closure(closure, &those(&operands, |_| true), maps)
                }
                _ => vec![self.eval(argument); 1 + usize::from(maps)],
            };
            self.rules.listed(&turns);
            operands.push(those(&turns, |_| true));
        }
        self.is_loading = outer;
        if is(Receiver::List, |effect| {
            matches!(effect, Effect::Stores(_) | Effect::Extends(_))
        }) {
            self.rules.listed(&operands);
            self.store(&call.receiver, &those(&operands, |_| true));
        }
        let mut own = self.methods(&operands[0], name);
        own.extend(self.program.extensions(name));
        // Any type's `device` is that of the value, whatever field keeps it.
        own.retain(|function| {
            name != "device" && self.program.is_method(*function) && R::follows(self, *function)
        });
        if !own.is_empty() {
            return own
                .into_iter()
                .flat_map(|function| self.enter(function, &operands))
                .collect();
        }
        let value = self.call_foreign(("", "", name), &operands, span);
        if matches!(name, "shuffle" | "replace") {
            self.store(&call.receiver, &value);
        }
        value
    }

    fn call_foreign(
        &mut self,
        (krate, owner, name): (&str, &str, &str),
        operands: &[Marks],
        span: Span,
    ) -> Marks {
        let row = library::function(krate, owner, name)
            .filter(|_| !(krate.is_empty() && owner.is_empty()));
        let location = self.at(span, ()).location;
        let call = Call {
            krate,
            owner,
            name,
            row,
            operands,
            location,
        };
        R::call(self, &call).unwrap_or_else(|| those(operands, |_| true))
    }
}
