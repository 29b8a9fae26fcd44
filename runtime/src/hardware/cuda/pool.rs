//! The memory pool of a GPU, from which candle allocates.

use candle_core::Device;
use candle_core::cuda_backend::WrapErr;
use candle_core::cuda_backend::cudarc::driver::result::{device, mem_pool};
use candle_core::cuda_backend::cudarc::driver::sys::CUmemPool_attribute::{
    self, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, CU_MEMPOOL_ATTR_USED_MEM_CURRENT,
    CU_MEMPOOL_ATTR_USED_MEM_HIGH,
};
use candle_core::cuda_backend::cudarc::driver::sys::CUmemoryPool;

use crate::error::{Error, Result};

/// Nothing if the GPU has no pools.
pub(super) fn pool_of(device: &Device) -> candle_core::Result<Option<CUmemoryPool>> {
    let stream = device.as_cuda_device()?.cuda_stream();
    if !stream.context().has_async_alloc() {
        return Ok(None);
    }
    // SAFETY: the device is that of a live context.
    unsafe { device::get_mem_pool(stream.context().cu_device()) }
        .map(Some)
        .w()
}

/// Reads an attribute that counts bytes, and then perhaps sets it.
fn exchange(pool: CUmemoryPool, attribute: CUmemPool_attribute, new: Option<u64>) -> Result<u64> {
    let mut bytes = 0u64;
    // SAFETY: a pool lives as long as its device, and the attributes that this file uses are 64-bit integers.
    unsafe {
        mem_pool::get_attribute(pool, attribute, (&raw mut bytes).cast()).w()?;
        if let Some(mut new) = new {
            mem_pool::set_attribute(pool, attribute, (&raw mut new).cast()).w()?;
        }
    }
    Ok(bytes)
}

/// Stops a pool from giving its free memory back at every synchronization. That is slow, and the caller's own handle
/// frees a buffer on whichever GPU the thread last used, so the buffer's GPU may still be working on that memory.
pub fn keep_freed_memory(device: &Device) -> Result<()> {
    if let Some(pool) = pool_of(device)? {
        exchange(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, Some(u64::MAX))?;
    }
    Ok(())
}

/// Gives a pool's free memory back to the system.
pub fn trim(device: &Device) -> Result<()> {
    if let Some(pool) = pool_of(device)? {
        // Memory is free only once the work that was queued before its release has ended.
        device
            .as_cuda_device()?
            .cuda_stream()
            .context()
            .synchronize()
            .w()?;
        // SAFETY: the pool lives as long as its device, and memory that is in use stays.
        unsafe { mem_pool::trim_to(pool, 0) }.w()?;
    }
    Ok(())
}

pub fn free(device: &Device) -> Result<u64> {
    // What the pool keeps is not reported as free.
    trim(device)?;
    let stream = device.as_cuda_device()?.cuda_stream();
    Ok(stream.context().mem_get_info().w()?.0 as u64)
}

fn counted_pool(device: &Device) -> Result<CUmemoryPool> {
    pool_of(device)?
        .ok_or_else(|| Error::refused("this GPU has no memory pool to measure: use another"))
}

/// The bytes that are allocated now.
pub fn bytes_in_use(device: &Device) -> Result<u64> {
    exchange(
        counted_pool(device)?,
        CU_MEMPOOL_ATTR_USED_MEM_CURRENT,
        None,
    )
}

/// The most bytes that were allocated at once since the last call.
pub fn take_peak(device: &Device) -> Result<u64> {
    exchange(
        counted_pool(device)?,
        CU_MEMPOOL_ATTR_USED_MEM_HIGH,
        Some(0),
    )
}
