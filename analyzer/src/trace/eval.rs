//! Passes facts through expressions and patterns.

use super::{Call, Closure, Fact, Facts, MAX_STEPS, Rules, Trace, closures, nested, types};
use crate::ir::{self, Expr, ExprKind, Pattern, Span};
use crate::library::{self, Effect, Receiver};
use crate::program::{Def, FnId, Ty, TypeId};

impl<'p, R: Rules> Trace<'_, 'p, R> {
    pub(super) fn eval(&mut self, expr: &'p Expr) -> Facts<R::Mark> {
        use ExprKind as E;
        self.steps += 1;
        let (span, nothing) = (expr.span, Facts::new());
        match &expr.kind {
            _ if self.steps > MAX_STEPS => nothing,
            E::Local(local) => {
                let value = self.slot(*local).clone();
                self.steps += value.len() / 16;
                value
            }
            E::Path(path) => self.call_path(path, None, span),
            E::Field(base, name) => {
                let base = self.eval(base);
                self.field(&base, name)
            }
            E::Index(sides) => {
                self.eval(&sides[1]);
                self.eval(&sides[0])
            }
            E::Tuple(members) => (members.iter().enumerate())
                .flat_map(|(at, member)| Vec::from_iter(nested(self.eval(member), &at.to_string())))
                .collect(),
            E::Struct { path, fields, rest } => {
                let fields = fields
                    .iter()
                    .map(|(name, field)| (name.clone(), self.eval(field)));
                let fields = fields.collect();
                let defs = self.program.meanings(self.frame.function, path);
                let mut value = self.record(defs.iter().find_map(variant), fields);
                value.extend(rest.iter().flat_map(|rest| self.eval(rest)));
                value
            }
            E::Arithmetic(operator, sides) => {
                let operands = self.all(&sides[..]);
                self.call_method(
                    if &**operator == "+" { "add" } else { "mul" },
                    &operands,
                    span,
                )
            }
            E::Assign(sides) | E::Update(_, sides) => {
                self.eval(&sides[0]);
                let value = self.eval(&sides[1]);
                self.store(&sides[0], value);
                nothing
            }
            E::Call(callee, arguments) => {
                let arguments = self.all(arguments);
                if let E::Path(path) = &callee.kind {
                    return self.call_path(path, Some(&arguments), span);
                }
                let callee = self.eval(callee);
                closures(&callee)
                    .flat_map(|at| self.call_closure(at, &arguments))
                    .collect()
            }
            E::Method(call) => {
                let operands = self.all([&call.receiver].into_iter().chain(&call.arguments));
                let value = self.call_method(&call.name, &operands, span);
                // It may have put its arguments, or what it made of them, into its receiver.
                let stores = [Receiver::List, Receiver::Map].into_iter().any(|receiver| {
                    matches!(
                        library::method(receiver, &call.name),
                        Some(Effect::Stores(_) | Effect::Extends(_))
                    )
                });
                if stores || matches!(&*call.name, "shuffle" | "replace") {
                    self.store(&call.receiver, value.clone());
                }
                value
            }
            E::Closure(def) => self.closure(def),
            E::Block(statements, value) => {
                self.all(statements);
                value.as_ref().map_or(nothing, |value| self.eval(value))
            }
            E::Let(statement) => {
                let value = self.eval(&statement.value);
                self.all(&statement.otherwise);
                self.bind(&statement.pattern, &value);
                nothing
            }
            E::Test(test) => {
                let value = self.eval(&test.1);
                self.bind(&test.0, &value);
                nothing
            }
            E::If(parts) => self.all(&parts[..]).into_iter().skip(1).flatten().collect(),
            E::Match(subject, arms) => {
                let subject = self.eval(subject);
                let values = arms.iter().flat_map(|arm| {
                    self.bind(&arm.pattern, &subject);
                    self.all(&arm.guard);
                    self.eval(&arm.body)
                });
                values.collect()
            }
            E::Loop(repeat) => {
                let each =
                    (repeat.each.as_ref()).map(|(pattern, items)| (pattern, self.eval(items)));
                for _ in 0..2 {
                    each.iter()
                        .for_each(|(pattern, items)| self.bind(pattern, items));
                    self.eval(&repeat.body);
                }
                nothing
            }
            E::Return(value) => {
                let value = self.eval(value);
                self.running
                    .last_mut()
                    .into_iter()
                    .for_each(|(_, all)| all.extend(value.clone()));
                nothing
            }
            E::Compare(..) | E::Prints(_) | E::Fail(_) | E::Range { .. } => {
                self.all(expr.parts());
                nothing
            }
            _ => self.all(expr.parts()).into_iter().flatten().collect(),
        }
    }

    fn all(&mut self, exprs: impl IntoIterator<Item = &'p Expr>) -> Vec<Facts<R::Mark>> {
        exprs.into_iter().map(|expr| self.eval(expr)).collect()
    }

    fn slot(&mut self, local: ir::Local) -> &mut Facts<R::Mark> {
        &mut self.slots[self.frame.base + local as usize]
    }

    /// A mark on a whole value is on each of its fields too.
    fn field(&self, base: &Facts<R::Mark>, name: &str) -> Facts<R::Mark> {
        let inside = base
            .iter()
            .filter_map(|(path, fact)| match (path.split_last(), fact) {
                (Some((outer, inner)), _) => (**outer == *name).then(|| (inner.to_vec(), *fact)),
                (None, fact) => Some((Vec::new(), *fact))
                    .filter(|_| name.parse::<usize>().is_ok() || matches!(fact, Fact::Mark(_))),
            });
        let declared = types(base).flat_map(|id| {
            let info = &self.program.types[id];
            let fields = info.def.fields.iter().zip(&info.fields);
            fields
                .filter(|(field, _)| *field.name == *name)
                .flat_map(|(_, ty)| self.types_in(ty))
        });
        inside.chain(declared).collect()
    }

    pub(super) fn bind(&mut self, pattern: &'p Pattern, value: &Facts<R::Mark>) {
        match pattern {
            Pattern::Ignore | Pattern::Rest => {}
            Pattern::Bind { local, inner, .. } => {
                self.slot(*local).clone_from(value);
                inner.iter().for_each(|inner| self.bind(inner, value));
            }
            Pattern::Typed(typed) => {
                let value = self.declared(value.clone(), &typed.1, typed.2);
                self.bind(&typed.0, &value);
            }
            Pattern::Tuple(members) => (members.iter().enumerate())
                .for_each(|(at, member)| self.bind(member, &self.field(value, &at.to_string()))),
            Pattern::Slice(elements) => elements
                .iter()
                .for_each(|(element, _)| self.bind(element, value)),
            Pattern::Or(cases) => cases.iter().for_each(|case| self.bind(case, value)),
            Pattern::Struct(path, fields, _) => {
                // `Some` and other crates' variants leave no trace in a value.
                let defs = self.program.meanings(self.frame.function, path);
                let is_own = defs.iter().any(|def| variant(def).is_some());
                for (name, field) in fields {
                    self.bind(
                        field,
                        &if is_own {
                            self.field(value, name)
                        } else {
                            value.clone()
                        },
                    );
                }
            }
        }
    }

    /// Adds a value to what a variable, or a part of one, may hold.
    fn store(&mut self, target: &'p Expr, value: Facts<R::Mark>) {
        match &target.kind {
            ExprKind::Local(local) => self.slot(*local).extend(value),
            ExprKind::Field(base, name) => self.store(base, nested(value, name).collect()),
            _ => target
                .parts()
                .into_iter()
                .take(1)
                .for_each(|base| self.store(base, value.clone())),
        }
    }

    fn closure(&mut self, def: &'p ir::Closure) -> Facts<R::Mark> {
        let mut taken = def.captures.clone();
        def.body.any(&mut |part| {
            if let ExprKind::Local(local) = part.kind
                && local < def.locals.start
            {
                taken.push((local, local));
            }
            false
        });
        let captured = taken
            .into_iter()
            .map(|(outer, own)| (own, self.slot(outer).clone()));
        let captured = captured.collect();
        self.closures.push(Closure {
            def,
            frame: self.frame,
            captured,
            was_called: false,
        });
        [(Vec::new(), Fact::Closure(self.closures.len() - 1))].into()
    }

    fn record(
        &mut self,
        made: Option<(TypeId, usize)>,
        fields: Vec<(ir::Name, Facts<R::Mark>)>,
    ) -> Facts<R::Mark> {
        let Some((id, variant)) = made else {
            return fields.into_iter().flat_map(|(_, value)| value).collect();
        };
        let numbered = (fields.into_iter())
            .filter_map(|(name, value)| Some((self.program.field(id, variant, &name)?, value)));
        let mut fields: Vec<_> = numbered.collect();
        R::built(self, id, &mut fields);
        let defs = &self.program.types[id].def.fields;
        let inside = fields
            .into_iter()
            .flat_map(|(at, value)| nested(value, &defs[at].name));
        // The fields' own types tell the rest.
        let inside = inside.filter(|(_, fact)| !matches!(fact, Fact::Type(_)));
        inside.chain([(Vec::new(), Fact::Type(id))]).collect()
    }

    /// A call of a path. One with no `arguments` is only named, as a constant or a unit struct is.
    fn call_path(
        &mut self,
        path: &'p ir::Path,
        arguments: Option<&[Facts<R::Mark>]>,
        span: Span,
    ) -> Facts<R::Mark> {
        let (mut value, operands) = (Facts::new(), arguments.unwrap_or_default());
        for def in self.program.meanings(self.frame.function, path) {
            let mut made = None;
            let (krate, owner) = match def {
                _ if let made @ Some(_) = variant(&def) => {
                    let fields = operands.iter().enumerate();
                    let fields = fields.map(|(at, field)| (at.to_string().into(), field.clone()));
                    value.extend(self.record(made, fields.collect()));
                    continue;
                }
                Def::Function(function) if arguments.is_some() && R::follows(self, function) => {
                    value.extend(self.enter(function, operands));
                    continue;
                }
                Def::Associated(Some(id), "default") => {
                    let ty = Ty::Named(id, [].into());
                    value.extend(self.types_in(&ty));
                    made = Some(ty);
                    ("std", "Default")
                }
                Def::Foreign { krate, owner, .. } => (krate, owner),
                _ => ("?", "?"),
            };
            let name = path.last();
            let row = library::function(krate, owner, name);
            let call = Call {
                krate,
                owner,
                name,
                row,
                operands,
                location: self.locate(span),
            };
            if arguments.is_some() || name.starts_with(char::is_uppercase) {
                value.extend(R::call(self, &call).unwrap_or_else(|| self.pass_on(&call)));
            }
            if let Some(ty) = made {
                R::typed(self, &mut value, (&ir::Type::Unknown, &ty), call.location);
            }
        }
        value
    }

    fn call_method(
        &mut self,
        name: &str,
        operands: &[Facts<R::Mark>],
        span: Span,
    ) -> Facts<R::Mark> {
        let call = Call {
            krate: "",
            owner: "",
            name,
            row: None,
            operands,
            location: self.locate(span),
        };
        let mut own: Vec<FnId> = self.methods(&operands[0], name);
        own.extend(
            self.program
                .extensions(name)
                .iter()
                .filter(|_| own.is_empty())
                .collect::<Vec<_>>(),
        );
        // Any type's `device` is that of the value, whatever field keeps it.
        own.retain(|function| {
            name != "device" && self.program.is_method(*function) && R::follows(self, *function)
        });
        if own.is_empty() {
            return R::call(self, &call).unwrap_or_else(|| self.pass_on(&call));
        }
        own.into_iter()
            .flat_map(|function| self.enter(function, operands))
            .collect()
    }

    /// Code that is not followed calls the closures that it is given with its other operands, and gives all of it back.
    pub(super) fn pass_on(&mut self, call: &Call<R::Mark>) -> Facts<R::Mark> {
        let is_method = call.owner.is_empty() && call.row.is_none();
        let effect = [
            Receiver::Iterator,
            Receiver::Maybe,
            Receiver::List,
            Receiver::Map,
        ]
        .into_iter()
        .find_map(|receiver| library::method(receiver, call.name).filter(|_| is_method));
        let mut given: Facts<_> = call.operands.iter().flatten().cloned().collect();
        // These keep a closure, and do not call it.
        if matches!(
            call.row,
            Some(library::Function::Wraps | library::Function::Points)
        ) || matches!(
            effect,
            Some(Effect::Stores(_) | Effect::Extends(_) | Effect::Chains | Effect::Replaces)
        ) {
            return given;
        }
        let arguments = call.operands.iter().skip(usize::from(is_method));
        let called: Vec<_> = arguments.flat_map(closures).collect();
        given.retain(|(_, fact)| !matches!(fact, Fact::Closure(at) if called.contains(at)));
        let turns = if matches!(
            effect,
            Some(
                Effect::Maps
                    | Effect::ForEach
                    | Effect::FlatMaps
                    | Effect::Folds
                    | Effect::TryFolds
            )
        ) {
            2
        } else {
            1
        };
        let mut results = Facts::new();
        for at in (0..turns).flat_map(|_| &called) {
            results.extend(self.call_closure(*at, std::slice::from_ref(&given)));
            if matches!(effect, Some(Effect::Folds | Effect::TryFolds)) {
                given.extend(results.clone());
            }
        }
        if called.is_empty()
            || !matches!(
                effect,
                Some(Effect::Maps | Effect::FlatMaps | Effect::AndThen)
            )
        {
            results.extend(given);
        }
        results
    }
}

/// The type that a path makes, and which variant of it.
fn variant(def: &Def) -> Option<(TypeId, usize)> {
    match *def {
        Def::Type(id) => Some((id, 0)),
        Def::Variant(id, variant) => Some((id, variant)),
        _ => None,
    }
}
