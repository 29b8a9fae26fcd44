//! Paths as values, and calls of them.

use std::rc::Rc;

use super::calls::Callable;
use super::joins::Cause;
use super::methods::Invocation;
use super::source::{HOST, Kind, Source};
use super::value::Val;
use super::{Arg, Flow};
use crate::foreign::{self, Layer};
use crate::ir::{self, Expr, ExprKind, Receiver, Span};
use crate::program::{Collection, Context, Def, Ty};
use crate::routing::Route;

impl<'p> Flow<'_, 'p> {
    /// What a path means in the running function.
    pub(super) fn meanings(&self, path: &'p ir::Path) -> Vec<Def<'p>> {
        let function = &self.program.functions[self.frame.function];
        let owner = function.owner.map(|owner| &self.program.impls[owner]);
        let is_generic = |name: &ir::Name| {
            function
                .def
                .generics
                .iter()
                .chain(owner.iter().flat_map(|owner| &owner.def.generics))
                .any(|generic| generic.name == *name)
        };
        let this = || {
            owner
                .map(|owner| owner.target.candidates())
                .unwrap_or_default()
                .into_iter()
        };
        let defs: Vec<_> = match &path.segments[..] {
            [first] if &**first == "Self" => this().map(Def::Type).collect(),
            [first, name] if &**first == "Self" => this()
                .flat_map(|id| self.program.associated(id, name))
                .collect(),
            [first, name] if is_generic(first) => vec![Def::Associated(None, name)],
            segments => self.program.resolve(function.scope, segments),
        };
        let defs: Vec<_> = defs
            .into_iter()
            .filter(|def| !matches!(def, Def::Module(_) | Def::Trait(_)))
            .collect();
        if defs.is_empty() {
            vec![Def::Missing]
        } else {
            defs
        }
    }

    pub(super) fn path(&mut self, path: &'p ir::Path, span: Span) -> Val {
        let name = path.last();
        let is_constant = name.starts_with(char::is_uppercase);
        self.choose(self.meanings(path).into_iter(), |flow, def| match def {
            Def::Foreign { name: "None", .. } => Val::maybe(Val::Never),
            Def::Foreign { owner: "Device", name: "Cpu", .. } => Val::Device(HOST),
            Def::Foreign { krate, owner, .. } if is_constant && [owner, name].iter().any(|name| foreign::layer(krate, name) == Some(Layer::Weightless)) => Val::Object(Ty::Layer(Layer::Weightless), HOST),
            Def::Foreign { .. } | Def::Missing | Def::Associated(..) if is_constant && !matches!(name, "Some" | "Ok" | "Err") => if flow.proving() && matches!(def, Def::Missing) { Val::Lost } else { Val::Plain },
            Def::Value(scope, ty) => {
                let source = flow.source(Kind::Stored, name.into(), span);
                flow.instance(&flow.program.ty(ty, &Context::of_impl(scope, &[])), source)
            }
            Def::Type(id) if flow.program.types[id].fields.is_empty() => Val::Record(id, Rc::new([])),
            Def::Variant(id, variant) if flow.program.types[id].def.fields.iter().all(|field| field.variant != variant) => flow.construct(id, variant, &[]),
            def => {
                let known = flow.callables.iter().position(|known| matches!(known, Callable::Path(other, other_def) if std::ptr::eq(*other, path) && same(other_def, &def)));
                Val::Callable(Rc::new([known.unwrap_or_else(|| {
                    flow.callables.push(Callable::Path(path, def));
                    flow.callables.len() - 1
                })]))
            }
        })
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
        let listed = arguments
            .first()
            .filter(|_| {
                matches!(
                    defs[..],
                    [Def::Foreign {
                        owner: "Tensor",
                        name: "cat" | "stack",
                        ..
                    }]
                )
            })
            .and_then(elements);
        let operands = match listed {
            Some(elements) => [self.operands(elements), self.operands(&arguments[1..])].concat(),
            None => self.operands(arguments),
        };
        if listed.is_some() {
            return self.compute(path.last(), &operands, span);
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
            Def::Function(function)
                if self.program.functions[function].def.receiver != Receiver::None =>
            {
                self.call_as_method(path.last(), arguments, span)
            }
            Def::Function(function) => self.call_function(function, arguments, span),
            Def::Type(id) => self.construct(id, 0, arguments),
            Def::Variant(id, variant) => self.construct(id, variant, arguments),
            Def::Associated(Some(id), "default") => self.hollow(&Ty::Named(id, Rc::new([])), 0),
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
    fn call_as_method(&mut self, name: &str, arguments: &[Arg], span: Span) -> Val {
        let Some((receiver, arguments)) = arguments.split_first() else {
            return Val::Never;
        };
        self.invoke(&Invocation::unrouted(receiver, name, arguments, span))
    }

    fn construct(&mut self, id: usize, variant: usize, arguments: &[Arg]) -> Val {
        let mut given = arguments.iter().map(|argument| argument.value.clone());
        let fields = self.program.types[id].def.fields.iter().map(|field| {
            if field.variant == variant {
                given.next().unwrap_or(Val::Never)
            } else {
                Val::Never
            }
        });
        self.bounded(Val::Record(id, fields.collect()))
    }

    fn call_foreign(
        &mut self,
        krate: &str,
        owner: &str,
        name: &str,
        arguments: &[Arg],
        span: Span,
    ) -> Option<Val> {
        let is_bare = krate.is_empty();
        if (is_bare || foreign::is_std(krate) || krate == "anyhow" || name == "Ok")
            && let Some(value) = self.call_std(owner, name, arguments, span)
        {
            return Some(value);
        }
        let layer = foreign::layer(krate, owner);
        if foreign::is_candle(krate)
            || is_bare
                && (matches!(owner, "Tensor" | "Var" | "Device" | "Module" | "ModuleT")
                    || layer.is_some())
        {
            return self.call_candle(owner, name, layer, arguments, span);
        }
        // These start empty, and what is taken out of them was put in through another name.
        let is_container = matches!(
            owner,
            "mpsc" | "LinkedList" | "MaybeUninit" | "Weak" | "ptr"
        );
        let is_harmless = foreign::is_std(krate) && !is_container
            || foreign::is_inert(krate)
            || foreign::is_primitive(owner)
            || foreign::is_setting(owner)
            || foreign::is_hostside(owner);
        let is_given_any = arguments.iter().any(|argument| {
            self.carries(&argument.value) || matches!(argument.value, Val::Callable(_))
        });
        match (
            is_harmless || is_bare && matches!(owner, "Vec" | "Option" | "Clone"),
            is_given_any,
        ) {
            (true, false) => Some(Val::Plain),
            (true, true)
                if owner.starts_with(char::is_uppercase)
                    && !foreign::is_primitive(owner)
                    && !name.starts_with("from")
                    && name != "new" =>
            {
                Some(self.call_as_method(name, arguments, span))
            }
            (true, true) if foreign::is_primitive(owner) => Some(Val::Plain),
            _ => None,
        }
    }

    fn call_std(&mut self, owner: &str, name: &str, arguments: &[Arg], span: Span) -> Option<Val> {
        let first = arguments.first().map(|first| first.value.clone());
        Some(match (owner, name, arguments) {
            (_, "Some" | "Ok", [inner]) => Val::maybe(inner.value.clone()),
            (_, "Err", _) => Val::maybe(Val::Never),
            ("" | "mem", "drop", _) | ("Default", "default", _) => Val::Plain,
            ("Box" | "Arc" | "Rc", "new" | "from", [_]) | ("Cow", "Owned" | "Borrowed", [_]) => {
                first?
            }
            (
                "Vec" | "VecDeque" | "HashSet" | "BTreeSet",
                "new" | "with_capacity" | "default",
                _,
            ) => Val::list(Val::Never),
            ("Vec" | "VecDeque", "from" | "from_iter", [items]) => {
                let (item, _) = self.items(&items.value, span);
                Val::list(self.shift(&item.uncounted()))
            }
            ("HashMap" | "BTreeMap", "new" | "with_capacity" | "default", _) => {
                Val::Many(Collection::Map, Rc::new(Val::Never))
            }
            (
                "Mutex" | "RwLock" | "RefCell" | "Cell" | "OnceCell" | "OnceLock",
                "new" | "default",
                _,
            ) => Val::Many(
                Collection::Cell,
                Rc::new(match first {
                    Some(value) if value.is_scalar() => Val::Plain,
                    _ => self.opaque(Source {
                        many: true,
                        ..Source::new(
                            Kind::Unknown,
                            format!("a `{owner}`").into(),
                            self.locate(span),
                        )
                    }),
                }),
            ),
            ("mem", "take", [target]) => self.load(&target.value),
            ("mem", "replace", [target, new]) => {
                let old = self.load(&target.value);
                self.write(&target.value, new.value.clone(), span);
                old
            }
            ("mem", "swap", [one, other]) => {
                let values = [&other.value, &one.value].map(|target| self.load(target));
                [one, other]
                    .into_iter()
                    .zip(values)
                    .for_each(|(target, value)| self.write(&target.value, value, span));
                Val::Plain
            }
            ("iter", "once" | "repeat" | "repeat_n", [_, ..]) => Val::iter(first?, false),
            ("iter", "empty", _) => Val::iter(Val::Never, false),
            ("iter", "zip", [_, _]) => self.call_as_method(name, arguments, span),
            _ => return None,
        })
    }

    fn call_candle(
        &mut self,
        owner: &str,
        name: &str,
        layer: Option<Layer>,
        arguments: &[Arg],
        span: Span,
    ) -> Option<Val> {
        let first = arguments.first().map(|first| self.load(&first.value));
        if arguments
            .iter()
            .any(|argument| matches!(argument.value, Val::Callable(_)))
        {
            return None;
        }
        Some(match (owner, name, first) {
            ("Device", _, Some(Val::Device(_)))
            | ("Module" | "ModuleT", ..)
            | (_, "forward" | "forward_t", _) => self.call_as_method(name, arguments, span),
            // Where the attribute is imported, the crate's name resolves to that, and so is the owner.
            ("" | "shardable", "transfer", Some(_)) => self.invoke(&Invocation {
                route: Some(Route::Bridge),
                ..Invocation::unrouted(&arguments[0], "to_device", &arguments[1..], span)
            }),
            (_, "device_of", Some(child)) => Val::maybe(Val::Device(child.source()?)),
            ("Device", ..) => Val::maybe(Val::Device(self.source(
                Kind::Unknown,
                "a new device".into(),
                span,
            ))),
            ("Tensor", "cat" | "stack" | "meshgrid", Some(list)) => {
                let (item, _) = self.items(&list, span);
                let result = self.compute(
                    name,
                    &[Arg {
                        value: Val::list(item),
                        span: arguments[0].span,
                    }],
                    span,
                );
                if name == "meshgrid" {
                    Val::maybe(Val::list(self.inside_of(&result)))
                } else {
                    result
                }
            }
            // Only the device counts: the rest is data on the host.
            (
                "Tensor",
                "new" | "from_vec" | "from_slice" | "from_iter" | "zeros" | "ones" | "full"
                | "arange" | "arange_step" | "rand" | "randn" | "eye" | "tril2" | "triu2",
                Some(_),
            ) => self.compute(name, &arguments[arguments.len() - 1..], span),
            ("Tensor", _, Some(Val::Tensor(_))) => self.call_as_method(name, arguments, span),
            _ if layer == Some(Layer::Weightless) => {
                Val::Object(Ty::Layer(Layer::Weightless), HOST)
            }
            _ if layer.is_some()
                || name.starts_with(char::is_uppercase) && owner != "Tensor"
                || foreign::is_hostside(owner) =>
            {
                match (self.join(Cause::Operation, name, arguments, span), layer) {
                    (Some(source), Some(layer)) => Val::Object(Ty::Layer(layer), source),
                    (None, Some(layer)) => Val::Object(
                        Ty::Layer(layer),
                        self.source(Kind::Stored, format!("a new `{owner}`").into(), span),
                    ),
                    _ => Val::Plain,
                }
            }
            _ if arguments
                .iter()
                .any(|argument| self.carries(&argument.value)) =>
            {
                // A `VarBuilder`, or a reader, is not a tensor: what is made from it is not known.
                let is_tensor = |flow: &mut Self, argument: &Arg| {
                    flow.load(&argument.value)
                        .any(&|part| matches!(part, Val::Tensor(_) | Val::Device(_) | Val::Lost))
                };
                if !arguments.iter().any(|argument| is_tensor(self, argument))
                    && !matches!(owner, "Tensor" | "ops" | "loss" | "rotary_emb")
                {
                    return None;
                }
                self.compute(name, arguments, span)
            }
            ("Tensor" | "Var", ..)
                if arguments
                    .iter()
                    .all(|argument| argument.value != Val::Never) =>
            {
                Val::maybe(Val::Tensor(HOST))
            }
            // A free function may make a tensor out of plain data, on a device of its choosing.
            _ if !owner.starts_with(char::is_uppercase) => return None,
            _ => Val::Plain,
        })
    }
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
