//! Allocates tensors and writes elements into them in place.

use candle_core::quantized::{GgmlDType, QStorage, QTensor};
use candle_core::{CpuStorage, DType, Device, Error, InplaceOp1, Layout, Result, Tensor};

use super::Values;
use super::convert::bytes_of_mut;
use super::file::prefer_huge_pages;
use crate::hardware::{self, CopyStream, Pinned, Upload};

/// A tensor of zeros. On the host its pages are first touched by whoever fills it, so on all cores.
pub(crate) fn allocate(shape: &[usize], dtype: DType, device: &Device) -> Result<Tensor> {
    let count = shape.iter().product();
    match dtype {
        DType::F32 if device.is_cpu() => Tensor::from_vec(zeroed::<f32>(count)?, shape, device),
        DType::F16 if device.is_cpu() => {
            Tensor::from_vec(zeroed::<half::f16>(count)?, shape, device)
        }
        DType::BF16 if device.is_cpu() => {
            Tensor::from_vec(zeroed::<half::bf16>(count)?, shape, device)
        }
        _ => Tensor::zeros(shape, dtype, device),
    }
}

/// Zeros that cost nothing until they are touched. Unlike `vec!`, it reports a failed allocation.
pub(crate) fn zeroed<T: bytemuck::Zeroable>(count: usize) -> Result<Vec<T>> {
    let failed = |()| {
        let bytes = count.saturating_mul(size_of::<T>());
        let message = format!("out of memory: the host refused {bytes} bytes");
        Error::from(std::io::Error::new(
            std::io::ErrorKind::OutOfMemory,
            message,
        ))
    };
    let mut zeros = bytemuck::allocation::try_zeroed_vec(count).map_err(failed)?;
    prefer_huge_pages(&mut zeros);
    Ok(zeros)
}

/// What a tensor is filled with.
#[derive(Clone, Copy)]
pub(crate) enum Content<'a> {
    /// Stored values, and the type to convert them to.
    Values(&'a Values<'a>, DType),
    Bytes(&'a [u8]),
    Pinned(&'a Pinned),
    /// So many bytes of zeros.
    Zeros(usize),
}

impl Content<'_> {
    fn length(self) -> Result<usize> {
        Ok(match self {
            Self::Values(values, dtype) => values.count() * dtype.size_in_bytes(),
            Self::Bytes(bytes) => bytes.len(),
            Self::Pinned(pinned) => pinned.bytes()?.len(),
            Self::Zeros(length) => length,
        })
    }

    /// Fills `target` with the bytes from `start` on, on all cores.
    fn read(self, start: usize, target: &mut [u8]) -> Result<()> {
        match self {
            Self::Values(values, dtype) => {
                values.convert_into(start / dtype.size_in_bytes(), target, dtype)
            }
            Self::Bytes(bytes) => Values::bytes(bytes).convert_into(start, target, DType::U8),
            Self::Pinned(pinned) => Content::Bytes(pinned.bytes()?).read(start, target),
            Self::Zeros(_) => {
                target.fill(0);
                Ok(())
            }
        }
    }

    fn upload(self, send: impl FnOnce(Upload<'_>) -> Result<()>) -> Result<()> {
        match self {
            Self::Pinned(pinned) => send(Upload::Pinned(pinned)),
            _ => send(Upload::InPieces {
                length: self.length()?,
                read: &|start, piece| self.read(start, piece),
            }),
        }
    }
}

/// Writes into the storage of `target`: on its own stream, or on the one `beside` that.
pub(crate) fn fill(
    target: &Tensor,
    content: Content<'_>,
    beside: Option<&CopyStream>,
) -> Result<()> {
    target.inplace_op1(&Fill { content, beside })
}

struct Fill<'a> {
    content: Content<'a>,
    #[cfg_attr(not(feature = "cuda"), allow(dead_code))]
    beside: Option<&'a CopyStream>,
}

impl InplaceOp1 for Fill<'_> {
    fn name(&self) -> &'static str {
        "shardable-fill"
    }

    fn cpu_fwd(&self, storage: &mut CpuStorage, _: &Layout) -> Result<()> {
        self.content
            .read(0, &mut bytes_of_mut(storage)?[..self.content.length()?])
    }

    #[cfg(feature = "cuda")]
    fn cuda_fwd(&self, storage: &mut candle_core::CudaStorage, _: &Layout) -> Result<()> {
        self.content
            .upload(|source| hardware::upload(storage, source, self.beside))
    }
}

/// A quantized tensor that is still to be filled. On a GPU it has its memory already.
pub(crate) struct EmptyBlocks {
    shape: Vec<usize>,
    dtype: GgmlDType,
    device: Device,
    on_gpu: Option<QTensor>,
}

impl EmptyBlocks {
    pub fn new(shape: &[usize], dtype: GgmlDType, device: &Device) -> Result<Self> {
        let on_gpu = hardware::empty_blocks(shape, dtype, device)?;
        Ok(Self {
            shape: shape.to_vec(),
            dtype,
            device: device.clone(),
            on_gpu,
        })
    }

    /// Like [`fill`]. If it fails, this must live until the copies that it has queued `beside` have finished.
    pub fn fill(&mut self, content: Content<'_>, beside: Option<&CopyStream>) -> Result<QTensor> {
        if let Some(blocks) = &mut self.on_gpu {
            content.upload(|source| hardware::upload_blocks(blocks, source, beside))?;
        }
        let bytes = match (self.on_gpu.take(), content) {
            (Some(blocks), _) => return Ok(blocks),
            (_, Content::Values(values, dtype)) => values.converted(dtype)?.into(),
            (_, Content::Bytes(bytes)) => bytes.into(),
            (_, Content::Pinned(pinned)) => pinned.bytes()?.into(),
            (_, Content::Zeros(length)) => zeroed(length)?.into(),
        };
        QTensor::new(
            QStorage::from_data(bytes, &self.device, self.dtype)?,
            self.shape.as_slice(),
        )
    }
}
