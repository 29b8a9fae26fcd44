//! The hashes by which a stored plan knows its model.

use std::collections::BTreeMap;
use std::hash::Hasher;

use fnv::FnvHasher;

use crate::{Description, TensorSpec, Unit};

impl Description {
    /// The hash for a plan whose units are `assumed` from the names of tensors, or for one whose units are declared.
    pub(crate) fn plan_fingerprint(&self, assumed: bool) -> String {
        match assumed {
            true => self.checkpoint_fingerprint(),
            false => self.fingerprint(),
        }
    }

    /// Changes with the units, their order, and the name, shape or size of any weight.
    ///
    /// Buffers are left out: a longer rotary table does not make it another model. So are borrowed weights.
    pub(crate) fn fingerprint(&self) -> String {
        let mut hash = Fingerprint::default();
        for unit in &self.units {
            hash.text(&unit.name);
            hash.number(unit.glued.into());
            for tensor in unit.weights().filter(|tensor| !tensor.borrowed) {
                hash.tensor(tensor);
                hash.number(tensor.bytes);
            }
        }
        hash.finish()
    }

    /// Changes with the names and shapes in the checkpoint, however they are grouped into units.
    fn checkpoint_fingerprint(&self) -> String {
        let weights = self.units.iter().flat_map(Unit::weights);
        let sorted: BTreeMap<_, _> = weights.chain(&self.unused).map(|t| (&t.key, t)).collect();
        let mut hash = Fingerprint::default();
        sorted.values().for_each(|tensor| hash.tensor(tensor));
        hash.finish()
    }
}

/// Fingerprints are stored, and what std's hashers and `Hash` give may change between releases and machines.
#[derive(Default)]
struct Fingerprint(FnvHasher);

impl Fingerprint {
    fn number(&mut self, number: u64) {
        self.0.write(&number.to_le_bytes());
    }

    fn text(&mut self, text: &str) {
        self.number(text.len() as u64);
        self.0.write(text.as_bytes());
    }

    fn tensor(&mut self, tensor: &TensorSpec) {
        self.text(&tensor.key);
        self.number(tensor.shape.len() as u64);
        (tensor.shape.iter()).for_each(|&dim| self.number(dim as u64));
    }

    fn finish(self) -> String {
        format!("{:016x}", self.0.finish())
    }
}
