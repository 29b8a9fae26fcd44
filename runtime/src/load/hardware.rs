//! Finds the machine's devices and their free memory.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Mutex;

use candle_core::Device;
use shardable_planner::{MaxMemory, Place};

use crate::error::{Error, Result};
use crate::sync::lock;

/// The free memory of every visible GPU, or that of the host if there is none.
pub(crate) fn free_memory() -> Result<MaxMemory> {
    let count = driver::count()?;
    if count == 0 {
        return Ok(MaxMemory::new().cpu(free_host_memory().unwrap_or(1 << 50)));
    }
    let mut budgets = MaxMemory::new();
    for ordinal in 0..count {
        // A GPU that another process has filled cannot even be opened.
        let free = open(Place::Gpu(ordinal)).and_then(|device| driver::free(&device));
        budgets = budgets.gpu(ordinal, free.unwrap_or(0));
    }
    if budgets.gpus().all(|(_, free)| free == 0) {
        open(Place::Gpu(0))?;
        return Err(Error::refused(
            "the driver reports no free memory on any GPU: stop what fills them, or, if the report is wrong, \
             give the budgets with `Loader::max_memory`",
        ));
    }
    Ok(budgets)
}

fn free_host_memory() -> Option<u64> {
    let report = std::fs::read_to_string("/proc/meminfo").ok()?;
    let kibibytes = report
        .lines()
        .find_map(|line| line.strip_prefix("MemAvailable:")?.strip_suffix("kB"))?;
    kibibytes
        .trim()
        .parse::<u64>()
        .ok()
        .filter(|free| *free > 0)
        .map(|free| free * 1024)
}

/// The device that computes for a place. Each GPU is opened once, since candle never frees a handle's workspaces.
pub(crate) fn open(place: Place) -> Result<Device> {
    static OPENED: Mutex<BTreeMap<usize, Device>> = Mutex::new(BTreeMap::new());
    let Place::Gpu(ordinal) = place else {
        return Ok(Device::Cpu);
    };
    let count = driver::count()?;
    if ordinal >= count {
        let cause = if cfg!(feature = "cuda") {
            format!("this machine shows {count}")
        } else {
            "this build lacks shardable's `cuda` feature".into()
        };
        return Err(Error::refused(format!(
            "the plan uses GPU {ordinal}, but {cause}: change the budgets or the device map to match"
        )));
    }
    let device = match lock(&OPENED).entry(ordinal) {
        Entry::Occupied(opened) => opened.get().clone(),
        Entry::Vacant(entry) => entry.insert(Device::new_cuda(ordinal)?).clone(),
    };
    driver::keep_freed_memory(&device)?;
    Ok(device)
}

/// Gives the memory that tensors have freed back to the system.
pub(crate) fn release_freed_memory<'d>(
    devices: impl Iterator<Item = &'d Device> + Clone,
) -> Result<()> {
    // A buffer may have been freed on any GPU's stream.
    devices.clone().try_for_each(Device::synchronize)?;
    devices
        .filter(|device| device.is_cuda())
        .try_for_each(driver::trim)
}

#[cfg(feature = "cuda")]
mod driver {
    use candle_core::Device;
    use candle_core::cuda_backend::WrapErr;
    use candle_core::cuda_backend::cudarc::driver::sys::{
        CUmemPool_attribute, CUmemoryPool, CUresult,
    };
    use candle_core::cuda_backend::cudarc::driver::{CudaContext, DriverError, result};

    use crate::error::Result;

    pub fn count() -> Result<usize> {
        match CudaContext::device_count() {
            Err(DriverError(
                CUresult::CUDA_ERROR_NO_DEVICE | CUresult::CUDA_ERROR_STUB_LIBRARY,
            )) => Ok(0),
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

    /// By default a pool gives its free memory back at every synchronization. But cudarc frees a buffer on
    /// the stream of whichever GPU the thread last used, so the buffer's own GPU may still be working on it.
    pub fn keep_freed_memory(device: &Device) -> Result<()> {
        let (attribute, mut all) = (
            CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
            u64::MAX,
        );
        if let Some(pool) = pool(device)? {
            // SAFETY: the pool lives as long as its device, and this attribute is a 64-bit integer.
            unsafe { result::mem_pool::set_attribute(pool, attribute, (&raw mut all).cast()) }
                .w()?;
        }
        Ok(())
    }

    pub fn trim(device: &Device) -> Result<()> {
        if let Some(pool) = pool(device)? {
            // Every thread's work must end before the memory that it uses goes.
            device
                .as_cuda_device()?
                .cuda_stream()
                .context()
                .synchronize()
                .w()?;
            // SAFETY: the pool lives as long as its device, and memory that is in use stays.
            unsafe { result::mem_pool::trim_to(pool, 0) }.w()?;
        }
        Ok(())
    }

    pub fn free(device: &Device) -> Result<u64> {
        // What the pool keeps is not reported as free.
        super::release_freed_memory(std::iter::once(device))?;
        let (free, _) = device
            .as_cuda_device()?
            .cuda_stream()
            .context()
            .mem_get_info()
            .w()?;
        Ok(free as u64)
    }
}

#[cfg(not(feature = "cuda"))]
mod driver {
    use candle_core::Device;

    use crate::error::{Error, Result};

    pub fn count() -> Result<usize> {
        if candle_core::utils::cuda_is_available() {
            return Err(Error::refused(
                "candle is built with CUDA but shardable is not: enable shardable's `cuda` feature",
            ));
        }
        Ok(0)
    }

    pub fn keep_freed_memory(_: &Device) -> Result<()> {
        Ok(())
    }

    pub fn trim(_: &Device) -> Result<()> {
        Ok(())
    }

    pub fn free(_: &Device) -> Result<u64> {
        Ok(0)
    }
}
