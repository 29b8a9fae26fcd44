//! A weight that has one matrix of each expert.

use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{DType, Device, Result, Storage, Tensor, bail};

use super::cpu::Stored;
use crate::weights::bytes_of;

/// Its shape is `(experts, rows, columns)`.
#[derive(Clone, Copy)]
pub(super) enum Weight<'a> {
    Dense(&'a Tensor),
    Quantized(&'a QTensor),
}

impl Weight<'_> {
    pub fn dims(self) -> Result<(usize, usize, usize)> {
        match self {
            Self::Dense(dense) => dense.dims3(),
            Self::Quantized(blocks) => blocks.shape().dims3(),
        }
    }

    pub fn device(self) -> Device {
        match self {
            Self::Dense(dense) => dense.device().clone(),
            Self::Quantized(blocks) => blocks.device(),
        }
    }

    /// Lends out the bytes of a weight that is on the CPU.
    pub fn with_stored<T>(self, read: impl FnOnce(Stored<'_>) -> Result<T>) -> Result<T> {
        let (_, rows, columns) = self.dims()?;
        let read = |bytes: &[u8], dtype| {
            read(Stored {
                bytes,
                dtype,
                rows,
                columns,
            })
        };
        let dense = match self {
            Self::Quantized(blocks) => return read(&blocks.data()?, blocks.dtype()),
            Self::Dense(dense) => dense,
        };
        let dtype = match dense.dtype() {
            DType::F32 => GgmlDType::F32,
            DType::F16 => GgmlDType::F16,
            DType::BF16 => GgmlDType::BF16,
            other => {
                bail!("the weights of experts must be f32, f16 or bf16, and these are {other:?}")
            }
        };
        let (storage, layout) = dense.storage_and_layout();
        let (Storage::Cpu(storage), Some((start, end))) = (&*storage, layout.contiguous_offsets())
        else {
            bail!(
                "the weights of experts must be contiguous: call `contiguous` on them in the constructor"
            );
        };
        read(
            &bytes_of(storage)?[start * dtype.type_size()..end * dtype.type_size()],
            dtype,
        )
    }
}
