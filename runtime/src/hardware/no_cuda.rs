//! What stands in for the CUDA driver in a build without it.

use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{Device, Result, Storage, bail};

use super::Upload;
use super::trial::Trouble;
use crate::error::{self, Error};

const NO_CUDA: &str = "this build lacks shardable's `cuda` feature";

pub(super) fn count() -> error::Result<usize> {
    if candle_core::utils::cuda_is_available() {
        return Err(Error::refused(
            "candle is built with CUDA but shardable is not: enable shardable's `cuda` feature",
        ));
    }
    Ok(0)
}

pub(super) fn bus_id(_: usize) -> error::Result<String> {
    Err(Error::refused(NO_CUDA))
}

pub(super) fn name(_: usize) -> error::Result<String> {
    Err(Error::refused(NO_CUDA))
}

pub(super) fn total(_: usize) -> error::Result<u64> {
    Err(Error::refused(NO_CUDA))
}

pub(super) fn open(_: usize) -> Result<Device> {
    bail!("{NO_CUDA}")
}

pub(super) fn capability(_: &Device) -> Result<i32> {
    bail!("{NO_CUDA}")
}

pub(super) fn keeps_values(_: u64) -> bool {
    true
}

pub(super) fn trouble_in(_: &candle_core::Error) -> Option<Trouble> {
    None
}

pub(super) fn keep_freed_memory(_: &Device) -> error::Result<()> {
    Ok(())
}

pub(super) fn trim(_: &Device) -> error::Result<()> {
    Ok(())
}

pub(super) fn free(_: &Device) -> error::Result<u64> {
    Ok(0)
}

pub fn bytes_in_use(_: &Device) -> error::Result<u64> {
    Err(Error::refused(NO_CUDA))
}

pub fn take_peak(_: &Device) -> error::Result<u64> {
    Err(Error::refused(NO_CUDA))
}

pub fn is_same_stream(one: &Device, other: &Device) -> bool {
    one.location() == other.location()
}

pub fn catch_up(_: &Device) -> Result<()> {
    Ok(())
}

pub fn is_callers_own(_: &Device) -> bool {
    false
}

pub fn prepare_to_free(_: &Device) {}

pub struct OrderedFrees;

impl OrderedFrees {
    pub fn on(_: &Device) -> Result<Option<Self>> {
        Ok(None)
    }
}

pub fn wait_for_callers(_: &Device) -> Result<()> {
    Ok(())
}

pub fn make_callers_wait(_: &Device) -> Result<()> {
    Ok(())
}

pub enum Side {}

impl Side {
    pub fn of(_: &Device) -> Result<Option<Self>> {
        Ok(None)
    }

    pub fn serves(&self, _: &Device) -> bool {
        match *self {}
    }

    pub fn catch_up(&self) -> Result<&Device> {
        match *self {}
    }

    pub fn free(&self, _: Storage) -> Result<()> {
        match *self {}
    }
}

pub fn end_needless_tracking() {}

pub fn release_staging() {}

pub fn empty_blocks(_: &[usize], _: GgmlDType, _: &Device) -> Result<Option<QTensor>> {
    Ok(None)
}

pub fn upload_blocks(_: &mut QTensor, _: Upload<'_>, _: Option<&CopyStream>) -> Result<()> {
    bail!("{NO_CUDA}")
}

pub struct CopyStream;

impl CopyStream {
    pub fn new(_: &Device) -> Result<Self> {
        Ok(Self)
    }

    pub fn catch_up(&self) -> Result<()> {
        Ok(())
    }

    pub fn finish(&self) -> Result<()> {
        Ok(())
    }
}

pub enum Pinned {}

impl Pinned {
    pub fn new(_: usize, _: &Device, _: u64) -> Option<Self> {
        None
    }

    pub fn bytes(&self) -> Result<&[u8]> {
        match *self {}
    }

    pub fn bytes_mut(&mut self) -> Result<&mut [u8]> {
        match *self {}
    }
}
