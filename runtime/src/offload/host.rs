//! A weight that waits in host memory.

use candle_core::{DType, Device, Result, Storage, Tensor};

use crate::hardware::Pinned;
use crate::internals::not_plain;
use crate::weights::{Elements, bytes_of, zeroed};

/// Its bytes, already converted.
pub(super) enum HostCopy {
    Pinned(Pinned),
    Pageable(Vec<u8>),
}

impl HostCopy {
    /// `device` is where it will be sent.
    pub fn new(elements: Elements, dtype: DType, device: &Device) -> Result<Self> {
        let length = elements.count() * dtype.size_in_bytes();
        if let Some(mut pinned) = Pinned::new(length, device) {
            elements.convert_into(pinned.bytes_mut()?, dtype)?;
            return Ok(Self::Pinned(pinned));
        }
        let mut bytes = zeroed(length)?;
        elements.convert_into(&mut bytes, dtype)?;
        Ok(Self::Pageable(bytes))
    }

    /// A copy of a tensor that covers its storage.
    pub fn of(tensor: &Tensor) -> Result<Self> {
        let (host, dtype) = (tensor.to_device(&Device::Cpu)?, tensor.dtype());
        match &*host.storage_and_layout().0 {
            Storage::Cpu(storage) => Self::new(
                Elements {
                    bytes: bytes_of(storage)?,
                    dtype,
                },
                dtype,
                tensor.device(),
            ),
            _ => Err(not_plain()),
        }
    }

    pub fn bytes(&self) -> Result<&[u8]> {
        match self {
            Self::Pinned(pinned) => pinned.bytes(),
            Self::Pageable(bytes) => Ok(bytes),
        }
    }
}
