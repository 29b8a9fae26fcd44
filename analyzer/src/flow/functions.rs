//! Paths as values, calls of them, and the making of structs.

use std::rc::Rc;

use super::stack::Callable;
use super::{Arg, Event, Flow, Val};
use crate::domain::{Access, HOST, Kind};
use crate::ids::{ScopeId, TypeId};
use crate::ir::{self, Expr, ExprKind, Span};
use crate::library::{self, Class, Function, Layer};
use crate::program::{Context, Def, Ty};
use crate::report::Purpose;

impl<'p> Flow<'_, 'p> {
    /// What a path means in the running function.
    pub(super) fn meanings(&self, path: &'p ir::Path) -> Vec<Def<'p>> {
        self.program.meanings(self.stack.frame.function, path)
    }

    pub(super) fn path(&mut self, path: &'p ir::Path, span: Span) -> Val {
        let defs = self.meanings(path).into_iter();
        self.choose(defs, |flow, def| flow.named(path, def, span))
    }

    fn named(&mut self, path: &'p ir::Path, def: Def<'p>, span: Span) -> Val {
        let types = &self.program.types;
        let is_unit = |(id, at): &(TypeId, usize)| {
            (types[*id].def.fields.iter()).all(|field| field.variant != *at)
        };
        let value = match def {
            Def::Value(scope, value) => Some(self.global(scope, value, span)),
            _ if let Some(unit) = def.variant().filter(is_unit) => {
                Some(self.construct(unit, &[], span))
            }
            _ if !path.last().starts_with(char::is_uppercase) => None,
            Def::Foreign { krate, owner, name } => constant(krate, owner, name),
            Def::Associated(Some(id), _) if types[id].facts.tensors => Some(Val::Blank),
            Def::Missing | Def::Associated(..) => Some(Val::Plain),
            _ => None,
        };
        value.unwrap_or_else(|| {
            let callables = &mut self.stack.callables;
            let known = callables.position(|known| {
                matches!(known, Callable::Path(other, own) if std::ptr::eq(*other, path) && same(own, &def))
            });
            let id = known.unwrap_or_else(|| callables.push(Callable::Path(path, def)));
            Val::Callable(Rc::new([id]))
        })
    }

    /// A constant or a static. Only the host can be named before the program runs, but a cell can be filled later.
    fn global(&mut self, scope: ScopeId, value: &'p ir::Value, span: Span) -> Val {
        let ty = self.program.ty(&value.ty, &Context::of_impl(scope, &[]));
        if ty == Ty::Device && !value.is_mutable {
            return Val::Device(HOST);
        }
        let source = self.source(Kind::Stored, &value.name, span);
        self.state[source].unplaced = Some(source);
        self.state[source].is_fixed = !self.program.facts(&ty).tensors;
        self.state.instance(&ty, source)
    }

    pub(super) fn call_expr(&mut self, callee: &'p Expr, arguments: &'p [Expr], span: Span) -> Val {
        let ExprKind::Path(path) = &callee.kind else {
            let (callee, arguments) = (self.operand(callee), self.operands(arguments));
            return self.call(&callee, &arguments, span);
        };
        let defs = self.meanings(path);
        // Each tensor written in `Tensor::cat(&[a, b], 0)` is an operand that can be pointed at.
        if let [Def::Foreign { krate, owner, name }] = defs[..]
            && library::function(krate, owner, name) == Some(Function::Concatenates)
            && let Some(listed @ [_, _, ..]) = arguments.first().and_then(Expr::elements)
        {
            let operands = [self.operands(listed), self.operands(&arguments[1..])].concat();
            return self.compute(path.last(), Purpose::Other, &operands, span);
        }
        let operands = self.operands(arguments);
        self.choose(defs.iter(), |flow, def| {
            flow.call_def(path, def, &operands, span)
        })
    }

    pub(super) fn call_def(
        &mut self,
        path: &ir::Path,
        def: &Def<'p>,
        given: &[Arg],
        span: Span,
    ) -> Val {
        let program = self.program;
        match *def {
            Def::Function(id) if program.is_method(id) => {
                self.call_as_method(path.last(), given, span)
            }
            Def::Function(id) => self.call_function(id, given, span),
            _ if let Some(variant) = def.variant() => self.construct(variant, given, span),
            Def::Associated(Some(id), "default") => {
                self.default_of(&Ty::Named(id, [].into()), 0, span)
            }
            Def::Value(scope, value) => {
                let callee = self.global(scope, value, span).at(span);
                self.call(&callee, given, span)
            }
            Def::Associated(None, name)
                if let own @ [first, ..] = &program.implementations(name)[..]
                    && !program.is_method(*first) =>
            {
                self.call_any(own, given, span)
            }
            Def::Associated(_, name)
                if !given.is_empty() && self.state.carries(&given[0].value) =>
            {
                self.call_as_method(name, given, span)
            }
            Def::Foreign { krate, owner, name }
                if let Some(value) = self.call_foreign((krate, owner, name), given, span) =>
            {
                value
            }
            _ => self.unknown_call(&format!("`{}`", path.segments.join("::")), given, span),
        }
    }

    /// `Type::method(receiver, ..)`, which `#[shardable]` does not route.
    pub(super) fn call_as_method(&mut self, name: &str, arguments: &[Arg], span: Span) -> Val {
        match arguments {
            [receiver, rest @ ..] => self.call_unrouted(receiver, name, rest, span),
            [] => Val::Never,
        }
    }

    /// `Name { .. }`
    pub(super) fn record(
        &mut self,
        path: &'p ir::Path,
        fields: &'p [(ir::Name, Expr)],
        rest: Option<&'p Expr>,
        span: Span,
    ) -> Val {
        let given = fields.iter().map(|(_, field)| field).chain(rest);
        let given: Vec<_> = given.map(|field| self.operand(field)).collect();
        let Some((id, variant)) = self.meanings(path).iter().find_map(Def::variant) else {
            let held = Val::Tuple(given.into_iter().map(|field| field.value).collect());
            let held = Val::pair(self.call_back(&held, span), held);
            return self.state.unknown_part(&held, true);
        };
        let defs = self.program.types[id].def.fields.iter().enumerate();
        let ordered = defs
            .filter(|(_, field)| field.variant == variant)
            .map(|(at, field)| {
                match (
                    fields.iter().position(|(name, _)| *name == field.name),
                    given.get(fields.len()),
                ) {
                    (Some(at), _) => given[at].clone(),
                    (None, Some(rest)) => {
                        (self.state.project(&rest.value, Access::Field(at))).at(rest.span)
                    }
                    (None, None) => Val::Never.at(span),
                }
            });
        let ordered: Vec<_> = ordered.collect();
        self.construct((id, variant), &ordered, span)
    }

    /// Makes a struct or a variant of its fields, in their order.
    fn construct(&mut self, (id, variant): (TypeId, usize), given: &[Arg], span: Span) -> Val {
        let (info, mut given) = (&self.program.types[id], given.iter());
        let fields = info.typed().map(|(field, ty)| {
            let given = (field.variant == variant).then(|| given.next()).flatten();
            given.map_or(Val::Never, |given| {
                self.conform(&given.value, ty, given.span)
            })
        });
        let record = Val::Record(id, fields.collect());
        self.tell(Event::Makes(id, record.parts()), span);
        if info.def.is_split() && self.task.subject().is_some() {
            self.join_children(&record, span);
        }
        self.dispose(&record, span);
        self.state.bounded(record)
    }
}

/// The value of a constant or a variant of another crate, unless it is one to call.
fn constant(krate: &str, owner: &str, name: &str) -> Option<Val> {
    let class = |name| library::class(krate, name).map(|(class, _)| class);
    Some(match library::function(krate, owner, name) {
        Some(Function::Host) => Val::Device(HOST),
        Some(Function::Lacks) if name == "None" => Val::maybe(Val::Never),
        Some(_) => return None,
        None if [class(owner), class(name)].contains(&Some(Class::Layer(Layer::Weightless))) => {
            Val::Object(Ty::Layer(Layer::Weightless), HOST)
        }
        None => Val::Plain,
    })
}

fn same(one: &Def, other: &Def) -> bool {
    match (one, other) {
        (Def::Function(one), Def::Function(other)) => one == other,
        _ => std::mem::discriminant(one) == std::mem::discriminant(other),
    }
}
