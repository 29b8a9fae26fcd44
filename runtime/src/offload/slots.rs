//! The two slots of a device, and where each offloaded weight lies in them.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use candle_core::{DType, Device, Result, Tensor};

use super::turns::slot_of;
use crate::visit::storage_address;
use crate::weights::{Elements, Weights, allocate, fill};

/// An offloaded unit.
pub(crate) struct Spec {
    pub name: String,
    /// The checkpoint name, loaded type and element count of each weight.
    pub weights: Vec<(String, DType, usize)>,
    /// Whether they wait in host memory. If not, they are read from the checkpoint at each call.
    pub in_memory: bool,
}

struct Part {
    name: String,
    dtype: DType,
    offset: usize,
    memory: Option<OnceLock<Vec<u8>>>,
}

pub(crate) struct Slots {
    device: Device,
    /// Each slot has one flat buffer for each element type.
    buffers: [HashMap<DType, Tensor>; 2],
    addresses: Vec<usize>,
    units: Vec<(String, Vec<Part>)>,
    weights: Arc<Weights>,
}

impl Slots {
    pub fn new(specs: Vec<Spec>, device: &Device, weights: Arc<Weights>) -> Result<Self> {
        let mut lengths: [HashMap<DType, usize>; 2] = Default::default();
        let mut units = Vec::new();
        for (unit, mut spec) in specs.into_iter().enumerate() {
            // In this order each weight is aligned to the power of two that divides its size, with no padding.
            spec.weights
                .sort_by_key(|(_, _, count)| Reverse(count.trailing_zeros()));
            let mut ends = HashMap::new();
            let mut parts = Vec::new();
            for (name, dtype, count) in spec.weights {
                let end = ends.entry(dtype).or_insert(0);
                parts.push(Part {
                    name,
                    dtype,
                    offset: *end,
                    memory: spec.in_memory.then(OnceLock::new),
                });
                *end += count;
                let length = lengths[slot_of(unit)].entry(dtype).or_insert(0);
                *length = (*length).max(*end);
            }
            units.push((spec.name, parts));
        }
        let [even, odd] = lengths.map(|lengths| {
            let buffer = |(dtype, length)| Ok((dtype, allocate(&[length], dtype, device)?));
            lengths
                .into_iter()
                .map(buffer)
                .collect::<Result<HashMap<_, _>>>()
        });
        let buffers = [even?, odd?];
        let addresses = buffers
            .iter()
            .flat_map(HashMap::values)
            .map(storage_address)
            .collect();
        Ok(Self {
            device: device.clone(),
            buffers,
            addresses,
            units,
            weights,
        })
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    pub(super) fn units(&self) -> usize {
        self.units.len()
    }

    pub(super) fn name(&self, unit: usize) -> &str {
        &self.units[unit].0
    }

    pub fn backs(&self, tensor: &Tensor) -> bool {
        self.addresses.contains(&storage_address(tensor))
    }

    /// The tensor to hand to the constructor, holding its true values in case the constructor reads them.
    pub fn view(&self, unit: usize, name: &str) -> Result<Option<Tensor>> {
        let Some(part) = self.units[unit].1.iter().find(|part| part.name == name) else {
            return Ok(None);
        };
        let shape = self.weights.entry(name)?.shape.as_slice();
        if let Some(memory) = &part.memory {
            drop(memory.set(self.weights.elements(name)?.converted(part.dtype)?));
        }
        let buffer = self.fill_part(unit, part)?;
        self.weights.release(name);
        // A reshape gives the view an id of its own, even where it covers the whole buffer.
        buffer
            .narrow(0, part.offset, shape.iter().product())?
            .reshape(shape)
            .map(Some)
    }

    pub(super) fn fill(&self, unit: usize) -> Result<()> {
        for part in &self.units[unit].1 {
            self.fill_part(unit, part)?;
        }
        // Each thread has its own stream, so the reader's would not wait for these copies.
        self.device.synchronize()
    }

    fn fill_part(&self, unit: usize, part: &Part) -> Result<&Tensor> {
        let source = match part.memory.as_ref().and_then(OnceLock::get) {
            Some(bytes) => Elements {
                bytes,
                dtype: part.dtype,
            },
            None => self.weights.elements(&part.name)?,
        };
        let buffer = &self.buffers[slot_of(unit)][&part.dtype];
        fill(buffer, part.offset, source)?;
        Ok(buffer)
    }
}
