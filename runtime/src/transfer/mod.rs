//! Copies a tensor between devices.

#[cfg(feature = "cuda")]
mod direct;
#[cfg(feature = "cuda")]
mod links;

use candle_core::{Device, Result, Tensor, bail};

#[cfg(feature = "cuda")]
pub(crate) use self::links::{Links, connect};
use crate::hardware::{catch_up, is_same_stream};
use crate::internals::stored_elements;

/// Whether a tensor is usable on a device. candle lets any two handles of one GPU mix, but that is a race unless they
/// have one stream.
pub(crate) fn is_on(tensor: &Tensor, device: &Device) -> bool {
    is_same_stream(tensor.device(), device)
}

/// Moves a tensor to a device, safely. Use it in place of `to_device` outside a `#[shardable]` impl.
///
/// candle's own copy between two GPUs is a race: the target does not wait for it. This one is in order
/// with the work of both GPUs, and so is its gradient. It also copies only the elements that a view
/// covers, and goes through the host where a [`Loader`](crate::Loader) found the direct link faulty.
/// Your own handle of a GPU and a loaded model's have different streams, so a tensor is copied between those too.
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
    catch_up(tensor.device())?;
    let mut distinct = tensor.clone();
    for (dim, (&len, &stride)) in tensor.dims().iter().zip(tensor.stride()).enumerate() {
        if stride == 0 && len > 1 {
            distinct = distinct.narrow(dim, 0, 1)?;
        }
    }
    let moved = match (tensor.device(), device) {
        #[cfg(feature = "cuda")]
        (Device::Cuda(_), Device::Cuda(_)) if links::is_sound(tensor.device(), device) => {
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

/// Fails if a variable, which has other holders, would be replaced by a copy on another handle of its own GPU.
pub(crate) fn refuse_to_part_variable(tensor: &Tensor, device: &Device) -> Result<()> {
    if tensor.is_variable()
        && tensor.device().location() == device.location()
        && !is_on(tensor, device)
    {
        bail!(
            "a variable of the shape {:?} is on another handle of the model's GPU, and a copy of it would miss the \
             optimizer's steps: make it on `Loaded::input_device()`, or in the constructor on `vb.device()`",
            tensor.shape()
        );
    }
    Ok(())
}

/// Without CUDA there are no links.
#[cfg(not(feature = "cuda"))]
pub(crate) struct Links;

#[cfg(not(feature = "cuda"))]
pub(crate) fn connect(_: &[Device]) -> Result<Links> {
    Ok(Links)
}
