//! Finds all that the program does with some fields.
//!
//! The walk follows a field through variables, patterns, options, lists and iterators. Each expression gives what it
//! [holds](Held) of the fields, and any expression that has no rule for what its parts hold is a hazard.

mod held;
mod methods;
mod patterns;

use std::cell::OnceCell;
use std::collections::HashMap;

use self::held::Held;
use super::forms::{Form, element, form};
use super::owners::Owners;
use super::{Cause, FieldId, Hazard};
use crate::flow::{At, Task};
use crate::ids::FnId;
use crate::ir::{Expr, ExprKind, Local, Name, Span};
use crate::library::{self, Function};
use crate::program::{Def, Program};

/// What is done with one field.
#[derive(Default)]
pub(super) struct Uses {
    pub hazards: Vec<At<Hazard>>,
    /// The calls of it that the attribute would rewrite, each with the name of its method.
    pub calls: Vec<At<Name>>,
    /// Those calls, and the expressions that take some of its elements.
    pub picks: Vec<(FnId, Span)>,
    /// Whether it is the weight of a fused product.
    pub is_fused: bool,
}

pub(super) fn find(task: Task, fields: &[FieldId]) -> HashMap<FieldId, Uses> {
    let (program, mut found) = (task.program, HashMap::new());
    let mut named: HashMap<&str, Vec<FieldId>> = HashMap::new();
    for &(host, at) in fields.iter().filter(|it| form(program, **it).is_some()) {
        let name = &program.types[host].def.fields[at].name;
        named.entry(name).or_default().push((host, at));
    }
    if named.is_empty() {
        return found;
    }
    for (function, info) in program.functions.iter_enumerated() {
        let mut walk = Walk {
            program,
            task,
            function,
            named: &named,
            found: &mut found,
            locals: HashMap::new(),
            owners: OnceCell::new(),
            is_sure: true,
        };
        info.def.body.iter().for_each(|body| walk.consume(body));
    }
    found
}

/// The walk of one function.
struct Walk<'a, 'p> {
    program: &'a Program<'p>,
    task: Task<'a, 'p>,
    function: FnId,
    /// The fields that are followed, by name.
    named: &'a HashMap<&'p str, Vec<FieldId>>,
    found: &'a mut HashMap<FieldId, Uses>,
    locals: HashMap<Local, Held>,
    owners: OnceCell<Owners>,
    /// So far, no field has been taken for a followed one by its name alone.
    is_sure: bool,
}

impl<'p> Walk<'_, 'p> {
    fn at<T>(&self, span: Span, what: T) -> At<T> {
        At::new(
            self.function,
            self.program.locate(self.function, span),
            what,
        )
    }

    fn uses(&mut self, field: FieldId) -> &mut Uses {
        self.found.entry(field).or_default()
    }

    fn note(&mut self, held: &Held, span: Span, cause: Cause, is_proven: bool) -> Held {
        for field in held.fields() {
            let cause = match (cause, form(self.program, field)) {
                (Cause::Escapes | Cause::Unrouted, Some(Form::Fused)) => Cause::Computed,
                _ => cause,
            };
            let hazard = self.at(span, cause.proven_if(is_proven && self.is_sure));
            self.uses(field).hazards.push(hazard);
        }
        Held::Nothing
    }

    fn reject(&mut self, held: &Held, span: Span, cause: Cause) -> Held {
        self.note(held, span, cause, true)
    }

    /// Notes an expression that may choose among the elements of a list.
    fn pick(&mut self, held: &Held, span: Span) {
        let pick = (self.function, span);
        (held.fields().into_iter()).for_each(|field| self.uses(field).picks.push(pick));
    }

    /// Walks an expression whose value goes where it is not followed.
    fn consume(&mut self, expr: &'p Expr) {
        let held = self.expr(expr);
        let mut last = expr;
        while let ExprKind::Block(_, Some(value)) = &last.kind {
            last = value;
        }
        self.reject(&held, last.span, Cause::Escapes);
    }

    fn either(&mut self, choices: impl IntoIterator<Item = &'p Expr>) -> Held {
        choices.into_iter().fold(Held::Nothing, |known, choice| {
            let held = self.expr(choice);
            self.merge(known, held, choice.span)
        })
    }

    fn merge(&mut self, one: Held, other: Held, span: Span) -> Held {
        let both = Held::Tuple(vec![one.clone(), other.clone()]);
        (one.or(other)).unwrap_or_else(|| self.note(&both, span, Cause::Escapes, false))
    }

    fn expr(&mut self, expr: &'p Expr) -> Held {
        use ExprKind as E;
        match &expr.kind {
            E::Local(local) => return self.locals.get(local).cloned().unwrap_or_default(),
            E::Field(base, name) => return self.field(base, name, expr.span),
            E::Borrow(inner) | E::BorrowMut(inner) | E::Deref(inner) => return self.expr(inner),
            E::Familiar(call) => return self.expr(&call.1),
            E::Try(inner) => {
                let held = self.expr(inner);
                return self.inside(held, inner.span);
            }
            E::Index(pair) => {
                let list = self.expr(&pair[0]);
                self.consume(&pair[1]);
                self.pick(&list, expr.span);
                return match pair[1].kind {
                    E::Range { .. } => list,
                    _ => self.inside(list, expr.span),
                };
            }
            E::Tuple(members) => return Held::tuple(members.iter().map(|it| self.expr(it))),
            E::List(elements) => return self.either(elements).each(),
            E::Either(choices) => return self.either(choices),
            E::Call(function, arguments) => return self.call(function, arguments, expr.span),
            E::Method(call) => return self.method(call, expr.span),
            E::Block(statements, value) => {
                statements.iter().for_each(|it| drop(self.expr(it)));
                return self.either(value.as_deref());
            }
            E::If(parts) => {
                self.consume(&parts[0]);
                return self.either(&parts[1..]);
            }
            E::Match(subject, arms) => {
                let held = self.expr(subject);
                for arm in arms {
                    self.bind(&arm.pattern, &held, subject.span);
                    arm.guard.iter().for_each(|guard| self.consume(guard));
                }
                return self.either(arms.iter().map(|arm| &arm.body));
            }
            _ => self.statement(expr),
        }
        Held::Nothing
    }

    /// Walks an expression that gives nothing of the fields.
    fn statement(&mut self, expr: &'p Expr) {
        use ExprKind as E;
        match &expr.kind {
            E::Let(statement) => {
                let held = self.expr(&statement.value);
                statement.otherwise.iter().for_each(|it| self.consume(it));
                self.bind(&statement.pattern, &held, statement.value.span);
            }
            E::Test(test) => {
                let held = self.expr(&test.1);
                self.bind(&test.0, &held, test.1.span);
            }
            E::Loop(repeat) => {
                if let Some((pattern, items)) = &repeat.each {
                    let held = self.expr(items);
                    let item = self.inside(held, items.span);
                    self.bind(pattern, &item, items.span);
                }
                self.expr(&repeat.body);
            }
            E::Closure(closure) => {
                for parameter in &closure.parameters {
                    self.bind(parameter, &Held::Nothing, expr.span);
                }
                let result = self.closure_body(closure);
                self.reject(&result, closure.body.span, Cause::Escapes);
            }
            E::Assign(sides) | E::Update(_, sides) => {
                self.consume(&sides[1]);
                let target = self.expr(&sides[0]);
                self.reject(&target, expr.span, Cause::Moved);
            }
            E::Struct { path, fields, rest } => {
                for (name, value) in fields {
                    if !self.is_cloned_with_host(path, name, value) {
                        self.consume(value);
                    }
                }
                rest.iter().for_each(|rest| self.consume(rest));
            }
            E::Prints(values) => values.iter().for_each(|it| drop(self.expr(it))),
            E::Unknown(_, mentioned) => self.unknown_macro(mentioned, expr.span),
            _ => expr.parts().into_iter().for_each(|it| self.consume(it)),
        }
    }

    /// What an option, a list or an iterator holds.
    fn inside(&mut self, held: Held, span: Span) -> Held {
        match held {
            Held::Each(inner) => *inner,
            other => self.reject(&other, span, Cause::Escapes),
        }
    }

    /// The followed fields of this name that the function can see.
    fn visible(&self, name: &str) -> Vec<FieldId> {
        let (program, scope) = (self.program, self.program.functions[self.function].scope);
        let is_visible = |(host, at): &&FieldId| {
            let host = &program.types[*host];
            !host.def.fields[*at].is_private
                || program.encloses(program.module_of(host.scope), scope)
        };
        let fields = self.named.get(name).into_iter().flatten();
        fields.filter(is_visible).copied().collect()
    }

    fn is_self(&self, expr: &Expr) -> bool {
        matches!(expr.kind, ExprKind::Local(0)) && self.program.is_method(self.function)
    }

    fn field(&mut self, base: &'p Expr, name: &str, span: Span) -> Held {
        let program = self.program;
        match self.expr(base) {
            Held::Nothing => {}
            Held::Tuple(members) if let Ok(at) = name.parse::<usize>() => {
                return members.get(at).cloned().unwrap_or_default();
            }
            // The child's own field may be followed too.
            held => self.open(&held, None, name, span),
        }
        let mut own = program.target(self.function).candidates();
        own.retain(|id| self.is_self(base) && program.field(*id, 0, name).is_some());
        let mut held = Held::Nothing;
        for field @ (host, _) in self.visible(name) {
            let is_it = match &own[..] {
                _ if !program.types[host].def.variants.is_empty() => Some(false),
                [] => (self
                    .owners
                    .get_or_init(|| Owners::of(self.task, self.function)))
                .is_of(self.at(span, ()).location, host),
                own => Some(own.contains(&host)),
            };
            self.is_sure &= is_it.is_some();
            if is_it != Some(false) {
                held = self.merge(held, Held::of(program, field), span);
            }
        }
        held
    }

    /// Takes a field of a child. That is safe only if it holds no tensor.
    fn open(&mut self, held: &Held, variant: Option<&str>, name: &str, span: Span) {
        let program = self.program;
        for field @ (host, at) in held.fields() {
            let layer = element(&program.types[host].fields[at]).0;
            let mut parts = Vec::new();
            for info in layer.candidates().iter().map(|id| &program.types[*id]) {
                let is_meant = |own: &Name| variant.is_some_and(|variant| **own == *variant);
                let variant = info.def.variants.iter().position(is_meant).unwrap_or(0);
                let named =
                    (info.typed()).filter(|(it, _)| it.variant == variant && *it.name == *name);
                parts.extend(named.map(|(_, ty)| program.facts(&ty.with(layer.parts()))));
            }
            if parts.is_empty() || parts.iter().any(|facts| facts.holds_any()) {
                let is_proven = parts.iter().any(|facts| facts.tensors);
                self.note(&Held::Part(vec![field]), span, Cause::Opened, is_proven);
            }
        }
    }

    fn call(&mut self, callee: &'p Expr, arguments: &'p [Expr], span: Span) -> Held {
        self.consume(callee);
        let mut result = Held::Nothing;
        for (at, argument) in arguments.iter().enumerate() {
            let held = self.expr(argument);
            let defs = match &callee.kind {
                _ if held.fields().is_empty() => continue,
                ExprKind::Path(path) => self.program.meanings(self.function, path),
                _ => Vec::new(),
            };
            let row = match defs[..] {
                [Def::Foreign { krate, owner, name }] => library::function(krate, owner, name),
                _ => None,
            };
            match row {
                Some(Function::Wraps) => result = held.each(),
                Some(Function::Fuses { is_placed }) if at == 1 => {
                    self.multiply(&held, is_placed, span)
                }
                _ => {
                    let is_seen = !defs.iter().any(|def| matches!(def, Def::Missing));
                    self.note(&held, argument.span, Cause::Escapes, is_seen);
                }
            }
        }
        result
    }

    /// Notes that something is the weight of a fused product.
    fn multiply(&mut self, held: &Held, is_placed: bool, span: Span) {
        for field in held.fields() {
            let one = Held::Part(vec![field]);
            if form(self.program, field) != Some(Form::Fused) {
                self.reject(&one, span, Cause::Escapes);
                continue;
            }
            self.uses(field).is_fused = true;
            if !is_placed {
                self.reject(&one, span, Cause::Unplaced);
            }
        }
    }

    /// A macro may use what it is given, the fields that it names, and those of `self`.
    fn unknown_macro(&mut self, mentioned: &'p [Expr], span: Span) {
        let program = self.program;
        let mut reached = Vec::new();
        for part in mentioned {
            reached.push(self.expr(part));
        }
        let has_self = mentioned
            .iter()
            .any(|it| it.parts().into_iter().any(|it| self.is_self(it)));
        let own = program.target(self.function).candidates();
        let called = &program.files[program.functions[self.function].file].called;
        for name in self.named.keys().filter(|_| !mentioned.is_empty()) {
            let mut fields = self.visible(name);
            fields.retain(|(host, _)| called.contains(*name) || has_self && own.contains(host));
            reached.push(Held::Part(fields));
        }
        self.note(&Held::Tuple(reached), span, Cause::Macro, false);
    }
}
