//! Puts a value in candle's gradient graph with a backward pass of our own, over any number of inputs.
//!
//! candle's custom operations take three inputs at most, all on one device. So each input passes through a *tap*, which
//! gives a zero. The value is an operation on the sum of those zeros, and its backward pass, which therefore comes
//! first, leaves each input's gradient for its tap to hand on.

use std::sync::{Arc, Mutex};

use candle_core::backend::{BackendDevice, BackendStorage};
use candle_core::{
    CpuStorage, CudaStorage, CustomOp1, DType, Layout, MetalStorage, Result, Shape, Storage,
    Tensor, bail,
};

use crate::internals::stored_elements;
use crate::sync::lock;
use crate::transfer::copy_to;

/// The gradient of each input, in order. One that is left out is zero.
pub(crate) type Gradients = Vec<Option<Tensor>>;

/// `value` as a function of `inputs`. `backward` is given the gradient of the value, and should hold only detached
/// tensors.
pub(crate) fn with_backward(
    value: Tensor,
    inputs: &[&Tensor],
    backward: impl Fn(&Tensor) -> Result<Gradients> + Send + Sync + 'static,
) -> Result<Tensor> {
    let gradients = Arc::new(Mutex::new(Gradients::new()));
    let mut taps = Vec::new();
    for (index, input) in inputs
        .iter()
        .enumerate()
        .filter(|(_, input)| input.track_op())
    {
        let gradients = gradients.clone();
        taps.push(copy_to(
            &input.apply_op1(Tap { index, gradients })?,
            value.device(),
        )?);
    }
    let sum = match &taps[..] {
        [] => return Ok(value),
        [only] => only.clone(),
        _ => Tensor::cat(&taps, 0)?,
    };
    let is_whole = value.is_contiguous() && stored_elements(&value) == Some(value.elem_count());
    let value = if is_whole {
        value
    } else {
        value.detach().force_contiguous()?
    };
    sum.apply_op1(Value {
        value: Mutex::new(Some(value)),
        backward: Box::new(backward),
        gradients,
    })
}

struct Tap {
    index: usize,
    gradients: Arc<Mutex<Gradients>>,
}

impl CustomOp1 for Tap {
    fn name(&self) -> &'static str {
        "shardable-tap"
    }

    fn cpu_fwd(&self, _: &CpuStorage, _: &Layout) -> Result<(CpuStorage, Shape)> {
        Ok((CpuStorage::F32(vec![0.]), 1.into()))
    }

    fn cuda_fwd(&self, input: &CudaStorage, _: &Layout) -> Result<(CudaStorage, Shape)> {
        Ok((input.device().zeros_impl(&1.into(), DType::F32)?, 1.into()))
    }

    fn metal_fwd(&self, input: &MetalStorage, _: &Layout) -> Result<(MetalStorage, Shape)> {
        Ok((input.device().zeros_impl(&1.into(), DType::F32)?, 1.into()))
    }

    fn bwd(&self, input: &Tensor, _: &Tensor, _: &Tensor) -> Result<Option<Tensor>> {
        let gradient = lock(&self.gradients)
            .get_mut(self.index)
            .and_then(Option::take);
        // candle panics if a tensor in the graph gets no gradient.
        gradient.map_or_else(|| input.zeros_like(), Ok).map(Some)
    }
}

type Backward = Box<dyn Fn(&Tensor) -> Result<Gradients> + Send + Sync>;

struct Value {
    /// The forward pass takes it, so the graph does not keep it twice.
    value: Mutex<Option<Tensor>>,
    backward: Backward,
    gradients: Arc<Mutex<Gradients>>,
}

impl Value {
    fn copy<S: BackendStorage>(&self, select: fn(&Storage) -> Option<&S>) -> Result<(S, Shape)> {
        let copy = lock(&self.value).take().and_then(|value| {
            let (storage, layout) = value.storage_and_layout();
            Some(
                select(&storage)?
                    .try_clone(layout)
                    .map(|copy| (copy, value.shape().clone())),
            )
        });
        copy.unwrap_or_else(|| bail!("a value enters the graph once, on its own device"))
    }
}

impl CustomOp1 for Value {
    fn name(&self) -> &'static str {
        "shardable-value"
    }

    fn cpu_fwd(&self, _: &CpuStorage, _: &Layout) -> Result<(CpuStorage, Shape)> {
        self.copy(on_cpu)
    }

    fn cuda_fwd(&self, _: &CudaStorage, _: &Layout) -> Result<(CudaStorage, Shape)> {
        self.copy(on_cuda)
    }

    fn metal_fwd(&self, _: &MetalStorage, _: &Layout) -> Result<(MetalStorage, Shape)> {
        self.copy(on_metal)
    }

    fn bwd(&self, taps: &Tensor, _: &Tensor, gradient: &Tensor) -> Result<Option<Tensor>> {
        *lock(&self.gradients) = (self.backward)(&gradient.detach())?;
        taps.zeros_like().map(Some)
    }
}

/// Adds to a sum that starts as nothing.
pub(crate) fn accumulate(sum: &mut Option<Tensor>, part: Tensor) -> Result<()> {
    *sum = Some(match sum.take() {
        Some(sum) => (sum + part)?,
        None => part,
    });
    Ok(())
}

pub(crate) fn on_cpu(storage: &Storage) -> Option<&CpuStorage> {
    match storage {
        Storage::Cpu(storage) => Some(storage),
        _ => None,
    }
}

pub(crate) fn on_cuda(storage: &Storage) -> Option<&CudaStorage> {
    match storage {
        Storage::Cuda(storage) => Some(storage),
        _ => None,
    }
}

pub(crate) fn on_metal(storage: &Storage) -> Option<&MetalStorage> {
    match storage {
        Storage::Metal(storage) => Some(storage),
        _ => None,
    }
}
