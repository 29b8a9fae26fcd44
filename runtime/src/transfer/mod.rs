//! Copies a tensor between devices.

#[cfg(feature = "cuda")]
mod direct;
#[cfg(feature = "cuda")]
mod links;

use std::cell::Cell;
use std::cmp::Reverse;

use candle_core::{Device, Result, Tensor};

#[cfg(feature = "cuda")]
pub(crate) use self::links::{Links, connect};
#[cfg(feature = "cuda")]
use crate::elements::is_plain;
use crate::hardware::{catch_up, is_same_stream};
use crate::internals::stored_elements;

thread_local! {
    /// Whether this thread or one behind it has more to queue, so that an upload must not make it wait for the GPU's
    /// earlier work.
    pub(crate) static MUST_NOT_BLOCK: Cell<bool> = const { Cell::new(false) };
}

/// Whether a tensor is usable on a device. candle lets any two handles of one GPU mix, but that is a race unless they
/// have one stream.
pub(crate) fn is_on(tensor: &Tensor, device: &Device) -> bool {
    is_same_stream(tensor.device(), device)
}

/// Copies the elements that a view covers, in the order in which they are stored, and in order with the work of both
/// devices. A gradient passes back. The copy is a value of its own.
pub(crate) fn copy_to(tensor: &Tensor, device: &Device) -> Result<Tensor> {
    copy_by(tensor, device, None)
}

/// The sides that a copy between GPUs goes by, so that the target's stream does not wait for it.
#[cfg_attr(not(feature = "cuda"), allow(dead_code))]
pub(crate) struct Detour {
    /// The side that wrote the source, if one did.
    pub from: Option<Device>,
    pub to: Device,
}

/// Like [`copy_to`], perhaps by a detour.
pub(crate) fn copy_by(
    tensor: &Tensor,
    device: &Device,
    #[cfg_attr(not(feature = "cuda"), allow(unused_variables))] detour: Option<&Detour>,
) -> Result<Tensor> {
    if is_on(tensor, device) {
        return Ok(tensor.clone());
    }
    if tensor.elem_count() == 0 {
        return Tensor::zeros(tensor.shape(), tensor.dtype(), device);
    }
    catch_up(tensor.device())?;
    let (stored, own_order) = as_stored(tensor)?;
    let mut moved = match (tensor.device(), device) {
        #[cfg(feature = "cuda")]
        (Device::Cuda(_), Device::Cuda(_)) if links::is_sound(tensor.device(), device) => {
            direct::copy(&stored.contiguous()?, device, detour)?
        }
        #[cfg(feature = "cuda")]
        (Device::Cpu, Device::Cuda(gpu))
            if MUST_NOT_BLOCK.get() && !tensor.track_op() && is_plain(tensor.dtype()) =>
        {
            direct::upload(&stored.contiguous()?, gpu)?
        }
        _ if stored.is_contiguous() && stored_elements(&stored) == Some(stored.elem_count()) => {
            stored.to_device(&Device::Cpu)?.to_device(device)?
        }
        _ => stored
            .force_contiguous()?
            .to_device(&Device::Cpu)?
            .to_device(device)?,
    };
    if !own_order.is_sorted() {
        moved = moved.permute(own_order)?;
    }
    if moved.dims() == tensor.dims() {
        Ok(moved)
    } else {
        moved.broadcast_as(tensor.shape())
    }
}

/// A view with each element once and the widest stride first, and the permutation that restores its own order.
pub(crate) fn as_stored(tensor: &Tensor) -> Result<(Tensor, Vec<usize>)> {
    let mut view = tensor.clone();
    for (dim, (&len, &stride)) in tensor.dims().iter().zip(tensor.stride()).enumerate() {
        if stride == 0 && len > 1 {
            view = view.narrow(dim, 0, 1)?;
        }
    }
    let mut own_order: Vec<_> = (0..view.rank()).collect();
    if view.is_contiguous() {
        return Ok((view, own_order));
    }
    let mut stored_order = own_order.clone();
    stored_order.sort_by_key(|&dim| Reverse(view.stride()[dim]));
    own_order.sort_by_key(|&dim| stored_order[dim]);
    Ok((view.permute(stored_order)?, own_order))
}

/// Without CUDA there are no links.
#[cfg(not(feature = "cuda"))]
pub(crate) struct Links;

#[cfg(not(feature = "cuda"))]
pub(crate) fn connect(_: &[Device]) -> Result<Links> {
    Ok(Links)
}
