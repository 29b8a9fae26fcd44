//! A weight that waits in host memory.

use candle_core::{DType, Device, Result, Storage, Tensor};

use crate::elements::not_plain;
use crate::hardware::{Pinned, keeps_buffer};
use crate::weights::{Content, Values, bytes_of};

/// Its bytes, already converted.
pub(crate) enum HostCopy {
    Pinned(Pinned),
    Pageable(Vec<u8>),
    /// So many bytes, for a virtual GPU that would not keep them.
    Unneeded(usize),
}

impl HostCopy {
    /// `device` is where it will be sent. It is pinned if the process then has no more than `max_pinned` bytes so.
    pub fn new(values: &Values, dtype: DType, device: &Device, max_pinned: u64) -> Result<Self> {
        let length = values.count() * dtype.size_in_bytes();
        // This lets a simulation offload more than its host has.
        let is_needed = keeps_buffer(device, length);
        match Pinned::new(length, device, max_pinned) {
            Some(mut pinned) => {
                if is_needed {
                    values.convert_into(0, pinned.bytes_mut()?, dtype)?;
                }
                Ok(Self::Pinned(pinned))
            }
            None if is_needed => values.converted(dtype).map(Self::Pageable),
            None => Ok(Self::Unneeded(length)),
        }
    }

    /// A copy of a tensor that covers its storage.
    pub fn of(tensor: &Tensor, max_pinned: u64) -> Result<Self> {
        let host = tensor.to_device(&Device::Cpu)?;
        match &*host.storage_and_layout().0 {
            Storage::Cpu(storage) => Self::new(
                &Values::bytes(bytes_of(storage)?),
                DType::U8,
                tensor.device(),
                max_pinned,
            ),
            _ => Err(not_plain()),
        }
    }

    pub fn content(&self) -> Content<'_> {
        match self {
            Self::Pinned(pinned) => Content::Pinned(pinned),
            Self::Pageable(bytes) => Content::Bytes(bytes),
            Self::Unneeded(length) => Content::Zeros(*length),
        }
    }
}
