//! The calls to the CUDA driver that candle does not offer.

use candle_core::Device;
use candle_core::cuda_backend::WrapErr;
use candle_core::cuda_backend::cudarc::driver::sys::{CUmemPool_attribute, CUmemoryPool, CUresult};
use candle_core::cuda_backend::cudarc::driver::{
    CudaContext, DriverError, PinnedHostSlice, result,
};

use crate::error::Result;

pub fn count() -> Result<usize> {
    match CudaContext::device_count() {
        Err(DriverError(CUresult::CUDA_ERROR_NO_DEVICE | CUresult::CUDA_ERROR_STUB_LIBRARY)) => {
            Ok(0)
        }
        count => Ok(usize::try_from(count.w()?).unwrap_or(0)),
    }
}

/// The pool that candle allocates from, if the GPU has pools.
fn pool(device: &Device) -> Result<Option<CUmemoryPool>> {
    let stream = device.as_cuda_device()?.cuda_stream();
    if !stream.context().has_async_alloc() {
        return Ok(None);
    }
    // SAFETY: the device is that of a live context.
    Ok(Some(
        unsafe { result::device::get_mem_pool(stream.context().cu_device()) }.w()?,
    ))
}

/// Stops a GPU's pool from giving its free memory back at every synchronization. cudarc frees a buffer on the stream of
/// whichever GPU the thread last used, so the buffer's own GPU may still be working on that memory.
pub fn keep_freed_memory(device: &Device) -> Result<()> {
    let (attribute, mut all) = (
        CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
        u64::MAX,
    );
    if let Some(pool) = pool(device)? {
        // SAFETY: the pool lives as long as its device, and this attribute is a 64-bit integer.
        unsafe { result::mem_pool::set_attribute(pool, attribute, (&raw mut all).cast()) }.w()?;
    }
    Ok(())
}

pub fn trim(device: &Device) -> Result<()> {
    if let Some(pool) = pool(device)? {
        // Every thread's work must end before the memory that it uses goes.
        wait_for(device)?;
        // SAFETY: the pool lives as long as its device, and memory that is in use stays.
        unsafe { result::mem_pool::trim_to(pool, 0) }.w()?;
    }
    Ok(())
}

pub fn free(device: &Device) -> Result<u64> {
    // What the pool keeps is not reported as free.
    trim(device)?;
    let (free, _) = device
        .as_cuda_device()?
        .cuda_stream()
        .context()
        .mem_get_info()
        .w()?;
    Ok(free as u64)
}

/// Waits for the work of every thread on a device, and binds this thread to it.
pub fn wait_for(device: &Device) -> candle_core::Result<()> {
    let Device::Cuda(gpu) = device else {
        return Ok(());
    };
    let context = gpu.cuda_stream().context().clone();
    match context.check_err() {
        // A drop has no way to fail, so cudarc leaves this for an unrelated call. The GPU is as good as before.
        Err(DriverError(CUresult::CUDA_ERROR_INVALID_CONTEXT)) => crate::log::warn(
            "a thread that had used no GPU dropped a tensor, whose memory is now lost: \
             drop caches with `Loaded::free` on such a thread",
        ),
        earlier => earlier.w()?,
    }
    context.synchronize().w()
}

/// Does `work` with this thread bound to the device, so that memory is freed on its stream.
pub fn while_bound(device: &Device, work: impl FnOnce()) {
    let Device::Cuda(gpu) = device else {
        return work();
    };
    let (context, before) = (
        gpu.cuda_stream().context().clone(),
        result::ctx::get_current(),
    );
    // As cudarc does in a drop, this leaves a failure for the GPU's next operation to report.
    context.record_err(context.bind_to_thread());
    work();
    // What the caller drops next is most likely on the GPU that it last used.
    if let Ok(Some(before)) = before {
        // SAFETY: the driver has just reported this context as the thread's.
        context.record_err(unsafe { result::ctx::set_current(before) });
    }
}

pub fn is_virtual() -> bool {
    shardable_simulator::is_simulated()
}

/// Host memory that a GPU can read with no staging copy.
pub struct Pinned(PinnedHostSlice<u8>);

impl Pinned {
    /// Nothing if the device is no GPU, or the system will pin no more.
    pub fn new(length: usize, device: &Device) -> Option<Self> {
        let context = device
            .as_cuda_device()
            .ok()?
            .cuda_stream()
            .context()
            .clone();
        // SAFETY: any bytes are valid, and the one caller writes them all before it reads any.
        unsafe { context.alloc_pinned(length) }.ok().map(Self)
    }

    pub fn bytes(&self) -> candle_core::Result<&[u8]> {
        self.0.as_slice().w()
    }

    pub fn bytes_mut(&mut self) -> candle_core::Result<&mut [u8]> {
        self.0.as_mut_slice().w()
    }
}
