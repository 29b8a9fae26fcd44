//! The calls to the CUDA driver that candle does not offer.

mod peers;
mod pool;
mod side;
mod streams;
mod upload;

use candle_core::cuda_backend::cudarc::cublas::sys::cublasStatus_t;
use candle_core::cuda_backend::cudarc::driver::result::device;
use candle_core::cuda_backend::cudarc::driver::sys::{CUdevice_attribute, CUresult};
use candle_core::cuda_backend::cudarc::driver::{CudaContext, DriverError};
use candle_core::cuda_backend::{CudaError, WrapErr};
use candle_core::{Device, Error};

pub(crate) use self::peers::set_peer_access;
pub(crate) use self::pool::{bytes_in_use, take_peak};
pub(super) use self::pool::{free, keep_freed_memory, trim};
pub(crate) use self::side::{Side, end_needless_tracking, hand_from_side};
pub(crate) use self::streams::{
    CopyStream, OrderedFrees, catch_up, copy_run, is_callers_own, is_same_stream,
    make_callers_wait, prepare_to_free, wait_for_callers,
};
pub(crate) use self::upload::{Pinned, empty_blocks, release_staging, upload, upload_blocks};
use super::trial::Trouble;
use crate::error::Result;

pub(super) fn count() -> Result<usize> {
    match CudaContext::device_count() {
        Err(DriverError(CUresult::CUDA_ERROR_NO_DEVICE | CUresult::CUDA_ERROR_STUB_LIBRARY)) => {
            Ok(0)
        }
        count => Ok(usize::try_from(count.w()?).unwrap_or(0)),
    }
}

/// Where a GPU is on the PCI bus. This does not open it.
pub(super) fn bus_id(ordinal: usize) -> Result<String> {
    let gpu = device::get(ordinal as i32).w()?;
    // SAFETY: the driver has just given this device.
    let read = |attribute| unsafe { device::get_attribute(gpu, attribute) }.w();
    Ok(shardable_planner::bus_id(
        read(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID)? as u32,
        read(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_PCI_BUS_ID)? as u32,
        read(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID)? as u32,
    ))
}

/// What the driver calls a GPU. This does not open it.
pub(super) fn name(ordinal: usize) -> Result<String> {
    Ok(device::get(ordinal as i32).and_then(device::get_name).w()?)
}

/// All of a GPU's memory, free or not.
pub(super) fn total(ordinal: usize) -> Result<u64> {
    let gpu = device::get(ordinal as i32).w()?;
    // SAFETY: the driver has just given this device.
    Ok(unsafe { device::total_mem(gpu) }.w()? as u64)
}

/// A handle with one stream, which all threads share. candle's usual handle has a stream for each thread, and frees
/// memory on whichever GPU the thread last used.
pub(super) fn open(ordinal: usize) -> candle_core::Result<Device> {
    let device = Device::new_cuda_with_stream(ordinal)?;
    // SAFETY: tracking would cost several calls of the driver for each operation. All work on this handle is in order
    // without it, and `streams.rs` orders each use of its memory by another stream.
    unsafe { device.as_cuda_device()?.disable_event_tracking() };
    Ok(device)
}

/// A GPU's compute capability, written as in `CUDA_COMPUTE_CAP`.
pub(super) fn capability(device: &Device) -> candle_core::Result<i32> {
    let stream = device.as_cuda_device()?.cuda_stream();
    let (major, minor) = stream.context().compute_capability().w()?;
    Ok(10 * major + minor)
}

/// Whether a buffer of this size keeps its values. Virtual GPUs keep those of all, and compute, only on request.
pub(super) fn keeps_values(bytes: u64) -> bool {
    shardable_simulator::keeps_values(bytes)
}

/// What the driver's code in an error points to.
pub(super) fn trouble_in(error: &Error) -> Option<Trouble> {
    let error = match error {
        Error::WithBacktrace { inner, .. } => return trouble_in(inner),
        Error::Cuda(error) => error.downcast_ref::<CudaError>()?,
        _ => return None,
    };
    match error {
        CudaError::Cuda(DriverError(code))
        | CudaError::Load {
            cuda: DriverError(code),
            ..
        } => match code {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => Some(Trouble::OutOfMemory),
            CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION
            | CUresult::CUDA_ERROR_JIT_COMPILER_NOT_FOUND
            | CUresult::CUDA_ERROR_SYSTEM_DRIVER_MISMATCH
            | CUresult::CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE => Some(Trouble::OldDriver),
            CUresult::CUDA_ERROR_INVALID_PTX
            | CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU
            | CUresult::CUDA_ERROR_NOT_FOUND => Some(Trouble::OtherBuild),
            _ => None,
        },
        CudaError::Cublas(error) => match error.0 {
            cublasStatus_t::CUBLAS_STATUS_ALLOC_FAILED => Some(Trouble::OutOfMemory),
            cublasStatus_t::CUBLAS_STATUS_ARCH_MISMATCH => Some(Trouble::OtherBuild),
            _ => None,
        },
        _ => None,
    }
}
