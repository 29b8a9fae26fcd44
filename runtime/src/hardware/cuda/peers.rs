//! Peer access, without which the driver sends a copy between two GPUs through the host, even over NVLink.

use candle_core::cuda_backend::WrapErr;
use candle_core::cuda_backend::cudarc::driver::sys::{
    self, CUmemAccess_flags, CUmemLocationType, CUresult,
};
use candle_core::{Device, Result, bail};

use super::pool::pool_of;

/// A `CUmemAccessDesc`, whose fields have other names in some versions of the toolkit.
#[repr(C)]
struct PoolAccess {
    kind: CUmemLocationType,
    gpu: sys::CUdevice,
    flags: CUmemAccess_flags,
}

/// Gives `gpu` access to the memory of `peer`, or takes that away. It fails if the hardware has none to give.
pub fn set_peer_access(gpu: &Device, peer: &Device, is_on: bool) -> Result<()> {
    const { assert!(size_of::<PoolAccess>() == size_of::<sys::CUmemAccessDesc>()) };
    let (own, other) = (
        gpu.as_cuda_device()?.cuda_stream(),
        peer.as_cuda_device()?.cuda_stream(),
    );
    let (own, other, pool) = (own.context(), other.context(), pool_of(peer)?);
    let access = PoolAccess {
        kind: CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
        gpu: own.cu_device(),
        flags: match is_on {
            true => CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
            false => CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_NONE,
        },
    };
    let mut is_possible = 0;
    own.bind_to_thread().w()?;
    // SAFETY: both contexts and the pool are alive, and `access` has the layout of the one description that is read.
    unsafe {
        sys::cuDeviceCanAccessPeer(&raw mut is_possible, own.cu_device(), other.cu_device())
            .result()
            .w()?;
        let status = match (is_possible, is_on) {
            (0, _) => bail!("these GPUs have no peer access"),
            (_, true) => sys::cuCtxEnablePeerAccess(other.cu_ctx(), 0),
            (_, false) => sys::cuCtxDisablePeerAccess(other.cu_ctx()),
        };
        if !matches!(
            status,
            CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED
                | CUresult::CUDA_ERROR_PEER_ACCESS_NOT_ENABLED
        ) {
            status.result().w()?;
        }
        // Access to a context does not extend to its pool.
        pool.map_or(Ok(()), |pool| {
            sys::cuMemPoolSetAccess(pool, (&raw const access).cast(), 1)
                .result()
                .w()
        })
    }
}
