//! The modules of the model that is being followed.

use std::rc::Rc;

use shardable_analyzer::front_end::Source;
use shardable_analyzer::report::Location;

use crate::program::{Class, Member};

/// Tells a part of a value from its other parts.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Key {
    Name(&'static str),
    Index(i64),
    /// One that was chosen by something unknown, and so differs from all others.
    Any(usize),
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    /// A module, or another object whose class is read.
    Module(&'static Class),
    Layer,
    /// A layer with no hook, by its class.
    CutLayer(&'static str),
    /// A child whose code cannot be seen, or a part of one.
    Unknown,
    List(&'static [Member]),
}

/// One module of the model that is being followed.
pub(super) struct Node {
    pub kind: Kind,
    /// Its path from the root.
    pub label: Rc<str>,
    pub location: Location,
    /// Its device, if it is a unit or is inside one.
    pub device: Option<Source>,
    /// Whether the model's first unit is in it.
    pub is_first: bool,
}

impl Node {
    pub fn root(class: &'static Class, is_first: bool) -> Self {
        Self {
            kind: Kind::Module(class),
            label: "".into(),
            location: class.location(),
            device: None,
            is_first,
        }
    }

    pub fn class(&self) -> Option<&'static Class> {
        match self.kind {
            Kind::Module(class) => Some(class),
            _ => None,
        }
    }

    pub fn is_list(&self) -> bool {
        matches!(self.kind, Kind::List(_))
    }
}
