//! Resolves types as they are written.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::ty::{Bounds, Ty};
use super::{Def, Program};
use crate::domain::Collection;
use crate::ids::{FnId, ScopeId, TypeId};
use crate::ir;
use crate::library::{self, Bound, Class, Layer};

/// Where a type is written.
#[derive(Clone)]
pub(crate) struct Context<'p> {
    scope: ScopeId,
    this: Ty,
    /// The parameters of a struct or an alias.
    parameters: &'p [ir::Generic],
    /// Those of an impl and of a function.
    generics: [&'p [ir::Generic]; 2],
    /// The associated types of an impl.
    types: &'p [(ir::Name, ir::Type)],
}

impl<'p> Context<'p> {
    pub fn of_impl(scope: ScopeId, generics: &'p [ir::Generic]) -> Self {
        Self {
            scope,
            this: Ty::Unknown,
            parameters: &[],
            generics: [generics, &[]],
            types: &[],
        }
    }

    pub(super) fn of_type(scope: ScopeId, id: TypeId, parameters: &'p [ir::Generic]) -> Self {
        Self {
            this: Ty::Named(id, Rc::new([])),
            parameters,
            ..Self::of_impl(scope, &[])
        }
    }
}

pub(crate) struct Signature {
    pub parameters: Vec<Ty>,
    pub output: Ty,
}

/// How many nodes a type may have, aliases expanded. The rest is unknown.
const MAX_NODES: usize = 256;

impl<'p> Program<'p> {
    pub fn context(&self, function: FnId) -> Context<'p> {
        let info = &self.functions[function];
        let owner = info.owner.map(|id| &self.impls[id]);
        Context {
            scope: info.scope,
            this: owner.map_or(Ty::Unknown, |owner| owner.target.clone()),
            parameters: &[],
            types: owner.map_or(&[], |owner| &owner.def.types),
            generics: [
                &info.def.generics,
                owner.map_or(&[], |owner| &owner.def.generics),
            ],
        }
    }

    pub fn signature(&self, function: FnId) -> &Signature {
        let info = &self.functions[function];
        info.signature.get_or_init(|| {
            let context = self.context(function);
            let parameters = info.def.parameters.iter();
            Signature {
                parameters: parameters.map(|it| self.ty(&it.ty, &context)).collect(),
                output: self.ty(&info.def.output, &context),
            }
        })
    }

    /// What each path in a type means.
    pub fn defs_in(&self, scope: ScopeId, written: &'p ir::Type) -> Vec<Def<'p>> {
        let defs = RefCell::new(Vec::new());
        written.any(&|part| {
            if let ir::Type::Path(path) = part {
                (defs.borrow_mut()).extend(self.resolve(scope, &path.segments));
            }
            false
        });
        defs.into_inner()
    }

    pub fn ty(&self, written: &'p ir::Type, context: &Context<'p>) -> Ty {
        Reader {
            program: self,
            fuel: Cell::new(MAX_NODES),
        }
        .ty(written, context)
    }
}

struct Reader<'a, 'p> {
    program: &'a Program<'p>,
    fuel: Cell<usize>,
}

impl<'p> Reader<'_, 'p> {
    fn ty(&self, written: &'p ir::Type, context: &Context<'p>) -> Ty {
        if self.fuel.replace(self.fuel.get().saturating_sub(1)) == 0 {
            return Ty::Unknown;
        }
        match written {
            ir::Type::Reference(inner) | ir::Type::Mutable(inner) => self.ty(inner, context),
            ir::Type::Slice(inner) => Ty::Many(Collection::List, Rc::new(self.ty(inner, context))),
            ir::Type::Tuple(members) if members.is_empty() => Ty::Plain,
            ir::Type::Tuple(members) => Ty::Tuple(self.all(members, context)),
            ir::Type::Bounded(bounds) => match self.bounded(bounds, context, false) {
                Ty::Bounded(told)
                    if told.traits.is_empty() && told.is_module && !told.is_shardable =>
                {
                    Ty::Layer(Layer::Closures)
                }
                other => other,
            },
            ir::Type::Function(output) => Ty::Function(Rc::new(self.ty(output, context))),
            ir::Type::Path(path) => self.named(path, context),
            ir::Type::MutablePointer | ir::Type::Unknown => Ty::Unknown,
        }
    }

    fn all(&self, written: &'p [ir::Type], context: &Context<'p>) -> Rc<[Ty]> {
        written.iter().map(|part| self.ty(part, context)).collect()
    }

    /// The type that these bounds describe. `is_shardable` is set for a parameter to which `#[shardable]` or the derive
    /// adds a `Shardable` bound.
    fn bounded(&self, bounds: &'p [ir::Path], context: &Context<'p>, is_shardable: bool) -> Ty {
        let traits = bounds
            .iter()
            .flat_map(|bound| self.program.traits_named(context.scope, bound));
        let mut told = Bounds {
            traits: traits.collect(),
            is_shardable,
            ..Bounds::default()
        };
        if (told.traits.iter()).any(|id| self.program.traits[*id].is_numeric) {
            return Ty::Plain;
        }
        let mut pending = Vec::from_iter(bounds.iter().rev().map(|bound| (context.scope, bound)));
        let mut seen = Vec::new();
        while let Some((scope, bound)) = pending.pop() {
            let argument = || {
                (bound.arguments.first()).map_or(Ty::Unknown, |argument| self.ty(argument, context))
            };
            for def in self.program.resolve(scope, &bound.segments) {
                let known = match def {
                    Def::Trait(id) if !seen.contains(&id) => {
                        seen.push(id);
                        let info = &self.program.traits[id];
                        pending
                            .extend(info.def.supertraits.iter().map(|above| (info.scope, above)));
                        continue;
                    }
                    Def::Foreign { krate, name, .. } => library::bound(krate, name),
                    _ => continue,
                };
                match known {
                    Some(Bound::Module) => told.is_module = true,
                    Some(Bound::Shardable) => told.is_shardable = true,
                    _ if !told.traits.is_empty() => {}
                    Some(Bound::Plain) => return Ty::Plain,
                    // A hook gives no tensor back, so it is no layer.
                    Some(Bound::Callable) => match bound.arguments.last() {
                        Some(output) if self.ty(output, context).is_plain() => return Ty::Foreign,
                        _ => return Ty::Layer(Layer::Closures),
                    },
                    Some(Bound::Iterates) => {
                        return Ty::Many(Collection::Iter { aligned: false }, Rc::new(argument()));
                    }
                    Some(Bound::Gives) => match argument() {
                        given if given.is_plain() => return given,
                        given => told.gives = Some(given),
                    },
                    None => {}
                }
            }
        }
        Ty::Bounded(Rc::new(told))
    }

    /// `Self::Name` as its impl defines it. That of any other type is known only by its bounds.
    fn associated(&self, path: &'p ir::Path, context: &Context<'p>) -> Ty {
        let (whole, mut own) = (path.segments.join("::"), context.types.iter());
        if let Some((_, ty)) = own.find(|(name, _)| whole.strip_prefix("Self::") == Some(name)) {
            return self.ty(ty, context);
        }
        let mut clauses = context.generics.into_iter().flatten();
        let clause = clauses.find(|clause| *clause.name == whole);
        let declared = self.program.traits.iter().flat_map(|info| {
            let named = info
                .def
                .types
                .iter()
                .filter(|own| *own.name == *path.last());
            named.map(|own| self.bounded(&own.bounds, &Context::of_impl(info.scope, &[]), false))
        });
        // Several traits may declare the name, and then the one that promises least counts.
        match (
            clause.map(|clause| self.bounded(&clause.bounds, context, false)),
            declared.max_by_key(Ty::is_unbounded),
        ) {
            (Some(told), declared) if !told.is_unbounded() || declared.is_none() => told,
            (_, declared) => declared.unwrap_or(Ty::Unknown),
        }
    }

    fn named(&self, path: &'p ir::Path, context: &Context<'p>) -> Ty {
        let first = path.segments.first().map_or("", |first| first);
        let find =
            |all: &'p [ir::Generic]| all.iter().enumerate().find(|(_, it)| *it.name == *first);
        let [of_function, of_impl] = context.generics.map(find);
        match (find(context.parameters), of_function.or(of_impl)) {
            (None, None) if first != "Self" => {}
            _ if path.segments.len() > 1 => return self.associated(path, context),
            (Some((at, own)), _) => {
                return Ty::Parameter(at, Rc::new(self.bounded(&own.bounds, context, true)));
            }
            (_, Some((_, own))) => {
                return self.bounded(&own.bounds, context, of_function.is_none());
            }
            (None, None) => return context.this.clone(),
        }
        let arguments = self.all(&path.arguments, context);
        let defs = self.program.resolve(context.scope, &path.segments);
        let mut meanings = defs.into_iter().filter_map(|def| match def {
            Def::Type(id) => Some(Ty::Named(id, arguments.clone())),
            Def::Alias(scope, alias) => {
                let context = Context {
                    parameters: &alias.generics,
                    ..Context::of_impl(scope, &[])
                };
                let target = self.ty(&alias.target, &context);
                // The target may repeat its arguments, so an alias that has arguments halves the nodes that are left.
                self.fuel
                    .set(self.fuel.get() / if arguments.is_empty() { 1 } else { 2 });
                Some(target.with(&arguments))
            }
            Def::Foreign { krate, name, .. } => {
                Some(self.program.foreign_type(krate, name, &arguments))
            }
            Def::Missing if path.last() == "Result" => {
                Some(self.program.foreign_type("", "Result", &arguments))
            }
            Def::Missing => Some(Ty::Unknown),
            _ => None,
        });
        let first = meanings.next().unwrap_or(Ty::Unknown);
        meanings.fold(first, |one, other| {
            match (one.candidates(), other.candidates()) {
                _ if one == other => one,
                (ones, others) if ones.is_empty() || others.is_empty() => Ty::Unknown,
                (ones, others) => Ty::Twins([ones, others].concat().into()),
            }
        })
    }
}

/// The type of a field that is declared opaque. The derive sees through options and vectors, and no further.
pub(super) fn opaque(written: &ir::Type) -> Ty {
    let ir::Type::Path(path) = written else {
        return Ty::Layer(Layer::Opaque);
    };
    match (path.last(), &path.arguments[..]) {
        ("Option", [inner]) => Ty::Maybe(Rc::new(opaque(inner))),
        ("Vec", [inner]) => Ty::Many(Collection::List, Rc::new(opaque(inner))),
        _ => Ty::Layer(Layer::Opaque),
    }
}

impl Program<'_> {
    /// Whether the types of a crate hold only the tensors that their type arguments do.
    fn is_tensorless(&self, krate: &str) -> bool {
        library::is_tensorless(krate) || self.tensorless.contains(krate)
    }

    fn foreign_type(&self, krate: &str, name: &str, arguments: &[Ty]) -> Ty {
        let argument = |at: usize| Rc::new(arguments.get(at).cloned().unwrap_or(Ty::Unknown));
        let Some((class, _)) = library::class(krate, name) else {
            return match self.is_tensorless(krate) && arguments.iter().all(Ty::is_plain) {
                true => Ty::Inert,
                false if krate.is_empty() => Ty::Unknown,
                false => Ty::Foreign,
            };
        };
        match class {
            Class::Plain => Ty::Plain,
            Class::Inert => Ty::Inert,
            Class::Tensor => Ty::Tensor,
            Class::Device => Ty::Device,
            Class::Layer(layer) => Ty::Layer(layer),
            Class::Builder => Ty::Builder,
            Class::Maybe if arguments.is_empty() => Ty::Inert,
            Class::Maybe => Ty::Maybe(argument(0)),
            Class::Pointer | Class::SharedPointer | Class::Guard => (*argument(0)).clone(),
            Class::List => Ty::Many(Collection::List, argument(0)),
            Class::Range => Ty::Many(Collection::Iter { aligned: false }, Rc::new(Ty::Inert)),
            Class::Map => Ty::Many(Collection::Map, argument(1)),
            Class::Cell => Ty::Many(Collection::Cell, argument(0)),
        }
    }
}
