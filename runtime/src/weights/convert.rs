//! Copies elements while converting their type.

use bytemuck::{cast_slice, cast_slice_mut};
use candle_core::{CpuStorage, DType, Device, Result, Storage, Tensor};
use half::vec::HalfFloatVecExt;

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
            // candle converts one element at a time, and a slice takes the processor's vector instructions.
            (DType::BF16, DType::F16) => {
                let mut wide = vec![0f32; self.count()];
                self.convert_into(cast_slice_mut(&mut wide), DType::F32)?;
                target.copy_from_slice(cast_slice(&Vec::<half::f16>::from_f32_slice(&wide)));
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_bf16_becomes_the_f16_that_candle_gives() -> Result<()> {
        let bits = Vec::from_iter(0..=u16::MAX);
        let (bytes, dtype) = (cast_slice(&bits), DType::BF16);
        let mut ours = vec![0u16; bits.len()];
        Elements { bytes, dtype }.convert_into(cast_slice_mut(&mut ours), DType::F16)?;
        let stored = Tensor::from_raw_buffer(bytes, dtype, &[bits.len()], &Device::Cpu)?;
        let candles = stored.to_dtype(DType::F16)?.to_vec1::<half::f16>()?;
        assert!(ours == cast_slice::<_, u16>(&candles));
        Ok(())
    }
}
