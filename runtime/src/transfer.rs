//! Copies a tensor between devices.

use std::sync::RwLock;

use candle_core::{CpuStorage, Device, DeviceLocation, Result, Storage, Tensor};

use crate::sync::{read, write};
use crate::weights::with_plain;

/// The pairs of GPUs whose direct copy was found to be wrong.
static BROKEN_LINKS: RwLock<Vec<(DeviceLocation, DeviceLocation)>> = RwLock::new(Vec::new());

/// Whether a tensor is usable on a device. Two handles of one GPU are not `same_device`, but do mix.
pub(crate) fn is_on(tensor: &Tensor, device: &Device) -> bool {
    tensor.device().location() == device.location()
}

/// Like `to_device`, but copies only the bytes that the view covers, and avoids broken links.
pub(crate) fn transfer(tensor: &Tensor, device: &Device) -> Result<Tensor> {
    if is_on(tensor, device) {
        return Ok(tensor.clone());
    }
    if tensor.elem_count() == 0 {
        return Tensor::zeros(tensor.shape(), tensor.dtype(), device);
    }
    let mut distinct = tensor.clone();
    for (dim, (&len, &stride)) in tensor.dims().iter().zip(tensor.stride()).enumerate() {
        if stride == 0 && len > 1 {
            distinct = distinct.narrow(dim, 0, 1)?;
        }
    }
    if stored_elements(tensor).is_some_and(|stored| stored <= distinct.elem_count()) {
        return copy(tensor, device);
    }
    let moved = copy(&distinct.force_contiguous()?, device)?;
    if moved.dims() == tensor.dims() {
        Ok(moved)
    } else {
        moved.broadcast_as(tensor.shape())
    }
}

fn copy(tensor: &Tensor, device: &Device) -> Result<Tensor> {
    if read(&BROKEN_LINKS).contains(&(tensor.device().location(), device.location())) {
        tensor.to_device(&Device::Cpu)?.to_device(device)
    } else {
        copy_directly(tensor, device)
    }
}

/// Each GPU has its own stream, and cudarc queues the copy on whichever GPU the thread was last bound to,
/// which is the source. So both streams wait for each other, before the copy and after it.
fn copy_directly(tensor: &Tensor, device: &Device) -> Result<Tensor> {
    follow(tensor.device(), device)?;
    let copy = match (tensor.device(), device) {
        #[cfg(feature = "cuda")]
        (Device::Cuda(_), Device::Cuda(target)) if tensor.track_op() => {
            let is_whole =
                tensor.is_contiguous() && stored_elements(tensor) == Some(tensor.elem_count());
            let whole = if is_whole {
                tensor.clone()
            } else {
                tensor.force_contiguous()?
            };
            whole.apply_op1(TrackedCopy(target.clone()))?
        }
        _ => tensor.to_device(device)?,
    };
    follow(device, tensor.device())?;
    follow(tensor.device(), device)?;
    Ok(copy)
}

/// A copy between GPUs whose gradient returns by [`transfer`], not by a plain `to_device`.
#[cfg(feature = "cuda")]
struct TrackedCopy(candle_core::CudaDevice);

#[cfg(feature = "cuda")]
impl candle_core::CustomOp1 for TrackedCopy {
    fn name(&self) -> &'static str {
        "shardable-transfer"
    }

    fn cpu_fwd(
        &self,
        _: &CpuStorage,
        _: &candle_core::Layout,
    ) -> Result<(CpuStorage, candle_core::Shape)> {
        candle_core::bail!("a copy between GPUs was given a tensor on the CPU")
    }

    fn cuda_fwd(
        &self,
        storage: &candle_core::CudaStorage,
        layout: &candle_core::Layout,
    ) -> Result<(candle_core::CudaStorage, candle_core::Shape)> {
        Ok((storage.transfer_to_device(&self.0)?, layout.shape().clone()))
    }

    fn bwd(&self, source: &Tensor, _: &Tensor, gradient: &Tensor) -> Result<Option<Tensor>> {
        transfer(gradient, source.device()).map(Some)
    }
}

/// Makes later work on one GPU wait for the work that is queued on another. The host does not wait.
#[cfg(feature = "cuda")]
fn follow(follower: &Device, leader: &Device) -> Result<()> {
    use candle_core::cuda_backend::WrapErr;
    let (Device::Cuda(follower), Device::Cuda(leader)) = (follower, leader) else {
        return Ok(());
    };
    follower
        .cuda_stream()
        .wait(&leader.cuda_stream().record_event(None).w()?)
        .w()
}

#[cfg(not(feature = "cuda"))]
fn follow(_: &Device, _: &Device) -> Result<()> {
    Ok(())
}

/// The length of the storage behind a view, all of which `to_device` would copy.
pub(crate) fn stored_elements(tensor: &Tensor) -> Option<usize> {
    match &*tensor.storage_and_layout().0 {
        Storage::Cpu(storage) => with_plain!(storage, CpuStorage(data) => data.len()).ok(),
        #[cfg(feature = "cuda")]
        Storage::Cuda(storage) => {
            use candle_core::cuda_backend::CudaStorageSlice;
            with_plain!(&storage.slice, CudaStorageSlice(data) => data.len()).ok()
        }
        _ => None,
    }
}

/// Sends a known pattern over each link between these GPUs. Later copies avoid the links that garble it.
pub(crate) fn test_links(gpus: &[Device]) -> Result<()> {
    for (salt, source) in (1u32..).zip(gpus) {
        let pattern: Vec<u32> = (1..=64u32)
            .map(|word| (word + salt).wrapping_mul(0x9E37_79B9))
            .collect();
        let sent = Tensor::new(pattern.as_slice(), source)?;
        for target in gpus.iter().filter(|target| !is_on(&sent, target)) {
            let received = copy_directly(&sent, target).and_then(|copy| copy.to_vec1::<u32>());
            let link = (source.location(), target.location());
            let mut broken = write(&BROKEN_LINKS);
            broken.retain(|known| *known != link);
            if !received.is_ok_and(|received| received == pattern) {
                broken.push(link);
            }
        }
    }
    Ok(())
}
