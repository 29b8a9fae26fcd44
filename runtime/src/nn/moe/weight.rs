//! A weight that has one matrix of each expert.

use std::sync::Arc;

use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{DType, Device, Result, Tensor, bail};

use super::cpu::Stored;
use crate::call::registry::{LoadedUnit, Mark, unit_of};
use crate::offload::with_bytes;
use crate::weights::Mapped;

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
            Self::Quantized(blocks) => {
                return match Mapped::behind(blocks) {
                    Some(in_file) => in_file.with_bytes(|bytes| read(&bytes, blocks.dtype())),
                    None => read(&blocks.data()?, blocks.dtype()),
                };
            }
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
        with_bytes(dense, |bytes| read(bytes, dtype))
    }

    /// The loaded unit that it is, if a plan has placed it apart.
    pub fn unit(self) -> Option<Arc<LoadedUnit>> {
        unit_of(match self {
            Self::Dense(dense) => Mark::Tensor(dense.id()),
            Self::Quantized(blocks) => Mark::InFile(Mapped::behind(blocks)?.identity()),
        })
    }
}

/// Whether candle's fused kernels take weights of this type.
pub(crate) fn has_fused_kernel(dtype: GgmlDType) -> bool {
    use GgmlDType::*;
    matches!(dtype, Q8_0 | Q2K | Q3K | Q4K | Q5K | Q6K)
}
