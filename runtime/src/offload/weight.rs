//! One offloaded weight.

use std::sync::{Arc, Weak};

use candle_core::{DType, Result, Tensor};

use super::away::Pageable;
use super::host::HostCopy;
use super::paged::Paged;
use super::policy::Rank;
use crate::elements::is_plain;
use crate::hardware::CopyStream;
use crate::internals::{Absent, Holders, Present, Withdrawn};
use crate::weights::{Content, Weights, fill};

/// The unit of the weights that have been replaced in theirs.
pub(super) const NO_UNIT: usize = usize::MAX;

pub(super) struct Weight {
    pub unit: usize,
    pub name: String,
    pub form: Form,
    pub rank: Rank,
}

pub(super) enum Form {
    Dense(Box<Dense>),
    Away(Arc<dyn Pageable>),
}

pub(super) struct Dense {
    /// It comes first, so that it is given up before the storage's address can be used again.
    pub _paged: Option<Paged>,
    pub holders: Arc<Holders>,
    /// How many times it has left the device with new values.
    pub writes: u64,
    pub shape: Vec<usize>,
    pub dtype: DType,
    /// What to read in place of the checkpoint.
    pub copy: Option<HostCopy>,
    /// Either this or `present` is set, unless the weight has been left on its device for good.
    pub absent: Option<Absent>,
    pub present: Option<Present>,
}

/// Tells any thread whether the model still holds a weight.
pub(super) enum Witness {
    Dense(Arc<Holders>),
    Away(Weak<dyn Pageable>),
}

impl Witness {
    pub fn is_held(&self) -> bool {
        match self {
            Self::Dense(holders) => holders.are_left(),
            Self::Away(away) => away.strong_count() > 1,
        }
    }
}

impl Weight {
    pub fn witness(&self) -> Witness {
        match &self.form {
            Form::Dense(dense) => Witness::Dense(dense.holders.clone()),
            Form::Away(away) => Witness::Away(Arc::downgrade(away)),
        }
    }

    pub fn writes(&self) -> u64 {
        self.dense().map_or(0, |dense| {
            dense.writes + u64::from(dense.present.as_ref().is_some_and(Present::is_changed))
        })
    }

    pub fn bytes(&self) -> u64 {
        match &self.form {
            Form::Dense(dense) => (dense.count() * dense.dtype.size_in_bytes()) as u64,
            Form::Away(away) => away.bytes(),
        }
    }

    pub fn is_alive(&self) -> bool {
        match &self.form {
            Form::Dense(dense) => {
                dense.absent.as_ref().is_some_and(Absent::is_alive)
                    || dense.present.as_ref().is_some_and(Present::is_alive)
            }
            Form::Away(away) => Arc::strong_count(away) > 1,
        }
    }

    pub fn is_in(&self) -> bool {
        match &self.form {
            Form::Dense(dense) => dense.present.as_ref().is_some_and(Present::has_values),
            Form::Away(away) => away.is_in(),
        }
    }

    pub fn is_awaited(&self) -> bool {
        (self.dense().and_then(|dense| dense.absent.as_ref())).is_some_and(Absent::is_awaited)
    }

    pub fn dense(&self) -> Option<&Dense> {
        match &self.form {
            Form::Dense(dense) => Some(dense),
            Form::Away(_) => None,
        }
    }

    pub fn dense_mut(&mut self) -> Option<&mut Dense> {
        match &mut self.form {
            Form::Dense(dense) => Some(dense),
            Form::Away(_) => None,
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
