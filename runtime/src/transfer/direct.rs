//! The copy from one GPU straight to another, and the test of which links can carry it.

use std::cmp::Reverse;

use candle_core::backend::{BackendDevice, BackendStorage};
use candle_core::cuda_backend::{CudaStorageSlice, WrapErr};
use candle_core::{
    CpuStorage, CudaDevice, CudaStorage, CustomOp1, Device, Layout, Result, Shape, Tensor, bail,
};

use super::{is_on, transfer};
use crate::hardware::Gpu;
use crate::sync::lock;

pub(super) fn is_sound(source: &Device, target: &Device) -> bool {
    Gpu::of(source).is_none_or(|gpu| !lock(&gpu.broken_links).contains(&target.location()))
}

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
        let (source, target) = (&storage.device, &self.0);
        let run = layout.start_offset()..layout.start_offset() + layout.shape().elem_count();
        // SAFETY: the copy below writes all of it.
        let mut copy = unsafe { target.alloc_uninit(layout.shape(), storage.dtype()) }?;

        // cudarc queues the copy on whichever GPU the thread was last bound to, so each stream waits for the other:
        // before it, since an allocation is work on the target's stream too, and after it.
        meet(source, target)?;
        macro_rules! copy_as {
            ($($kind:ident)*) => {
                match (&storage.slice, &mut copy.slice) {
                    $((CudaStorageSlice::$kind(from), CudaStorageSlice::$kind(to)) => {
                        target.cuda_stream().memcpy_dtod(&from.slice(run), to).w()?
                    })*
                    _ => bail!("candle cannot copy {:?} between GPUs", storage.dtype()),
                }
            };
        }
        copy_as!(U8 U32 I16 I32 I64 F8E4M3 BF16 F16 F32 F64);
        meet(source, target)?;
        Ok((copy, layout.shape().clone()))
    }

    fn bwd(&self, source: &Tensor, _: &Tensor, gradient: &Tensor) -> Result<Option<Tensor>> {
        transfer(gradient, source.device()).map(Some)
    }
}

/// Makes later work on each of two GPUs wait for the work that is queued on the other. The host does not wait.
fn meet(one: &CudaDevice, other: &CudaDevice) -> Result<()> {
    let (one, other) = (one.cuda_stream(), other.cuda_stream());
    other.wait(&one.record_event(None).w()?).w()?;
    one.wait(&other.record_event(None).w()?).w()
}

/// Like `meet`, for any number of GPUs. The first waits for all the others, and they then wait for the first.
pub(crate) fn meet_all(gpus: &[Device]) -> Result<()> {
    let [first, others @ ..] = gpus else {
        return Ok(());
    };
    let mut there_and_back = others.iter().chain(others.iter().rev().skip(1));
    there_and_back.try_for_each(|other| meet(first.as_cuda_device()?, other.as_cuda_device()?))
}

/// Sends a known pattern over each link between these GPUs. Later copies avoid the links that garble it.
pub(crate) fn test_links(gpus: &[Device]) -> Result<()> {
    for (salt, source) in (1u32..).zip(gpus) {
        let pattern: Vec<u32> = (1..=64u32)
            .map(|word| (word + salt).wrapping_mul(0x9E37_79B9))
            .collect();
        let sent = Tensor::new(pattern.as_slice(), source)?;
        for target in gpus.iter().filter(|target| !is_on(&sent, target)) {
            let received = copy(&sent, target).and_then(|copy| copy.to_vec1::<u32>());
            if let Some(gpu) = Gpu::of(source) {
                let mut broken = lock(&gpu.broken_links);
                broken.retain(|known| *known != target.location());
                if !received.is_ok_and(|received| received == pattern) {
                    broken.push(target.location());
                }
            }
        }
    }
    Ok(())
}
