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
    /// The summaries of the methods that are already analysed.
    pub summaries: &'a HashMap<FnId, Summary>,
    pub viewpoint: Viewpoint<'a>,
}

/// What a method's callers need to know of it, beyond its signature.
#[derive(Clone, Copy, Default)]
pub(crate) struct Summary {
    /// Its result may be on several devices.
    pub is_scattered: bool,
    /// It may return, store, or write into the memory of an argument.
    pub returns_arguments: bool,
    pub keeps_arguments: bool,
    pub writes_arguments: bool,
    /// It may return, or write into, the memory of a field.
    pub returns_fields: bool,
    pub writes_fields: bool,
    /// It may return memory that it has made and stored.
    pub returns_stored: bool,
}

impl Summary {
    /// What either of two methods may do.
    pub fn or(self, other: Self) -> Self {
        Self {
            is_scattered: self.is_scattered || other.is_scattered,
            returns_arguments: self.returns_arguments || other.returns_arguments,
            keeps_arguments: self.keeps_arguments || other.keeps_arguments,
            writes_arguments: self.writes_arguments || other.writes_arguments,
            returns_fields: self.returns_fields || other.returns_fields,
            writes_fields: self.writes_fields || other.writes_fields,
            returns_stored: self.returns_stored || other.returns_stored,
        }
    }
}

/// Whose code is evaluated. That decides what `self` is, and which calls are stepped into.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "files"), expect(dead_code))]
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
