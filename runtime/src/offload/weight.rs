//! One offloaded weight.

use std::sync::Arc;

use candle_core::{DType, Device, Result, Tensor};

use super::blocks::AwayBlocks;
use super::host::HostCopy;
use crate::internals::{Absent, Present, Withdrawn};
use crate::weights::{Elements, Values, Weights, fill, is_plain};

pub(super) struct Weight {
    pub unit: usize,
    pub name: String,
    pub form: Form,
    pub last_used: u64,
}

pub(super) enum Form {
    Dense(Box<Dense>),
    Blocks(Arc<AwayBlocks>),
}

pub(super) struct Dense {
    pub shape: Vec<usize>,
    pub dtype: DType,
    /// What to read in place of the checkpoint.
    pub copy: Option<HostCopy>,
    /// Either this or `present` is set, until the tensor is found to have been dropped.
    pub absent: Option<Absent>,
    pub present: Option<Present>,
}

impl Weight {
    pub fn bytes(&self) -> u64 {
        match &self.form {
            Form::Dense(dense) => (dense.count() * dense.dtype.size_in_bytes()) as u64,
            Form::Blocks(blocks) => blocks.bytes,
        }
    }

    pub fn is_alive(&self) -> bool {
        match &self.form {
            Form::Dense(dense) => {
                dense.absent.as_ref().is_some_and(Absent::is_alive)
                    || dense.present.as_ref().is_some_and(Present::is_alive)
            }
            Form::Blocks(blocks) => Arc::strong_count(blocks) > 1,
        }
    }

    pub fn is_in(&self) -> bool {
        match &self.form {
            Form::Dense(dense) => dense.present.as_ref().is_some_and(Present::has_values),
            Form::Blocks(blocks) => blocks.is_in(),
        }
    }

    /// Whether a GPU may still be reading memory that dropping this weight would free.
    pub fn may_be_in_use(&self) -> bool {
        self.is_in() || self.dense().is_none_or(|dense| dense.copy.is_some())
    }

    pub fn is_awaited(&self) -> bool {
        (self.dense().and_then(|dense| dense.absent.as_ref())).is_some_and(Absent::is_awaited)
    }

    pub fn dense(&self) -> Option<&Dense> {
        match &self.form {
            Form::Dense(dense) => Some(dense),
            Form::Blocks(_) => None,
        }
    }

    pub fn dense_mut(&mut self) -> Option<&mut Dense> {
        match &mut self.form {
            Form::Dense(dense) => Some(dense),
            Form::Blocks(_) => None,
        }
    }
}

impl Dense {
    fn count(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn fits(&self, buffer: &Tensor) -> bool {
        buffer.elem_count() == self.count() && buffer.dtype() == self.dtype
    }

    pub fn withdraw(&mut self) -> Option<Withdrawn> {
        let withdrawn = self.present.as_mut()?.withdraw()?;
        self.present = None;
        Some(withdrawn)
    }

    /// Lets those who wait go on. With no values, they get an error.
    pub fn release(&mut self, values: Option<Tensor>) {
        self.present = self.absent.take().and_then(|absent| absent.fill(values));
    }

    pub fn read(
        &self,
        source: &Weights,
        name: &str,
        buffer: Tensor,
        device: &Device,
    ) -> Result<Tensor> {
        let dtype = self.dtype;
        if !is_plain(dtype) {
            return source.read(name, dtype, device);
        }
        match &self.copy {
            Some(copy) => {
                let bytes = copy.bytes()?;
                fill(&buffer, &Values::Plain(Elements { bytes, dtype }))?
            }
            None => {
                fill(&buffer, &source.values(name)?)?;
                source.verify(name)?;
            }
        }
        Ok(buffer)
    }
}
