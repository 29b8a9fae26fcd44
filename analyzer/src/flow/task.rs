//! What is to be evaluated, and what is known beforehand.

use std::collections::{HashMap, HashSet};

use index_vec::IndexSlice;

use crate::ids::{FnId, TypeId};
use crate::program::{Program, Ty};

/// Where a child's tensors live.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Division {
    Whole,
    Split,
    /// It is not annotated yet, and may become either.
    Open,
}

#[derive(Clone, Copy)]
pub(crate) struct Task<'a, 'p> {
    pub program: &'a Program<'p>,
    pub placements: &'a IndexSlice<TypeId, [Division]>,
    /// The methods that are already analysed and give all their results on one device. The flag tells whether that is
    /// the same device at each call.
    pub gathered: &'a HashMap<FnId, bool>,
    pub viewpoint: Viewpoint<'a>,
}

impl Task<'_, '_> {
    /// Where the tensors of a child of this type live.
    pub fn placement(&self, ty: &Ty) -> Division {
        let mut types = self.program.implementors(ty).into_iter();
        match types.next().map(|id| self.placements[id]) {
            Some(first) if types.all(|id| self.placements[id] == first) => first,
            None if matches!(ty, Ty::Layer(_)) => Division::Whole,
            _ => Division::Open,
        }
    }

    /// The type whose methods are evaluated, if that is the viewpoint.
    pub fn subject(&self) -> Option<TypeId> {
        match self.viewpoint {
            Viewpoint::Methods(id) => Some(id),
            _ => None,
        }
    }
}

/// Whose code is evaluated. That decides what `self` is, and which calls are stepped into.
#[derive(Clone, Copy)]
pub(crate) enum Viewpoint<'a> {
    /// A method of this type, with each field on a device of its own. Its children are not stepped into.
    Methods(TypeId),
    /// Code outside the models. A call is stepped into if it is given a model or a part of one, unless it is the
    /// model's own method.
    Caller,
    /// A child's method. Its own children are stepped into too, when they are given its arguments.
    Callee(&'a Callee<'a>),
    /// A function on its own, with the helpers that it calls but not other types' constructors.
    Function,
    /// A constructor with all that it builds, to see which fields get a loop's counter.
    Building,
}

/// Fields that hold their layer's position in its stack, by type and number.
pub(crate) type Positions = HashSet<(TypeId, usize)>;

/// What a child knows of its own position.
pub(crate) struct Callee<'a> {
    pub ty: &'a Ty,
    /// Which arguments are that position.
    pub arguments: &'a [bool],
    /// The position, if the caller names it by a literal.
    pub literal: Option<i64>,
    pub fields: &'a Positions,
}
