//! What stands in for the CUDA driver in a build without it.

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

pub fn wait_for(device: &Device) -> candle_core::Result<()> {
    device.synchronize()
}

pub fn while_bound(_: &Device, work: impl FnOnce()) {
    work();
}

pub fn is_virtual() -> bool {
    false
}

pub enum Pinned {}

impl Pinned {
    pub fn new(_: usize, _: &Device) -> Option<Self> {
        None
    }

    pub fn bytes(&self) -> candle_core::Result<&[u8]> {
        match *self {}
    }

    pub fn bytes_mut(&mut self) -> candle_core::Result<&mut [u8]> {
        match *self {}
    }
}
