//! Copies a tensor between devices.

#[cfg(feature = "cuda")]
mod direct;

use candle_core::{Device, Result, Tensor};

#[cfg(feature = "cuda")]
pub(crate) use self::direct::{meet_all, test_links};
use crate::internals::stored_elements;

/// Whether a tensor is usable on a device. Two handles of one GPU are not `same_device`, but do mix.
pub(crate) fn is_on(tensor: &Tensor, device: &Device) -> bool {
    tensor.device().location() == device.location()
}

/// Moves a tensor to a device, safely. Use it in place of `to_device` outside a `#[shardable]` impl.
///
/// candle's own copy between two GPUs is a race: the target does not wait for it. This one is in order
/// with the work of both GPUs, and so is its gradient. It also copies only the elements that a view
/// covers, and goes through the host where a [`Loader`](crate::Loader) found the direct link faulty.
///
/// ```
/// # use candle_core::{Result, Tensor};
/// fn error(output: &Tensor, target: &Tensor) -> Result<Tensor> {
///     output - shardable::transfer(target, output.device())?
/// }
/// ```
pub fn transfer(tensor: &Tensor, device: &Device) -> Result<Tensor> {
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
    let moved = match (tensor.device(), device) {
        #[cfg(feature = "cuda")]
        (Device::Cuda(_), Device::Cuda(_)) if direct::is_sound(tensor.device(), device) => {
            direct::copy(&distinct, device)?
        }
        _ if stored_elements(tensor).is_some_and(|stored| stored <= distinct.elem_count()) => {
            return tensor.to_device(&Device::Cpu)?.to_device(device);
        }
        _ => distinct
            .force_contiguous()?
            .to_device(&Device::Cpu)?
            .to_device(device)?,
    };
    if moved.dims() == tensor.dims() {
        Ok(moved)
    } else {
        moved.broadcast_as(tensor.shape())
    }
}

/// Drops a tensor on its own GPU's stream, and so after the work on it. cudarc would free it on that of
/// whichever GPU the thread last used, and another thread could be given the memory too early.
pub(crate) fn free_in_order(tensor: Tensor) {
    crate::hardware::while_bound(&tensor.device().clone(), || drop(tensor));
}

/// Without CUDA there are no links.
#[cfg(not(feature = "cuda"))]
pub(crate) fn test_links(_: &[Device]) -> Result<()> {
    Ok(())
}

#[cfg(not(feature = "cuda"))]
pub(crate) fn meet_all(_: &[Device]) -> Result<()> {
    Ok(())
}
