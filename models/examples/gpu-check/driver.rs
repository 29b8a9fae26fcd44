//! The driver's own account of each GPU's memory and time, read without shardable.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use candle_core::cuda_backend::cudarc::driver::sys::{self, CUmemPool_attribute as Attribute};
use candle_core::cuda_backend::cudarc::driver::{CudaContext, result};
use shardable::Card;

pub struct Gpu {
    context: Arc<CudaContext>,
    /// The pool that candle allocates from.
    pool: sys::CUmemoryPool,
    pub has_bf16: bool,
    pub card: Option<Card>,
}

/// Memory that is held only so that nothing else can have it.
pub struct Ballast<'g>(&'g Gpu, sys::CUdeviceptr);

impl Drop for Ballast<'_> {
    fn drop(&mut self) {
        // SAFETY: `fill_but` allocated it on this GPU, and nothing else has its address.
        let free = |()| unsafe { result::free_sync(self.1) };
        if let Err(error) = self.0.context.bind_to_thread().and_then(free) {
            eprintln!("warning: a GPU stays full: {error}");
        }
    }
}

impl Gpu {
    pub fn all() -> Result<Vec<Self>> {
        let count =
            CudaContext::device_count().context("no GPU: check that `nvidia-smi` shows one")?;
        ensure!(count > 0, "no GPU: check that `nvidia-smi` shows one");
        (0..count as usize).map(Self::open).collect()
    }

    fn open(ordinal: usize) -> Result<Self> {
        let (context, mut pool) = (CudaContext::new(ordinal)?, std::ptr::null_mut());
        // SAFETY: `pool` is a place for one handle, and the device is that of a live context.
        unsafe { sys::cuDeviceGetMemPool(&raw mut pool, context.cu_device()) }.result()?;
        let (name, (major, minor)) = (context.name()?, context.compute_capability()?);
        println!("GPU {ordinal}: {name}, of compute capability {major}{minor}");
        Ok(Self {
            context,
            pool,
            has_bf16: major >= 8,
            card: name.parse().ok(),
        })
    }

    /// The time until some work has finished on all GPUs, by the first one's own clock.
    pub fn seconds(all: &[Self], work: impl FnOnce() -> Result<()>) -> Result<f64> {
        let now = || -> Result<_> {
            all.iter().try_for_each(|gpu| gpu.context.synchronize())?;
            let timed = Some(sys::CUevent_flags::CU_EVENT_DEFAULT);
            Ok(all[0].context.default_stream().record_event(timed)?)
        };
        let start = now()?;
        work()?;
        Ok(f64::from(start.elapsed_ms(&now()?)?) / 1e3)
    }

    pub fn free(&self) -> Result<u64> {
        self.context.synchronize()?;
        Ok(self.context.mem_get_info()?.0 as u64)
    }

    /// Takes all the free memory but `room` bytes, as another program might.
    pub fn fill_but(&self, room: u64) -> Result<Ballast<'_>> {
        let bytes = self.free()?.saturating_sub(room);
        // SAFETY: `free` has bound this thread to the GPU, and the memory is never read.
        Ok(Ballast(self, unsafe {
            result::malloc_sync(bytes as usize)
        }?))
    }

    /// Resets the peak, and gives the bytes in use.
    pub fn start(&self) -> Result<u64> {
        let (used, mut zero) = (self.used()?, 0u64);
        let high = Attribute::CU_MEMPOOL_ATTR_USED_MEM_HIGH;
        // SAFETY: the pool lives as long as its device, and this attribute is a 64-bit integer.
        unsafe { sys::cuMemPoolSetAttribute(self.pool, high, (&raw mut zero).cast()) }.result()?;
        Ok(used)
    }

    pub fn used(&self) -> Result<u64> {
        self.read(Attribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT)
    }

    pub fn peak(&self) -> Result<u64> {
        self.read(Attribute::CU_MEMPOOL_ATTR_USED_MEM_HIGH)
    }

    fn read(&self, attribute: Attribute) -> Result<u64> {
        self.context.synchronize()?;
        let mut bytes = 0u64;
        // SAFETY: the pool lives as long as its device, and both attributes are 64-bit integers.
        unsafe { sys::cuMemPoolGetAttribute(self.pool, attribute, (&raw mut bytes).cast()) }
            .result()?;
        Ok(bytes)
    }
}
