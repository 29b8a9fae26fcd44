//! Tells whether two runs of a constructor have made the same things.

use std::collections::{BTreeMap, HashMap};

use candle_core::{DType, Device, Result, Tensor};

use crate::survey::{Inventory, Item, Survey};
use crate::transfer::copy_to;
use crate::visit::Key;

/// How many values of a tensor are compared.
const SAMPLE: usize = 4096;

/// The share of the largest value by which two devices may round differently.
const ROUNDING: f32 = 0.02;

/// Enough of a run to compare it, and nothing that holds a device's memory.
pub(super) struct Sketch {
    plain: BTreeMap<String, u64>,
    tensors: HashMap<Vec<Key>, Entry>,
}

struct Entry {
    name: String,
    is_from_weights: bool,
    sample: Sample,
}

/// How two runs differ.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Difference {
    None,
    /// Only in the values of tables, so one run can be given the other's.
    Tables,
    /// In this field too.
    Other(String),
}

impl Sketch {
    pub fn of(run: &Inventory, survey: &Survey) -> Result<Self> {
        let made = || {
            run.tensors
                .iter()
                .filter_map(|item| Some((item, survey.made.get(&item.path)?)))
        };
        // To sample what comes from a weight may read all of it. So the first and the last layer stand for their stack.
        let mut ends: HashMap<Vec<&Key>, [&Item; 2]> = HashMap::new();
        for (item, _) in made().filter(|(_, made)| made.is_from_weights) {
            let kind = item
                .path
                .iter()
                .filter(|key| !matches!(key, Key::Index(_)))
                .collect();
            ends.entry(kind).or_insert([item; 2])[1] = item;
        }
        let tables = made()
            .filter(|(_, made)| !made.is_from_weights)
            .map(|(item, _)| (item, false));
        let (mut tensors, mut samples) = (HashMap::new(), HashMap::new());
        for (item, is_from_weights) in
            tables.chain(ends.into_values().flatten().map(|item| (item, true)))
        {
            let sample = match samples.get(&item.tensor.id()) {
                Some(sample) => Sample::clone(sample),
                None => Sample::of(&item.tensor)?,
            };
            samples.insert(item.tensor.id(), sample.clone());
            tensors.insert(
                item.path.clone(),
                Entry {
                    name: item.name.clone(),
                    is_from_weights,
                    sample,
                },
            );
        }
        Ok(Self {
            plain: run.plain.clone(),
            tensors,
        })
    }

    pub fn difference(&self, other: &Self) -> Difference {
        let plain = self
            .plain
            .iter()
            .filter(|(name, hash)| other.plain.get(*name) != Some(hash));
        let tensors = self
            .tensors
            .iter()
            .map(|(path, own)| match other.tensors.get(path) {
                Some(theirs) if own.sample.agrees_with(&theirs.sample) => Difference::None,
                Some(theirs) if !own.is_from_weights && own.sample.form == theirs.sample.form => {
                    Difference::Tables
                }
                _ => Difference::Other(own.name.clone()),
            });
        let all = plain
            .map(|(name, _)| Difference::Other(name.clone()))
            .chain(tensors);
        all.max().unwrap_or(Difference::None)
    }
}

/// A tensor's shape and type, and a corner of its values.
#[derive(Clone)]
pub(super) struct Sample {
    form: (Vec<usize>, DType),
    values: Vec<f32>,
}

impl Sample {
    pub fn of(tensor: &Tensor) -> Result<Self> {
        let (mut corner, mut room) = (tensor.detach(), SAMPLE);
        for (dim, &len) in tensor.dims().iter().enumerate().rev() {
            // The first row of a table, such as that of position 0, may be the same whatever the rest is.
            let taken = len.min(if dim > 0 {
                room.isqrt().max(2).min(room)
            } else {
                room
            });
            corner = corner.narrow(dim, 0, taken)?;
            room /= taken.max(1);
        }
        let values = copy_to(&corner, &Device::Cpu)
            .and_then(|host| host.to_dtype(DType::F32)?.flatten_all()?.to_vec1());
        // candle cannot read its smallest floats, which only a checkpoint can hold.
        Ok(Self {
            form: (tensor.dims().to_vec(), tensor.dtype()),
            values: values.unwrap_or_default(),
        })
    }

    pub fn agrees_with(&self, other: &Self) -> bool {
        let largest = self
            .values
            .iter()
            .map(|value| value.abs())
            .filter(|value| *value < 1e4)
            .fold(0., f32::max);
        let is_close = |(one, other): (&f32, &f32)| {
            one.to_bits() == other.to_bits()
                || (one - other).abs() <= ROUNDING * largest.max(one.abs())
        };
        self.form == other.form && self.values.iter().zip(&other.values).all(is_close)
    }
}
