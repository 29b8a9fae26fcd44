//! A weight that waits in host memory.

use candle_core::{DType, Device, Result, Storage, Tensor};

use crate::hardware::Pinned;
use crate::internals::not_plain;
use crate::weights::{Elements, Values, bytes_of};

/// Its bytes, already converted.
pub(crate) enum HostCopy {
    Pinned(Pinned),
    Pageable(Vec<u8>),
}

impl HostCopy {
    /// `device` is where it will be sent.
    pub fn new(values: &Values, dtype: DType, device: &Device) -> Result<Self> {
        let length = values.count() * dtype.size_in_bytes();
        if let Some(mut pinned) = Pinned::new(length, device) {
            values.convert_into(0, pinned.bytes_mut()?, dtype)?;
            return Ok(Self::Pinned(pinned));
        }
        values.converted(dtype).map(Self::Pageable)
    }

    pub fn of_bytes(bytes: &[u8], device: &Device) -> Result<Self> {
        let dtype = DType::U8;
        Self::new(&Values::Plain(Elements { bytes, dtype }), dtype, device)
    }

    /// A copy of a tensor that covers its storage.
    pub fn of(tensor: &Tensor) -> Result<Self> {
        let host = tensor.to_device(&Device::Cpu)?;
        match &*host.storage_and_layout().0 {
            Storage::Cpu(storage) => Self::of_bytes(bytes_of(storage)?, tensor.device()),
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
