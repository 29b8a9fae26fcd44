//! Records the storages that a load reads weights into, so that a save can tell which weight a tensor is a view of.

use std::collections::HashSet;
use std::sync::Mutex;

use candle_core::{DType, Result, Tensor, Var};

use crate::internals::{Watch, storage_address};
use crate::sync::lock;

/// One weight that was read. It does not keep the storage alive.
pub(crate) struct Read {
    pub name: String,
    pub dtype: DType,
    pub address: usize,
    pub watch: Watch,
    /// The tensor itself, if it was handed out as a variable.
    pub variable: Option<Tensor>,
}

pub(crate) struct Reads {
    as_variables: HashSet<String>,
    /// `None` once the load is over.
    list: Mutex<Option<Vec<Read>>>,
}

impl Reads {
    /// The weights named in `as_variables` are handed out as variables, which `Var::from_tensor` does not copy.
    pub fn new(as_variables: HashSet<String>) -> Self {
        Self {
            as_variables,
            list: Mutex::new(Some(Vec::new())),
        }
    }

    /// Notes a tensor that has just been read, and gives the one to hand out.
    pub(super) fn note(&self, name: &str, mut tensor: Tensor) -> Result<Tensor> {
        if let Some(list) = &mut *lock(&self.list) {
            let is_variable = self.as_variables.contains(name);
            if is_variable {
                tensor = Var::from_tensor(&tensor)?.into_inner();
            }
            list.push(Read {
                name: name.into(),
                dtype: tensor.dtype(),
                address: storage_address(&tensor),
                watch: Watch::new(&tensor),
                variable: is_variable.then(|| tensor.clone()),
            });
        }
        Ok(tensor)
    }

    /// Ends the record, and gives the reads whose storage still exists.
    pub fn finish(&self) -> Vec<Read> {
        let mut reads = lock(&self.list).take().unwrap_or_default();
        reads.retain(|read| read.watch.is_alive());
        reads
    }
}
