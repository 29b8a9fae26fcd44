//! What a `#[shardable]` method learns of its receiver as it starts, since the model may have changed after loading.

use std::ops::Range;
use std::sync::Arc;

use candle_core::quantized::QTensor;
use candle_core::{Device, Tensor};

use super::apart::{Apart, Host};
use super::registry::{LoadedUnit, Mark, Position, unit_of, unit_with};
use crate::Shardable;
use crate::visit::{Identity, Node, Role, Slot, Visitor};
use crate::weights::Mapped;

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
    pub host: Option<Host>,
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
    /// The nodes entered inside that value.
    depth: usize,
    /// The name of its type.
    whole: &'static str,
    unit: Option<Arc<LoadedUnit>>,
    /// That of its first tensor, which counts if all that it was known by has been replaced.
    shown: Option<Device>,
    /// That of the first in its children that may live apart, which counts if it has no other.
    shown_apart: Option<Device>,
    ranges: Vec<Range<usize>>,
    apart: Apart,
}

impl Walk {
    fn recognise(&mut self, mark: Mark) {
        if self.depth > 0 && self.unit.is_none() {
            self.unit = unit_of(mark).map(|unit| self.apart.receiver_of(unit));
        }
    }
}

impl Visitor for Walk {
    fn enter(&mut self, node: Node<'_>) -> bool {
        if let (Node::Type(name, _), 0) = (node, self.depth) {
            self.whole = name;
        }
        match node {
            Node::Cell(_) if self.depth > 0 => return false,
            Node::Apart(_) if self.unit.is_some() => return false,
            _ if self.unit.is_some() && !self.lists_spans => return false,
            Node::Type(_, Role::Whole | Role::Undeclared) => self.depth += 1,
            _ if self.depth > 0 => self.depth += 1,
            Node::Item { index, len } => self.outer.push(Some(Position { index, len })),
            _ => self.outer.push(None),
        }
        self.apart.enter(node);
        true
    }

    fn leave(&mut self) {
        self.apart.leave();
        if self.depth == 0 {
            self.outer.pop();
            return;
        }
        self.depth -= 1;
        if self.depth > 0 {
            return;
        }
        let (unit, shown) = (
            self.unit.take(),
            self.shown.take().or(self.shown_apart.take()),
        );
        if self.outer.is_empty() {
            let device = unit
                .as_ref()
                .map(|unit| unit.device.clone())
                .or(shown.clone());
            self.found.host = Some(Host {
                unit: unit.clone(),
                device,
            });
        }
        if let Some(device) = unit.as_ref().map(|unit| &unit.device).or(shown.as_ref()) {
            self.found
                .spans
                .extend(self.ranges.iter().map(|range| Span {
                    addresses: range.clone(),
                    device: device.clone(),
                    unit: unit.clone(),
                }));
        }
        if let Some(unit) = unit {
            if let Some(position) = self.outer.iter().flatten().next() {
                unit.is_now_at(*position);
            }
            self.found.first.get_or_insert(unit);
        }
        self.ranges.clear();
    }

    fn slot(&mut self, slot: Slot) {
        let start = slot.addresses.start;
        if self.lists_spans
            && self.depth > 0
            && !self.ranges.last().is_some_and(|last| last.contains(&start))
        {
            self.ranges.push(slot.addresses);
        }
    }

    fn tensor(&mut self, tensor: &Tensor) {
        if self.depth > 0 && self.unit.is_none() {
            self.unit = unit_with(tensor, self.whole).map(|unit| self.apart.receiver_of(unit));
        }
        self.device(tensor.device());
    }

    fn quantized(&mut self, tensor: &QTensor) {
        match self
            .apart
            .is_inside()
            .then(|| Mapped::behind(tensor))
            .flatten()
        {
            Some(weight) => self.recognise(Mark::InFile(weight.identity())),
            None => self.device(&tensor.device()),
        }
    }

    fn device(&mut self, device: &Device) {
        if self.depth > 0 && self.unit.is_none() {
            let first = if self.apart.is_inside() {
                &mut self.shown_apart
            } else {
                &mut self.shown
            };
            first.get_or_insert_with(|| device.clone());
        }
    }

    fn opaque(&mut self, identity: Option<Identity>) {
        identity
            .into_iter()
            .for_each(|identity| self.recognise(Mark::Hidden(identity)));
    }
}
