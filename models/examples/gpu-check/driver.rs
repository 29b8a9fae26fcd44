//! The driver's own account of each GPU's memory, read without shardable.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use candle_core::cuda_backend::cudarc::driver::CudaContext;
use candle_core::cuda_backend::cudarc::driver::sys::{self, CUmemPool_attribute as Attribute};

pub struct Gpu {
    context: Arc<CudaContext>,
    /// The pool that candle allocates from.
    pool: sys::CUmemoryPool,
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
        println!("GPU {ordinal}: {}", context.name()?);
        Ok(Self { context, pool })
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
