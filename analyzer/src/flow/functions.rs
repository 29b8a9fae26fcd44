//! Paths as values, and calls of them.

use std::rc::Rc;

use super::closures::Callable;
use super::methods::Invocation;
use super::{Arg, Flow, Val};
use crate::domain::{HOST, Kind};
use crate::ids::{ScopeId, TypeId};
use crate::ir::{self, Expr, ExprKind, Span};
use crate::library::{self, Class, Function, Layer};
use crate::program::{Context, Def, Ty};
use crate::report::Purpose;

impl<'p> Flow<'_, 'p> {
    /// What a path means in the running function.
    pub(super) fn meanings(&self, path: &'p ir::Path) -> Vec<Def<'p>> {
        self.program.meanings(self.frame.function, path)
    }

    pub(super) fn path(&mut self, path: &'p ir::Path, span: Span) -> Val {
        self.choose(self.meanings(path).into_iter(), |flow, def| {
            flow.named(path, def, span)
        })
    }

    fn named(&mut self, path: &'p ir::Path, def: Def<'p>, span: Span) -> Val {
        let (types, is_constant) = (
            &self.program.types,
            path.last().starts_with(char::is_uppercase),
        );
        let has_fields = |id: TypeId, variant| {
            types[id]
                .def
                .fields
                .iter()
                .any(|field| field.variant == variant)
        };
        let value = match def {
            Def::Value(scope, value) => Some(self.global(scope, value, span)),
            Def::Type(id) if !has_fields(id, 0) => Some(self.construct(id, 0, &[], span)),
            Def::Variant(id, variant) if !has_fields(id, variant) => {
                Some(self.construct(id, variant, &[], span))
            }
            _ if !is_constant => None,
            Def::Foreign { krate, owner, name } => constant(krate, owner, name),
            Def::Associated(Some(id), _) if types[id].facts.tensors => Some(Val::Blank),
            Def::Missing | Def::Associated(..) => Some(Val::Plain),
            _ => None,
        };
        value.unwrap_or_else(|| {
            let known = self.callables.position(|known| match known {
                Callable::Path(other, other_def) => {
                    std::ptr::eq(*other, path) && same(other_def, &def)
                }
                Callable::Closure(..) => false,
            });
            let id = known.unwrap_or_else(|| self.callables.push(Callable::Path(path, def)));
            Val::Callable(Rc::new([id]))
        })
    }

    /// A constant or a static. Only the host can be named before the program runs, but a cell can be filled later.
    fn global(&mut self, scope: ScopeId, value: &'p ir::Value, span: Span) -> Val {
        let ty = self.program.ty(&value.ty, &Context::of_impl(scope, &[]));
        if ty == Ty::Device && !value.is_mutable {
            return Val::Device(HOST);
        }
        let source = self.source(Kind::Stored, Rc::from(&*value.name), span);
        self.sources[source].unplaced = Some(source);
        self.sources[source].is_fixed = !self.program.facts(&ty).tensors;
        self.instance(&ty, source)
    }

    pub(super) fn call_expr(
        &mut self,
        function: &'p Expr,
        arguments: &'p [Expr],
        span: Span,
    ) -> Val {
        let ExprKind::Path(path) = &function.kind else {
            let (callee, arguments) = (self.operand(function), self.operands(arguments));
            return self.call(&callee, &arguments, span);
        };
        let defs = self.meanings(path);
        // Each tensor written in `Tensor::cat(&[a, b], 0)` is an operand that can be pointed at.
        let function = match defs[..] {
            [Def::Foreign { krate, owner, name }] => library::function(krate, owner, name),
            _ => None,
        };
        let listed = (arguments.first().and_then(elements))
            .filter(|list| list.len() > 1 && function == Some(Function::Concatenates));
        let operands = match listed {
            Some(elements) => [self.operands(elements), self.operands(&arguments[1..])].concat(),
            None => self.operands(arguments),
        };
        if listed.is_some() {
            return self.compute(path.last(), Purpose::Other, &operands, span);
        }
        self.choose(defs.iter(), |flow, def| {
            flow.call_def(path, def, &operands, span)
        })
    }

    pub(super) fn call_def(
        &mut self,
        path: &'p ir::Path,
        def: &Def<'p>,
        arguments: &[Arg],
        span: Span,
    ) -> Val {
        match *def {
            Def::Function(function) if self.program.is_method(function) => {
                self.call_as_method(path.last(), arguments, span)
            }
            Def::Function(function) => self.call_function(function, arguments, span),
            Def::Type(id) => self.construct(id, 0, arguments, span),
            Def::Variant(id, variant) => self.construct(id, variant, arguments, span),
            Def::Associated(Some(id), "default") => {
                self.default_of(&Ty::Named(id, Rc::new([])), 0, span)
            }
            Def::Value(scope, value) => {
                let callee = Arg::new(self.global(scope, value, span), span);
                self.call(&callee, arguments, span)
            }
            Def::Associated(None, name)
                if let own @ [first, ..] = &self.program.implementations(name)[..]
                    && !self.program.is_method(*first) =>
            {
                self.call_any(own, arguments, span)
            }
            Def::Associated(_, name)
                if arguments
                    .first()
                    .is_some_and(|first| self.carries(&first.value)) =>
            {
                self.call_as_method(name, arguments, span)
            }
            Def::Foreign { krate, owner, name } => match self
                .call_foreign(krate, owner, name, arguments, span)
            {
                Some(value) => value,
                None => {
                    self.unknown_call(&format!("`{}`", path.segments.join("::")), arguments, span)
                }
            },
            _ => self.unknown_call(&format!("`{}`", path.segments.join("::")), arguments, span),
        }
    }

    /// `Type::method(receiver, ..)`, which `#[shardable]` does not route.
    pub(super) fn call_as_method(&mut self, name: &str, arguments: &[Arg], span: Span) -> Val {
        let Some((receiver, arguments)) = arguments.split_first() else {
            return Val::Never;
        };
        self.invoke(&Invocation::unrouted(receiver, name, arguments, span))
    }

    /// A struct has been made.
    pub(super) fn made(&mut self, record: &Val, span: Span) {
        if let Val::Record(id, fields) = record {
            self.tell(super::Event::Makes(*id, fields), span);
        }
        let is_model =
            matches!(record, Val::Record(id, _) if self.program.types[*id].def.is_split());
        if is_model && matches!(self.task.viewpoint, super::Viewpoint::Methods(_)) {
            self.join_children(record, span);
        }
        self.dispose(record, span);
    }

    fn construct(&mut self, id: TypeId, variant: usize, arguments: &[Arg], span: Span) -> Val {
        let (info, mut given) = (&self.program.types[id], arguments.iter());
        let fields = info.def.fields.iter().zip(&info.fields).map(|(field, ty)| {
            let argument = (field.variant == variant).then(|| given.next()).flatten();
            argument.map_or(Val::Never, |argument| {
                self.conform(&argument.value, ty, argument.span)
            })
        });
        let record = Val::Record(id, fields.collect());
        self.made(&record, span);
        self.bounded(record)
    }
}

/// The value of a constant or a variant of another crate, unless it is one to call.
fn constant(krate: &str, owner: &str, name: &str) -> Option<Val> {
    let is_weightless = |name: &&str| {
        matches!(
            library::class(krate, name),
            Some((Class::Layer(Layer::Weightless), _))
        )
    };
    Some(match library::function(krate, owner, name) {
        Some(Function::Host) => Val::Device(HOST),
        Some(Function::Lacks) if name == "None" => Val::maybe(Val::Never),
        Some(_) => return None,
        None if [owner, name].iter().any(is_weightless) => {
            Val::Object(Ty::Layer(Layer::Weightless), HOST)
        }
        None => Val::Plain,
    })
}

/// The elements of `[a, b]`, `vec![a, b]` or a reference to one.
fn elements(expr: &Expr) -> Option<&[Expr]> {
    match &expr.kind {
        ExprKind::Borrow(inner) => elements(inner),
        ExprKind::List(elements) => Some(elements),
        _ => None,
    }
}

fn same(one: &Def, other: &Def) -> bool {
    match (one, other) {
        (Def::Function(one), Def::Function(other)) => one == other,
        _ => std::mem::discriminant(one) == std::mem::discriminant(other),
    }
}
