//! The copy from one GPU's stream straight to another.

use candle_core::{
    CpuStorage, CudaDevice, CudaStorage, CustomOp1, Device, Layout, Result, Shape, Tensor, bail,
};

use super::copy_to;
use crate::hardware::{copy_run, hand_from_side};

/// Copies a contiguous view.
pub(super) fn copy(tensor: &Tensor, target: &Device, side: Option<&Device>) -> Result<Tensor> {
    tensor.apply_op1(OrderedCopy {
        side: side.map(Device::as_cuda_device).transpose()?.cloned(),
        target: target.as_cuda_device()?.clone(),
    })
}

/// Copies a contiguous view to a GPU. Its gradient returns by [`copy_to`].
struct OrderedCopy {
    side: Option<CudaDevice>,
    target: CudaDevice,
}

impl CustomOp1 for OrderedCopy {
    fn name(&self) -> &'static str {
        "shardable-transfer"
    }

    fn cpu_fwd(&self, _: &CpuStorage, _: &Layout) -> Result<(CpuStorage, Shape)> {
        bail!("a copy between GPUs was given a tensor on the CPU")
    }

    fn cuda_fwd(&self, storage: &CudaStorage, layout: &Layout) -> Result<(CudaStorage, Shape)> {
        let run = layout.start_offset()..layout.start_offset() + layout.shape().elem_count();
        let copy = match &self.side {
            Some(side) => hand_from_side(copy_run(storage, run, side)?, &self.target),
            None => copy_run(storage, run, &self.target)?,
        };
        Ok((copy, layout.shape().clone()))
    }

    fn bwd(&self, source: &Tensor, _: &Tensor, gradient: &Tensor) -> Result<Option<Tensor>> {
        copy_to(gradient, source.device()).map(Some)
    }
}
