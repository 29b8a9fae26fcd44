//! Copies elements while converting their type.

use bytemuck::{cast_slice, cast_slice_mut};
use candle_core::{CpuStorage, DType, Device, Result, Storage, Tensor};
use rayon::prelude::*;

use crate::internals::{not_plain, with_plain};

/// Elements in one piece of work: small enough to stay in the cache while it is converted.
const PIECE: usize = 1 << 16;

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

    pub(super) fn chunks(self, elements: usize) -> impl Iterator<Item = Self> + 'a {
        self.bytes
            .chunks(elements * self.dtype.size_in_bytes().max(1))
            .map(move |bytes| Self { bytes, ..self })
    }

    /// The bytes of these elements as `dtype`.
    pub fn converted(self, dtype: DType) -> Result<Vec<u8>> {
        let mut bytes = super::fill::zeroed(self.count() * dtype.size_in_bytes())?;
        self.convert_into(&mut bytes, dtype)?;
        Ok(bytes)
    }

    /// Writes these elements as `dtype`, on all cores.
    pub fn convert_into(self, target: &mut [u8], dtype: DType) -> Result<()> {
        let pieces: Vec<_> = self
            .chunks(PIECE)
            .zip(target.chunks_mut(PIECE * dtype.size_in_bytes()))
            .collect();
        pieces
            .into_par_iter()
            .try_for_each(|(piece, target)| piece.convert_piece(target, dtype))
    }

    fn convert_piece(self, target: &mut [u8], dtype: DType) -> Result<()> {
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

/// Whether tensors of this type can be filled in place.
pub(crate) fn is_plain(dtype: DType) -> bool {
    dtype.is_int() || dtype.size_in_bytes() > 1
}

pub(crate) fn bytes_of(storage: &CpuStorage) -> Result<&[u8]> {
    with_plain!(storage, CpuStorage(data) => cast_slice(data))
}

pub(super) fn bytes_of_mut(storage: &mut CpuStorage) -> Result<&mut [u8]> {
    with_plain!(storage, CpuStorage(data) => cast_slice_mut(data))
}
