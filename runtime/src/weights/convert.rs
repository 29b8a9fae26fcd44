//! Copies elements while converting their type.

use bytemuck::{cast_slice, cast_slice_mut};
use candle_core::{CpuStorage, DType, Device, Result, Storage, Tensor};

use crate::elements::{not_plain, with_plain};

/// Little-endian elements of one type.
#[derive(Clone, Copy)]
pub(crate) struct Elements<'a> {
    pub bytes: &'a [u8],
    pub dtype: DType,
}

impl<'a> Elements<'a> {
    pub fn count(&self) -> usize {
        self.bytes.len() / self.dtype.size_in_bytes().max(1)
    }

    pub fn floats(bytes: &'a [u8]) -> Self {
        Self {
            bytes,
            dtype: DType::F32,
        }
    }

    pub(super) fn part(self, first: usize, count: usize) -> Self {
        let width = self.dtype.size_in_bytes();
        let bytes = &self.bytes[first * width..][..count * width];
        Self { bytes, ..self }
    }

    /// Writes these elements as `dtype`.
    pub(super) fn convert_into(self, target: &mut [u8], dtype: DType) -> Result<()> {
        match (self.dtype, dtype) {
            (from, to) if from == to => target.copy_from_slice(self.bytes),
            (DType::BF16, DType::F32) => {
                for (wide, narrow) in target
                    .as_chunks_mut::<4>()
                    .0
                    .iter_mut()
                    .zip(self.bytes.as_chunks::<2>().0)
                {
                    *wide = (u32::from(u16::from_le_bytes(*narrow)) << 16).to_le_bytes();
                }
            }
            _ => {
                let piece =
                    Tensor::from_raw_buffer(self.bytes, self.dtype, &[self.count()], &Device::Cpu)?
                        .to_dtype(dtype)?;
                match &*piece.storage_and_layout().0 {
                    Storage::Cpu(storage) => target.copy_from_slice(bytes_of(storage)?),
                    _ => return Err(not_plain()),
                }
            }
        }
        Ok(())
    }
}

pub(crate) fn bytes_of(storage: &CpuStorage) -> Result<&[u8]> {
    with_plain!(storage, CpuStorage(data) => cast_slice(data))
}

pub(super) fn bytes_of_mut(storage: &mut CpuStorage) -> Result<&mut [u8]> {
    with_plain!(storage, CpuStorage(data) => cast_slice_mut(data))
}
