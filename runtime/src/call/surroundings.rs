//! What a `#[shardable]` method learns of its receiver as it starts, since the model may have changed after loading.

use std::ops::Range;
use std::sync::Arc;

use candle_core::quantized::QTensor;
use candle_core::{Device, Tensor};

use super::apart::{Finder, Site};
use super::registry::{LoadedUnit, Position};
use crate::Shardable;
use crate::visit::{Identity, Node, Slot, Visitor};

/// A field or an element inside a unit.
#[derive(Clone)]
pub(super) struct Span {
    pub addresses: Range<usize>,
    pub device: Device,
    pub unit: Option<Arc<LoadedUnit>>,
}

#[derive(Default)]
pub(super) struct Surroundings {
    /// Any one of the receiver's units.
    pub first: Option<Arc<LoadedUnit>>,
    /// Listed only for a method that can store into its children.
    pub spans: Vec<Span>,
    /// Set if the receiver is whole.
    pub host: Option<Site>,
}

impl Surroundings {
    /// Walks the receiver to find its units, and marks each layer whose place in its stack has changed since loading.
    pub fn of<T: Shardable + ?Sized>(receiver: &T, lists_spans: bool) -> Self {
        let mut walk = Walk {
            lists_spans,
            ..Walk::default()
        };
        receiver.__visit(&mut walk);
        walk.found
    }
}

#[derive(Default)]
struct Walk {
    lists_spans: bool,
    found: Surroundings,
    /// For each node above the current whole value, its position if it is an element.
    outer: Vec<Option<Position>>,
    finder: Finder,
    /// Where the outermost fields and elements of that value lie.
    ranges: Vec<Range<usize>>,
}

impl Walk {
    fn end_whole_value(&mut self) {
        let site = self.finder.take();
        if let Some(device) = &site.device {
            self.found
                .spans
                .extend(self.ranges.iter().map(|range| Span {
                    addresses: range.clone(),
                    device: device.clone(),
                    unit: site.unit.clone(),
                }));
        }
        self.ranges.clear();
        if let Some(unit) = &site.unit {
            if let Some(position) = self.outer.iter().flatten().next() {
                unit.is_now_at(*position);
            }
            self.found.first.get_or_insert_with(|| unit.clone());
        }
        if self.outer.is_empty() {
            self.found.host = Some(site);
        }
    }
}

impl Visitor for Walk {
    fn enter(&mut self, node: Node<'_>) -> bool {
        match node {
            Node::Cell(_) if self.finder.is_inside() => return false,
            Node::Apart(_) if self.finder.has_unit() => return false,
            _ if self.finder.has_unit() && !self.lists_spans => return false,
            _ if self.finder.is_inside() || node.is_whole() => {}
            Node::Item { index, len } => self.outer.push(Some(Position { index, len })),
            _ => self.outer.push(None),
        }
        self.finder.enter(node);
        true
    }

    fn leave(&mut self) {
        if !self.finder.is_inside() {
            self.outer.pop();
        }
        if self.finder.leave() {
            self.end_whole_value();
        }
    }

    fn slot(&mut self, slot: Slot) {
        let start = slot.addresses.start;
        if self.lists_spans
            && self.finder.is_inside()
            && !self.ranges.last().is_some_and(|last| last.contains(&start))
        {
            self.ranges.push(slot.addresses);
        }
    }

    fn tensor(&mut self, tensor: &Tensor) {
        self.finder.tensor(tensor);
    }

    fn quantized(&mut self, tensor: &QTensor) {
        self.finder.quantized(tensor);
    }

    fn device(&mut self, device: &Device) {
        self.finder.device(device);
    }

    fn opaque(&mut self, identity: Option<Identity>) {
        self.finder.opaque(identity);
    }
}
