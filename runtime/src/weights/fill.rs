//! Allocates tensors and writes elements into them in place.

use candle_core::{CpuStorage, DType, Device, Error, InplaceOp1, Layout, Result, Tensor};

use super::Values;
use super::convert::bytes_of_mut;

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
        Error::Msg(format!(
            "out of memory: the host refused {} bytes",
            count * size_of::<T>()
        ))
    };
    let mut zeros = bytemuck::allocation::try_zeroed_vec(count).map_err(failed)?;
    prefer_huge_pages(&mut zeros);
    Ok(zeros)
}

/// Most of a load's time goes to page faults, and a huge page takes one where small ones take 512.
#[cfg(target_os = "linux")]
fn prefer_huge_pages<T>(memory: &mut [T]) {
    const HUGE_PAGE: usize = 2 << 20;
    let start = memory.as_mut_ptr().cast::<u8>();
    let skipped = start.align_offset(HUGE_PAGE);
    let length = size_of_val(memory).saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    if length > 0 {
        // SAFETY: the range lies inside `memory`, and this advice changes no byte. If it is refused, nothing is lost.
        unsafe { libc::madvise(start.add(skipped).cast(), length, libc::MADV_HUGEPAGE) };
    }
}

#[cfg(not(target_os = "linux"))]
fn prefer_huge_pages<T>(_: &mut [T]) {}

/// Writes `source` into the storage of `target`. Pinned memory is still being read when this returns.
pub(crate) fn fill(target: &Tensor, source: &Values) -> Result<()> {
    target.inplace_op1(&Fill {
        source,
        dtype: target.dtype(),
    })
}

struct Fill<'a> {
    source: &'a Values<'a>,
    dtype: DType,
}

impl InplaceOp1 for Fill<'_> {
    fn name(&self) -> &'static str {
        "shardable-fill"
    }

    fn cpu_fwd(&self, storage: &mut CpuStorage, _: &Layout) -> Result<()> {
        let width = self.dtype.size_in_bytes();
        let target = &mut bytes_of_mut(storage)?[..self.source.count() * width];
        self.source.convert_into(0, target, self.dtype)
    }

    #[cfg(feature = "cuda")]
    fn cuda_fwd(&self, storage: &mut candle_core::CudaStorage, _: &Layout) -> Result<()> {
        use candle_core::cuda_backend::CudaStorageSlice;

        /// Elements converted on the host at a time, which bounds the host memory that a load takes.
        const STAGED: usize = 1 << 23;

        let target = crate::internals::with_plain!(&mut storage.slice, CudaStorageSlice(data) => {
            // SAFETY: the view covers exactly the slice's bytes, and any bytes are a valid value of these types.
            unsafe { data.transmute_mut::<u8>(data.num_bytes()) }
        })?;
        let mut target = target.ok_or_else(crate::internals::not_plain)?;
        let (count, width) = (self.source.count(), self.dtype.size_in_bytes());
        let mut staged = Vec::new();
        for first in (0..count).step_by(STAGED) {
            let (start, length) = (first * width, STAGED.min(count - first) * width);
            let bytes = match self.source {
                Values::Plain(stored) if stored.dtype == self.dtype => {
                    &stored.bytes[start..start + length]
                }
                _ => {
                    if staged.is_empty() {
                        staged = zeroed(length)?;
                    }
                    (self.source).convert_into(first, &mut staged[..length], self.dtype)?;
                    &staged[..length]
                }
            };
            // A copy from pageable memory has read its source by the time that it returns.
            storage
                .device
                .memcpy_htod(bytes, &mut target.slice_mut(start..start + length))?;
        }
        Ok(())
    }
}
