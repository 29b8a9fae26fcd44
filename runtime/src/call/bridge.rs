//! Moves a tensor that the model's own code sends to a device, so that it acts as it would on one GPU.

use candle_core::{Device, Result, Tensor};

use super::on_host::{is_on_host, note_on_host};
use super::pass;
use crate::copies::{catch_up, download_in_doubt, hand_over};
use crate::transfer::{copy_to, is_on};

/// What is known of the device that a bridge goes to, from how it is written.
#[derive(Clone, Copy)]
pub enum Target {
    /// It is the same under every plan, as `Device::Cpu` or a constant is.
    Fixed,
    /// It is a tensor's or a child's.
    Layer,
    /// It may be either, as a parameter may.
    Unknown,
}

/// A tensor about to cross a bridge.
pub struct Bridge<'a> {
    pub(crate) tensor: &'a Tensor,
    pub(crate) target: Target,
}

impl Bridge<'_> {
    /// Moves it.
    pub fn to_device(&self, device: &Device) -> Result<Tensor> {
        pass::note_bridge(self.tensor);
        pass::take_pending().map_or(Ok(()), Err)?;
        let may_be_layers = device.is_cpu() && pass::cpu_stands_for_gpu();
        match self.target {
            Target::Fixed if may_be_layers => download(self.tensor),
            Target::Unknown if may_be_layers => download_in_doubt(self.tensor),
            _ => transfer(self.tensor, device),
        }
    }
}

/// What `to_device(&Device::Cpu)` gives on one GPU, for a tensor that a plan may have put on the CPU.
fn download(tensor: &Tensor) -> Result<Tensor> {
    catch_up();
    let copy = match tensor.device().is_cpu() {
        true if is_on_host(tensor) => tensor.clone(),
        true => tensor.copy()?,
        false => copy_to(tensor, &Device::Cpu)?,
    };
    note_on_host(&copy);
    Ok(copy)
}

/// Moves a tensor to a device, safely. Use it in place of `to_device` outside a `#[shardable]` impl.
///
/// candle's own copy between two GPUs is a race: the target does not wait for it. This one is in order
/// with the work of both GPUs, and so is its gradient. It also copies only the elements that a view
/// covers, and goes through the host where a [`Loader`](crate::Loader) found the direct link faulty.
/// Your own handle of a GPU and a loaded model's have different streams, so a tensor is copied between those too.
///
/// On one GPU it gives the tensor itself. So between GPUs too, a write in place to either reaches the other, by the
/// model's next call. Inside a model that computes on the CPU too, so does one across a move to or from a layer there.
/// Call `copy` first for a value of its own.
///
/// ```
/// # use candle_core::{Result, Tensor};
/// fn error(output: &Tensor, target: &Tensor) -> Result<Tensor> {
///     output - shardable::transfer(target, output.device())?
/// }
/// ```
pub fn transfer(tensor: &Tensor, device: &Device) -> Result<Tensor> {
    let has_cpu = tensor.device().is_cpu() || device.is_cpu();
    let is_mixed = has_cpu && pass::cpu_stands_for_gpu();
    let is_upload = is_mixed && is_on_host(tensor);
    if is_on(tensor, device) {
        return if is_upload {
            tensor.copy()
        } else {
            Ok(tensor.clone())
        };
    }
    catch_up();
    if is_upload || has_cpu && !is_mixed {
        return copy_to(tensor, device);
    }
    hand_over(tensor, device, None, "a bridged tensor")
}
