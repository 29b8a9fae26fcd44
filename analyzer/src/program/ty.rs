//! Types, reduced to how they hold tensors. References and pointers leave no trace.

use std::rc::Rc;

use crate::domain::Collection;
use crate::ids::{TraitId, TypeId};
use crate::library::Layer;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Ty {
    /// Holds no tensor, and is `Shardable`.
    Plain,
    /// Holds no tensor, and is not `Shardable`.
    Inert,
    Tensor,
    Device,
    Layer(Layer),
    /// A `VarBuilder`.
    Builder,
    /// A function pointer, with its output. It captures nothing.
    Function(Rc<Ty>),
    /// `Option` or `Result`.
    Maybe(Rc<Ty>),
    Many(Collection, Rc<Ty>),
    Tuple(Rc<[Ty]>),
    /// A struct or an enum of the program, with its type arguments.
    Named(TypeId, Rc<[Ty]>),
    /// Twins under `#[cfg]`.
    Twins(Rc<[TypeId]>),
    /// A type known only by its traits.
    Bounded(Rc<Bounds>),
    /// A type parameter of a struct, and what its bounds tell.
    Parameter(usize, Rc<Ty>),
    /// A type of a crate that is not read.
    Foreign,
    /// A type that could not be worked out, and may be any of the others.
    Unknown,
}

/// What the traits of a type parameter or a trait object tell of it.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Bounds {
    /// Those of the program.
    pub traits: Vec<TraitId>,
    pub is_module: bool,
    pub is_shardable: bool,
    /// What it converts or dereferences to.
    pub gives: Option<Ty>,
}

impl Ty {
    /// Whether it is made only of types that hold no tensor.
    pub(super) fn is_plain(&self) -> bool {
        match self {
            Self::Maybe(_) | Self::Many(..) | Self::Tuple(_) => {
                self.parts().iter().all(Self::is_plain)
            }
            other => matches!(other, Self::Plain | Self::Inert),
        }
    }

    pub fn is_unknown(&self) -> bool {
        matches!(self, Self::Unknown | Self::Foreign)
    }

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

    /// Whether it is a tensor, or a container of tensors. The fields of a struct do not count.
    pub fn has_tensor(&self) -> bool {
        self.any(&|part| *part == Ty::Tensor)
    }

    /// Whether it is a lock or a cell.
    pub fn is_cell(&self) -> bool {
        matches!(self, Ty::Many(Collection::Cell, _))
    }

    /// Whether it is one of candle's layers that have weights, or one of our drop-ins for them.
    pub fn is_weighted_layer(&self) -> bool {
        matches!(self, Ty::Layer(Layer::Weighted | Layer::Hidden))
    }

    /// Whether it is a layer whose tensors the runtime cannot list.
    pub fn hides_tensors(&self) -> bool {
        matches!(
            self,
            Ty::Layer(Layer::Hidden | Layer::Closures | Layer::Opaque)
        )
    }

    /// Whether this is a trait object, a closure or a bounded parameter, which hides the type behind it.
    pub fn is_erased(&self) -> bool {
        matches!(self, Ty::Layer(Layer::Closures) | Ty::Bounded(_))
    }

    /// Whether it hides the type behind it, and does not say that this is `Shardable`.
    pub fn is_unbounded(&self) -> bool {
        self.is_erased() && !matches!(self, Ty::Bounded(bounds) if bounds.is_shardable)
    }

    /// Whether it may be a closure, a function or a value whose fields the runtime cannot see.
    pub fn hides_code(&self) -> bool {
        self.is_unbounded() || matches!(self, Ty::Layer(Layer::Opaque) | Ty::Function(_))
    }

    /// Puts a struct's type arguments into the type of one of its fields.
    pub fn with(&self, arguments: &[Ty]) -> Ty {
        let all = |parts: &[Ty]| parts.iter().map(|part| part.with(arguments)).collect();
        match self {
            _ if !self.any(&|part| matches!(part, Self::Parameter(..))) => self.clone(),
            Self::Parameter(at, bounds) => arguments.get(*at).unwrap_or(bounds).clone(),
            Self::Maybe(inner) => Self::Maybe(Rc::new(inner.with(arguments))),
            Self::Many(kind, inner) => Self::Many(*kind, Rc::new(inner.with(arguments))),
            Self::Tuple(parts) => Self::Tuple(all(parts)),
            Self::Named(id, parts) => Self::Named(*id, all(parts)),
            other => other.clone(),
        }
    }
}
