//! Finds the devices that run the units of a loaded model, in the way that their calls do.

use std::collections::HashMap;

use candle_core::quantized::QTensor;
use candle_core::{Device, Tensor};

use super::order::order_of;
use super::parts::parts_of;
use super::walk::{Cursor, dotted};
use crate::Shardable;
use crate::call::Finder;
use crate::visit::{Identity, Node, Visitor};

/// The device of the first unit under a value that has one.
pub(crate) fn device_of_first_unit<T: Shardable + ?Sized>(value: &T) -> Option<Device> {
    let mut devices = Devices::default();
    value.__visit(&mut devices);
    // A bare tensor is no whole value, and is where it runs.
    let mut parts = order_of(parts_of(value)).into_iter();
    parts.find_map(|part| devices.by_path.remove(&part.path).or(part.device))
}

#[derive(Default)]
struct Devices {
    cursor: Cursor,
    finder: Finder,
    by_path: HashMap<String, Device>,
}

impl Visitor for Devices {
    fn enter(&mut self, node: Node<'_>) -> bool {
        self.cursor.enter(node);
        self.finder.enter(node);
        true
    }

    fn leave(&mut self) {
        if self.finder.leave()
            && let Some(device) = self.finder.take().device
        {
            self.by_path
                .entry(dotted(&self.cursor.steps))
                .or_insert(device);
        }
        self.cursor.leave();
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
