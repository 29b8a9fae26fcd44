//! What a pass finds.

use std::rc::Rc;

use shardable_analyzer::report::{Join, Location};

use crate::bridge::Bridge;
use crate::program::Class;

#[derive(Clone, Default)]
pub(crate) struct Outcome {
    pub joins: Vec<Found>,
    /// What could touch placed tensors or modules, and could not be seen.
    pub unknowns: Vec<Unseen>,
    /// The reads of a parameter outside its module's `forward`.
    pub offloaded: Vec<Location>,
    /// The operands that were a number or `None` at some time, and so cannot be asked for a device.
    pub numbers: Vec<Location>,
    pub is_incomplete: bool,
}

/// A join, with the class whose method it is in or under.
#[derive(Clone)]
pub(crate) struct Found {
    pub class: &'static Class,
    pub join: Join,
    pub bridge: Option<Bridge>,
    /// The class was cut when the join happened, so adding it to `_no_split_modules` would mend the join.
    pub is_cut: bool,
    /// The class of torch's own layer that the join is inside, if it is inside one.
    pub layer: Option<&'static str>,
}

impl Found {
    /// Where the operation itself is.
    pub fn place(&self) -> Location {
        self.join.inner.unwrap_or(self.join.location)
    }
}

/// A call or a value that was not resolved.
#[derive(Clone)]
pub(crate) struct Unseen {
    pub location: Location,
    pub name: Rc<str>,
    /// It may be a child or a weight, or it was given a module. So its class may be cut, though it shows no child.
    pub may_be_child: bool,
}
