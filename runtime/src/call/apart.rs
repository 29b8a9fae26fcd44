//! Tells the children that live apart from the whole values around them.

use std::sync::Arc;

use candle_core::Device;

use super::Callee;
use super::registry::LoadedUnit;
use crate::hardware::is_same_stream;
use crate::visit::Node;

/// A whole value whose method is running.
#[derive(Clone)]
pub(super) struct Host {
    pub unit: Option<Arc<LoadedUnit>>,
    pub device: Option<Device>,
}

impl Host {
    /// Whether a callee is a part of it that has not been placed apart.
    pub fn has(&self, callee: &Callee) -> bool {
        match (
            &callee.unit,
            callee.device.as_ref().zip(self.device.as_ref()),
        ) {
            (Some(unit), _) => self.unit.as_ref().is_some_and(|own| Arc::ptr_eq(own, unit)),
            (None, devices) => devices.is_none_or(|(callee, own)| is_same_stream(callee, own)),
        }
    }
}

/// The nodes that a walk over a receiver has entered since the first field that is declared `apart`, each with its type
/// if it is one.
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
