//! The copies that do not block the thread: from one GPU's stream straight to another, and from pinned memory.

use candle_core::backend::BackendDevice;
use candle_core::op::BackpropOp;
use candle_core::{
    CpuStorage, CudaDevice, CudaStorage, CustomOp1, Device, Layout, Result, Shape, Storage, Tensor,
    bail,
};

use super::{Detour, copy_to};
use crate::elements::{not_plain, with_plain};
use crate::hardware::{self, Upload, copy_run, hand_from_side};

/// Copies a contiguous view.
pub(super) fn copy(tensor: &Tensor, target: &Device, detour: Option<&Detour>) -> Result<Tensor> {
    let gpu = |device: &Device| device.as_cuda_device().cloned();
    let from = detour.and_then(|detour| detour.from.as_ref());
    tensor.apply_op1(OrderedCopy {
        from: gpu(from.unwrap_or(tensor.device()))?,
        side: detour.map(|detour| gpu(&detour.to)).transpose()?,
        target: gpu(target)?,
    })
}

/// Uploads a contiguous view through pinned memory.
pub(super) fn upload(tensor: &Tensor, target: &CudaDevice) -> Result<Tensor> {
    let (storage, layout) = tensor.storage_and_layout();
    let Storage::Cpu(storage) = &*storage else {
        return Err(not_plain());
    };
    let run = layout.start_offset()..layout.start_offset() + tensor.elem_count();
    let bytes: &[u8] = with_plain!(storage, CpuStorage(data) => bytemuck::cast_slice(&data[run]))?;
    let mut copy = target.zeros_impl(tensor.shape(), tensor.dtype())?;
    let read = |start: usize, piece: &mut [u8]| {
        piece.copy_from_slice(&bytes[start..][..piece.len()]);
        Ok(())
    };
    let length = bytes.len();
    hardware::upload(
        &mut copy,
        Upload::InPieces {
            length,
            read: &read,
        },
        None,
    )?;
    Ok(Tensor::from_storage(
        Storage::Cuda(copy),
        tensor.shape(),
        BackpropOp::none(),
        false,
    ))
}

/// Copies a contiguous view to a GPU. Its gradient returns by [`copy_to`].
struct OrderedCopy {
    /// The handle whose work the copy follows.
    from: CudaDevice,
    side: Option<CudaDevice>,
    target: CudaDevice,
}

impl CustomOp1 for OrderedCopy {
    fn name(&self) -> &'static str {
        "shardable-transfer"
    }

    fn cpu_fwd(&self, _: &CpuStorage, _: &Layout) -> Result<(CpuStorage, Shape)> {
        bail!("a copy between GPUs was given a tensor on the CPU")
    }

    fn cuda_fwd(&self, storage: &CudaStorage, layout: &Layout) -> Result<(CudaStorage, Shape)> {
        let run = layout.start_offset()..layout.start_offset() + layout.shape().elem_count();
        let copy = match &self.side {
            Some(side) => hand_from_side(copy_run(storage, run, [&self.from, side])?, &self.target),
            None => copy_run(storage, run, [&self.from, &self.target])?,
        };
        Ok((copy, layout.shape().clone()))
    }

    fn bwd(&self, source: &Tensor, _: &Tensor, gradient: &Tensor) -> Result<Option<Tensor>> {
        copy_to(gradient, source.device()).map(Some)
    }
}
