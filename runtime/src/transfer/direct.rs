//! The copy from one GPU's stream straight to another.

use std::cmp::Reverse;

use candle_core::{
    CpuStorage, CudaDevice, CudaStorage, CustomOp1, Device, Layout, Result, Shape, Tensor, bail,
};

use super::transfer;
use crate::hardware::copy_run;

/// A view whose elements lie side by side, in any order of its dimensions, is sent as it lies and keeps that order.
pub(super) fn copy(tensor: &Tensor, target: &Device) -> Result<Tensor> {
    let send = |run: &Tensor| run.apply_op1(OrderedCopy(target.as_cuda_device()?.clone()));
    if tensor.is_contiguous() {
        return send(tensor);
    }
    let mut stored_order: Vec<_> = (0..tensor.rank()).collect();
    stored_order.sort_by_key(|&dim| Reverse(tensor.stride()[dim]));
    let as_stored = tensor.permute(stored_order.as_slice())?;
    if !as_stored.is_contiguous() {
        return send(&tensor.force_contiguous()?);
    }
    let mut own_order: Vec<_> = (0..tensor.rank()).collect();
    own_order.sort_by_key(|&dim| stored_order[dim]);
    send(&as_stored)?.permute(own_order)
}

/// Copies a contiguous view to a GPU. Its gradient returns by [`transfer`].
struct OrderedCopy(CudaDevice);

impl CustomOp1 for OrderedCopy {
    fn name(&self) -> &'static str {
        "shardable-transfer"
    }

    fn cpu_fwd(&self, _: &CpuStorage, _: &Layout) -> Result<(CpuStorage, Shape)> {
        bail!("a copy between GPUs was given a tensor on the CPU")
    }

    fn cuda_fwd(&self, storage: &CudaStorage, layout: &Layout) -> Result<(CudaStorage, Shape)> {
        let run = layout.start_offset()..layout.start_offset() + layout.shape().elem_count();
        Ok((copy_run(storage, run, &self.0)?, layout.shape().clone()))
    }

    fn bwd(&self, source: &Tensor, _: &Tensor, gradient: &Tensor) -> Result<Option<Tensor>> {
        transfer(gradient, source.device()).map(Some)
    }
}
