//! Variables and their parts, as things that can be borrowed and assigned.

use crate::ids::{FnId, Src, TypeId};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Place {
    /// The variable.
    pub slot: usize,
    pub path: Vec<Access>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Access {
    /// A field by its number, or a member of an unknown value by the hash of its name.
    Field(usize),
    /// What an option holds.
    Inside,
    /// Some of a list's elements.
    Slice,
    /// An element; any, if there is no key.
    Element(Option<Key>),
}

/// Names a part of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Key {
    Integer(i64),
    Scalar(Src),
    Field(TypeId, usize),
    /// A member of an unknown value, by the hash of its name.
    Member(usize),
    Accessor(FnId),
    /// What the calls of a whole child give.
    Output,
    /// What was last assigned to a field of a child.
    Stored,
}

impl Place {
    /// A part of this place.
    pub fn then(&self, step: Access) -> Self {
        let mut place = self.clone();
        place.path.push(step);
        place
    }

    /// The place that its first steps lead to.
    pub fn prefix(&self, steps: usize) -> Self {
        let (slot, path) = (self.slot, self.path[..steps].into());
        Self { slot, path }
    }

    /// The same place in any element.
    pub fn anywhere(&self) -> Self {
        let open = |step: &Access| match step {
            Access::Element(_) => Access::Element(None),
            other => *other,
        };
        Self {
            slot: self.slot,
            path: self.path.iter().map(open).collect(),
        }
    }

    /// The same place, with a slice before its last unkeyed element: a slice's indices differ from the list's.
    pub fn through_slice(&self) -> Self {
        let mut place = self.clone();
        if let Some(open) = self.last_open() {
            place.path.insert(open, Access::Slice);
        }
        place
    }

    /// The same place, with `key` given to its last unkeyed element.
    pub fn at(&self, key: Key) -> Self {
        let mut place = self.clone();
        if let Some(open) = self.last_open() {
            place.path[open] = Access::Element(Some(key));
        }
        place
    }

    fn last_open(&self) -> Option<usize> {
        (self.path.iter()).rposition(|step| *step == Access::Element(None))
    }
}
