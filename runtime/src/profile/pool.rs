//! The counters of the first GPU's default memory pool, from which candle allocates.

pub(super) use self::driver::{live, take_peak};

#[cfg(feature = "cuda")]
mod driver {
    use candle_core::cuda_backend::WrapErr;
    use candle_core::cuda_backend::cudarc::driver::result::{device, mem_pool};
    use candle_core::cuda_backend::cudarc::driver::sys::CUmemPool_attribute::{
        self, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, CU_MEMPOOL_ATTR_USED_MEM_HIGH,
    };

    use crate::error::Result;

    /// Reads a counter of bytes. With `reset`, then sets it to zero.
    fn counter(attribute: CUmemPool_attribute, reset: bool) -> Result<u64> {
        let (gpu, mut bytes, mut zero) = (device::get(0).w()?, 0u64, 0u64);
        // SAFETY: the driver has just named this device, and both callers' attributes are a `u64`.
        unsafe {
            let pool = device::get_default_mem_pool(gpu).w()?;
            mem_pool::get_attribute(pool, attribute, (&raw mut bytes).cast()).w()?;
            if reset {
                mem_pool::set_attribute(pool, attribute, (&raw mut zero).cast()).w()?;
            }
        }
        Ok(bytes)
    }

    /// The bytes that are allocated now.
    pub fn live() -> Result<u64> {
        counter(CU_MEMPOOL_ATTR_USED_MEM_CURRENT, false)
    }

    /// The most that was allocated since the last call.
    pub fn take_peak() -> Result<u64> {
        counter(CU_MEMPOOL_ATTR_USED_MEM_HIGH, true)
    }
}

#[cfg(not(feature = "cuda"))]
mod driver {
    use crate::error::{Error, Result};

    pub fn live() -> Result<u64> {
        Err(Error::refused(
            "this build lacks shardable's `cuda` feature",
        ))
    }

    pub fn take_peak() -> Result<u64> {
        live()
    }
}
