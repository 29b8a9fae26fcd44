//! Tells where a whole value runs from what it holds, although some of its children may live apart from it.

use std::sync::Arc;

use candle_core::quantized::QTensor;
use candle_core::{Device, Tensor};

use super::registry::{LoadedUnit, Mark, unit_of};
use crate::visit::{Identity, Node};
use crate::weights::Mapped;

/// Where a whole value runs.
#[derive(Clone)]
pub(crate) struct Site {
    pub unit: Option<Arc<LoadedUnit>>,
    /// That of the unit. If all that the unit was known by has been replaced, it is the first that the value shows.
    pub device: Option<Device>,
}

/// The part of a visitor that finds the [`Site`] of an outermost whole value. Its methods are named as the visitor's
/// that call them.
#[derive(Default)]
pub(crate) struct Finder {
    /// The name of the value's type, and the number of nodes that are entered inside it.
    whole: &'static str,
    depth: usize,
    /// The nodes entered since the first field that is declared `apart`, each with its type if it is one.
    apart: Vec<Option<&'static str>>,
    unit: Option<Arc<LoadedUnit>>,
    own_device: Option<Device>,
    /// The first device in a field that is declared `apart`. It counts only if there is no other.
    device_apart: Option<Device>,
}

impl Finder {
    /// Whether the walk is inside a whole value.
    pub fn is_inside(&self) -> bool {
        self.depth > 0
    }

    pub fn has_unit(&self) -> bool {
        self.unit.is_some()
    }

    /// What has been found since the last call.
    pub fn take(&mut self) -> Site {
        let (unit, shown) = (
            self.unit.take(),
            self.own_device.take().or(self.device_apart.take()),
        );
        Site {
            device: unit.as_ref().map(|unit| unit.device.clone()).or(shown),
            unit,
        }
    }

    pub fn enter(&mut self, node: Node<'_>) {
        if let (Node::Type(name, _), 0) = (node, self.depth) {
            self.whole = name;
        }
        self.depth += usize::from(self.is_inside() || node.is_whole());
        match node {
            Node::Type(name, _) if self.is_apart() => self.apart.push(Some(name)),
            _ if self.is_apart() || matches!(node, Node::Apart(_)) => self.apart.push(None),
            _ => {}
        }
    }

    /// Tells whether the node was that of an outermost whole value.
    pub fn leave(&mut self) -> bool {
        let is_outermost = self.depth == 1;
        self.depth = self.depth.saturating_sub(1);
        self.apart.pop();
        is_outermost
    }

    pub fn tensor(&mut self, tensor: &Tensor) {
        self.recognise(Mark::Tensor(tensor.id()));
        if tensor.is_variable() {
            self.recognise(Mark::Variable(tensor.id(), self.whole));
        }
        self.device(tensor.device());
    }

    /// A child's weight that is still in its file is on the CPU, wherever it runs.
    pub fn quantized(&mut self, tensor: &QTensor) {
        match self.is_apart().then(|| Mapped::behind(tensor)).flatten() {
            Some(weight) => self.recognise(Mark::InFile(weight.identity())),
            None => self.device(&tensor.device()),
        }
    }

    pub fn opaque(&mut self, identity: Option<Identity>) {
        if let Some(identity) = identity {
            self.recognise(Mark::Hidden(identity));
        }
    }

    pub fn device(&mut self, device: &Device) {
        if self.is_searching() {
            let first = match self.is_apart() {
                true => &mut self.device_apart,
                false => &mut self.own_device,
            };
            first.get_or_insert_with(|| device.clone());
        }
    }

    fn is_searching(&self) -> bool {
        self.is_inside() && !self.has_unit()
    }

    fn is_apart(&self) -> bool {
        !self.apart.is_empty()
    }

    /// A mark of a child that has been placed apart tells of the child's host.
    fn recognise(&mut self, mark: Mark) {
        if self.is_searching()
            && let Some(unit) = unit_of(mark)
        {
            let is_child =
                self.is_apart() && (unit.whole.is_none() || self.apart.contains(&unit.whole));
            self.unit = unit.host.clone().filter(|_| is_child).or(Some(unit));
        }
    }
}
