//! One offloaded weight.

use std::sync::Arc;

use candle_core::{DType, Result, Tensor};

use super::blocks::AwayBlocks;
use super::host::HostCopy;
use crate::hardware::CopyStream;
use crate::internals::{Absent, Present, Withdrawn};
use crate::weights::{Content, Weights, fill, is_plain};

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
    /// Either this or `present` is set, unless the weight has been left on its device for good.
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
        self.present = self.absent.take().map(|absent| absent.fill(values));
    }

    /// The values, which are in `buffer` once the stream has finished, unless they cannot be written in place.
    pub fn read(
        &self,
        source: &Weights,
        name: &str,
        buffer: &Tensor,
        stream: &CopyStream,
    ) -> Result<Tensor> {
        match &self.copy {
            _ if !is_plain(self.dtype) => return source.read(name, self.dtype, buffer.device()),
            Some(copy) => fill(buffer, copy.content(), Some(stream))?,
            None => {
                fill(
                    buffer,
                    Content::Values(&source.values(name)?, self.dtype),
                    Some(stream),
                )?;
                source.verify(name)?;
            }
        }
        Ok(buffer.clone())
    }
}
