//! Copies elements while converting their type.

use bytemuck::{cast_slice, cast_slice_mut};
use candle_core::{CpuStorage, DType, Device, Error, Result, Storage, Tensor};
use rayon::prelude::*;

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
    pub(super) fn convert_into(self, target: &mut [u8], dtype: DType) -> Result<()> {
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

/// Expands once for each element type that is plain bytes, as a `match` on an enum with candle's variant names.
macro_rules! with_plain {
    ($value:expr, $kind:ident($data:pat) => $body:expr) => {
        match $value {
            $kind::U8($data) => Ok($body),
            $kind::U32($data) => Ok($body),
            $kind::I16($data) => Ok($body),
            $kind::I32($data) => Ok($body),
            $kind::I64($data) => Ok($body),
            $kind::BF16($data) => Ok($body),
            $kind::F16($data) => Ok($body),
            $kind::F32($data) => Ok($body),
            $kind::F64($data) => Ok($body),
            _ => Err($crate::weights::not_plain()),
        }
    };
}
pub(crate) use with_plain;

pub(crate) fn not_plain() -> Error {
    Error::Msg("floats of 8 bits or fewer cannot be written in place: choose a wider dtype".into())
}

/// Whether tensors of this type can be filled in place.
pub(crate) fn is_plain(dtype: DType) -> bool {
    dtype.is_int() || dtype.size_in_bytes() > 1
}

fn bytes_of(storage: &CpuStorage) -> Result<&[u8]> {
    with_plain!(storage, CpuStorage(data) => cast_slice(data))
}

pub(super) fn bytes_of_mut(storage: &mut CpuStorage) -> Result<&mut [u8]> {
    with_plain!(storage, CpuStorage(data) => cast_slice_mut(data))
}
