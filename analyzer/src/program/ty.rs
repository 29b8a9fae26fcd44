//! Types, reduced to how they hold tensors. References and pointers leave no trace.

use std::cell::Cell;
use std::rc::Rc;

use super::{Def, FnId, Program, ScopeId, TraitId, TypeId};
use crate::foreign::{self, Layer};
use crate::ir;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Ty {
    /// Holds no tensor, and is `Shardable`.
    Plain,
    /// Holds no tensor, and is not `Shardable`.
    Inert,
    Tensor,
    Device,
    Layer(Layer),
    /// `Option` or `Result`.
    Maybe(Rc<Ty>),
    Many(Collection, Rc<Ty>),
    Tuple(Rc<[Ty]>),
    /// A struct or an enum of the program, with its type arguments.
    Named(TypeId, Rc<[Ty]>),
    /// Twins under `#[cfg]`.
    Twins(Rc<[TypeId]>),
    /// A type known only by its traits; those of the program are listed.
    Bounded(Rc<[TraitId]>),
    /// A type parameter of a struct, and what its bounds tell.
    Parameter(usize, Rc<Ty>),
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Collection {
    List,
    Map,
    /// A lock or a cell, whose contents can change behind any reference.
    Cell,
    /// An iterator. It is `aligned` while its nth item is the nth of the list that it came from.
    Iter {
        aligned: bool,
    },
}

impl Ty {
    /// The structs and enums that it may be.
    pub fn candidates(&self) -> Vec<TypeId> {
        match self {
            Self::Named(id, _) => vec![*id],
            Self::Twins(ids) => ids.to_vec(),
            _ => Vec::new(),
        }
    }

    /// The types directly inside it, not counting fields.
    pub fn parts(&self) -> &[Ty] {
        match self {
            Self::Maybe(inner) | Self::Many(_, inner) | Self::Parameter(_, inner) => {
                std::slice::from_ref(inner)
            }
            Self::Tuple(parts) | Self::Named(_, parts) => parts,
            _ => &[],
        }
    }

    pub fn any(&self, test: &impl Fn(&Ty) -> bool) -> bool {
        test(self) || self.parts().iter().any(|part| part.any(test))
    }

    /// Whether this is a trait object, a closure or a bounded parameter, which hides the type behind it.
    pub fn is_erased(&self) -> bool {
        matches!(self, Ty::Layer(Layer::Closures) | Ty::Bounded(_))
    }

    /// Puts a struct's type arguments into the type of one of its fields.
    pub fn with(&self, arguments: &[Ty]) -> Ty {
        let all = |parts: &[Ty]| parts.iter().map(|part| part.with(arguments)).collect();
        match self {
            Self::Parameter(at, bounds) => arguments.get(*at).unwrap_or(bounds).clone(),
            Self::Maybe(inner) => Self::Maybe(Rc::new(inner.with(arguments))),
            Self::Many(kind, inner) => Self::Many(*kind, Rc::new(inner.with(arguments))),
            Self::Tuple(parts) => Self::Tuple(all(parts)),
            Self::Named(id, parts) => Self::Named(*id, all(parts)),
            other => other.clone(),
        }
    }
}

/// Where a type is written.
#[derive(Clone)]
pub(crate) struct Context<'p> {
    scope: ScopeId,
    this: Ty,
    /// The parameters of a struct or an alias.
    parameters: &'p [ir::Generic],
    /// Those of an impl and of a function.
    generics: [&'p [ir::Generic]; 2],
}

impl<'p> Context<'p> {
    pub fn of_impl(scope: ScopeId, generics: &'p [ir::Generic]) -> Self {
        Self {
            scope,
            this: Ty::Unknown,
            parameters: &[],
            generics: [generics, &[]],
        }
    }

    pub(super) fn of_type(scope: ScopeId, id: TypeId, parameters: &'p [ir::Generic]) -> Self {
        Self {
            scope,
            this: Ty::Named(id, Rc::new([])),
            parameters,
            generics: [&[]; 2],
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
            Signature {
                parameters: info
                    .def
                    .parameters
                    .iter()
                    .map(|parameter| self.ty(&parameter.ty, &context))
                    .collect(),
                output: self.ty(&info.def.output, &context),
            }
        })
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
            ir::Type::Tuple(members) => Ty::Tuple(
                members
                    .iter()
                    .map(|member| self.ty(member, context))
                    .collect(),
            ),
            ir::Type::Bounded(bounds) => match self.bounded(bounds, context) {
                Ty::Bounded(traits)
                    if traits.is_empty()
                        && bounds
                            .iter()
                            .any(|bound| matches!(bound.last(), "Module" | "ModuleT")) =>
                {
                    Ty::Layer(Layer::Closures)
                }
                other => other,
            },
            ir::Type::Path(path) => self.named(path, context),
            ir::Type::Unknown => Ty::Unknown,
        }
    }

    fn bounded(&self, bounds: &'p [ir::Path], context: &Context<'p>) -> Ty {
        let traits: Rc<[_]> = bounds
            .iter()
            .flat_map(|bound| self.program.traits_named(context.scope, bound))
            .collect();
        if traits.iter().any(|id| self.program.traits[*id].is_numeric) {
            return Ty::Plain;
        }
        let told = bounds
            .iter()
            .filter(|_| traits.is_empty())
            .find_map(|bound| {
                let argument = || {
                    bound
                        .arguments
                        .first()
                        .map_or(Ty::Unknown, |argument| self.ty(argument, context))
                };
                Some(match bound.last() {
                    "Into" | "AsRef" | "AsMut" | "Borrow" | "Deref" => argument(),
                    "Iterator" | "IntoIterator" | "ExactSizeIterator" | "DoubleEndedIterator" => {
                        Ty::Many(Collection::Iter { aligned: false }, Rc::new(argument()))
                    }
                    "Fn" | "FnMut" | "FnOnce" => Ty::Layer(Layer::Closures),
                    "WithDType" | "FloatDType" | "Dim" | "Dims" | "ShapeWithOneHole" | "Float"
                    | "Copy" | "ToString" | "Read" | "Write" | "Rng" | "Error" => Ty::Plain,
                    _ => return None,
                })
            });
        told.unwrap_or(Ty::Bounded(traits))
    }

    fn named(&self, path: &'p ir::Path, context: &Context<'p>) -> Ty {
        let first = path.segments.first().map_or("", |first| first);
        let parameter = context
            .parameters
            .iter()
            .position(|generic| *generic.name == *first);
        let generic = context
            .generics
            .iter()
            .copied()
            .flatten()
            .find(|generic| *generic.name == *first);
        match (parameter, generic) {
            (None, None) if first != "Self" => {}
            _ if path.segments.len() > 1 => return Ty::Unknown,
            (Some(at), _) => {
                return Ty::Parameter(
                    at,
                    Rc::new(self.bounded(&context.parameters[at].bounds, context)),
                );
            }
            (_, Some(generic)) => return self.bounded(&generic.bounds, context),
            (None, None) => return context.this.clone(),
        }
        let arguments: Rc<[Ty]> = path
            .arguments
            .iter()
            .map(|argument| self.ty(argument, context))
            .collect();
        let defs = self.program.resolve(context.scope, &path.segments);
        let mut meanings = defs.into_iter().filter_map(|def| match def {
            Def::Type(id) => Some(Ty::Named(id, arguments.clone())),
            Def::Alias(scope, alias) => {
                let context = Context {
                    scope,
                    this: Ty::Unknown,
                    parameters: &alias.generics,
                    generics: [&[]; 2],
                };
                let target = self.ty(&alias.target, &context);
                // Arguments are copied into the target, so they are paid for again.
                self.fuel
                    .set(self.fuel.get() / if arguments.is_empty() { 1 } else { 2 });
                Some(target.with(&arguments))
            }
            Def::Foreign { krate, name, .. } => Some(foreign_type(krate, name, &arguments)),
            Def::Missing if path.last() == "Result" => Some(foreign_type("", "Result", &arguments)),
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

fn foreign_type(krate: &str, name: &str, arguments: &[Ty]) -> Ty {
    let argument = |at: usize| Rc::new(arguments.get(at).cloned().unwrap_or(Ty::Unknown));
    match name {
        "Result" if arguments.is_empty() => return Ty::Inert,
        "Option" | "Result" => return Ty::Maybe(argument(0)),
        "Box" | "Arc" | "Rc" | "Pin" | "Cow" | "Loaded" | "MutexGuard" | "RwLockReadGuard"
        | "RwLockWriteGuard" | "Ref" | "RefMut"
            if !arguments.is_empty() =>
        {
            return arguments[0].clone();
        }
        "Vec" | "VecDeque" | "LinkedList" | "HashSet" | "BTreeSet" => {
            return Ty::Many(Collection::List, argument(0));
        }
        "HashMap" | "BTreeMap" => return Ty::Many(Collection::Map, argument(1)),
        "Mutex" | "RwLock" | "RefCell" | "Cell" | "OnceCell" | "OnceLock" | "LazyLock"
        | "LazyCell" => return Ty::Many(Collection::Cell, argument(0)),
        _ if foreign::is_primitive(name) => return Ty::Plain,
        _ => {}
    }
    if krate.is_empty() || foreign::is_candle(krate) {
        return match name {
            "Tensor" | "Var" => Ty::Tensor,
            "Device" => Ty::Device,
            _ if foreign::is_setting(name) => Ty::Plain,
            _ if foreign::is_hostside(name) => Ty::Inert,
            _ => foreign::layer(krate, name).map_or(Ty::Unknown, Ty::Layer),
        };
    }
    let holds_nothing = (foreign::is_std(krate) || foreign::is_inert(krate))
        && arguments
            .iter()
            .all(|argument| matches!(argument, Ty::Plain | Ty::Inert));
    if holds_nothing {
        Ty::Inert
    } else {
        Ty::Unknown
    }
}
