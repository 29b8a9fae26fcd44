//! Tells a walk over a receiver whether a child that it comes upon is the receiver, or only lives apart from it.

use std::sync::Arc;

use super::registry::LoadedUnit;
use crate::visit::Node;

/// The nodes that the walk has entered since the first field that is declared `apart`, each with its type if it is one.
#[derive(Default)]
pub(super) struct Apart(Vec<Option<&'static str>>);

impl Apart {
    pub fn enter(&mut self, node: Node<'_>) {
        match node {
            Node::Type(name, _) if self.is_inside() => self.0.push(Some(name)),
            _ if self.is_inside() || matches!(node, Node::Apart(_)) => self.0.push(None),
            _ => {}
        }
    }

    pub fn leave(&mut self) {
        self.0.pop();
    }

    pub fn is_inside(&self) -> bool {
        !self.0.is_empty()
    }

    /// The receiver's unit, given that of the tensor which the walk has reached.
    pub fn receiver_of(&self, unit: Arc<LoadedUnit>) -> Arc<LoadedUnit> {
        let is_below =
            |whole: Option<&str>| self.is_inside() && (whole.is_none() || self.0.contains(&whole));
        match &unit.host {
            Some(host) if is_below(unit.whole) => host.clone(),
            _ => unit,
        }
    }
}
