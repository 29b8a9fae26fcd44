//! Products with a weight that is not trained, whose backward pass reaches only the input.
//!
//! candle's quantized product has no backward pass. Its dense one also computes and keeps a
//! gradient for the weight, which would double the memory of a frozen model.

use std::sync::Arc;

use candle_core::backend::BackendStorage;
use candle_core::quantized::k_quants::{self, BlockQ4_0, BlockQ8_0};
use candle_core::quantized::{GgmlDType, GgmlType, QTensor};
use candle_core::{
    CpuStorage, CudaStorage, CustomOp1, DType, Layout, MetalStorage, Result, Shape, Storage,
    Tensor, bail,
};

/// Takes a contiguous matrix on the weight's device, which on the CPU is f32.
pub(super) struct Quantized(pub Arc<QTensor>);

impl Quantized {
    /// `QTensor`'s own product keeps a second, tiled copy of these formats on some processors.
    fn untiled<Block: GgmlType>(
        &self,
        input: &CpuStorage,
        layout: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        let bytes = self.0.data()?;
        // SAFETY: a block is integers and half floats with no padding, so any bytes are a valid one.
        let (([], blocks, []), Some((start, end))) = (
            unsafe { bytes.align_to::<Block>() },
            layout.contiguous_offsets(),
        ) else {
            return self.0.cpu_fwd(input, layout);
        };
        let ((count, _), (rows, columns)) = (layout.shape().dims2()?, self.0.shape().dims2()?);
        let mut output = vec![0.; count * rows];
        k_quants::matmul(
            (count, columns, rows),
            &input.as_slice()?[start..end],
            blocks,
            &mut output,
        )?;
        Ok((CpuStorage::F32(output), (count, rows).into()))
    }
}

impl CustomOp1 for Quantized {
    fn name(&self) -> &'static str {
        "quantized-linear"
    }

    fn cpu_fwd(&self, input: &CpuStorage, layout: &Layout) -> Result<(CpuStorage, Shape)> {
        match self.0.dtype() {
            GgmlDType::Q8_0 => self.untiled::<BlockQ8_0>(input, layout),
            GgmlDType::Q4_0 => self.untiled::<BlockQ4_0>(input, layout),
            _ => self.0.cpu_fwd(input, layout),
        }
    }

    fn cuda_fwd(&self, input: &CudaStorage, layout: &Layout) -> Result<(CudaStorage, Shape)> {
        self.0.cuda_fwd(input, layout)
    }

    /// The dense weight exists only during this call, so a step holds one at a time.
    fn bwd(&self, _input: &Tensor, _output: &Tensor, gradient: &Tensor) -> Result<Option<Tensor>> {
        let weight = match gradient.dtype() {
            DType::F16 => self.0.dequantize_f16(gradient.device())?,
            dtype => self.0.dequantize(gradient.device())?.to_dtype(dtype)?,
        };
        gradient.contiguous()?.matmul(&weight).map(Some)
    }
}

/// Takes a contiguous matrix of the weight's device, type and width.
pub(super) struct Frozen(pub Tensor);

impl Frozen {
    fn multiply<S: BackendStorage>(
        &self,
        input: &S,
        layout: &Layout,
        select: fn(&Storage) -> Option<&S>,
    ) -> Result<(S, Shape)> {
        let transposed = self.0.t()?;
        let (storage, weight_layout) = transposed.storage_and_layout();
        let Some(weight) = select(&storage) else {
            bail!("a linear layer's input is not on its device")
        };
        let ((count, _), (rows, columns)) = (layout.shape().dims2()?, self.0.dims2()?);
        Ok((
            input.matmul(weight, (1, count, rows, columns), layout, weight_layout)?,
            (count, rows).into(),
        ))
    }
}

impl CustomOp1 for Frozen {
    fn name(&self) -> &'static str {
        "frozen-linear"
    }

    fn cpu_fwd(&self, input: &CpuStorage, layout: &Layout) -> Result<(CpuStorage, Shape)> {
        self.multiply(input, layout, |storage| {
            if let Storage::Cpu(weight) = storage {
                Some(weight)
            } else {
                None
            }
        })
    }

    fn cuda_fwd(&self, input: &CudaStorage, layout: &Layout) -> Result<(CudaStorage, Shape)> {
        self.multiply(input, layout, |storage| {
            if let Storage::Cuda(weight) = storage {
                Some(weight)
            } else {
                None
            }
        })
    }

    fn metal_fwd(&self, input: &MetalStorage, layout: &Layout) -> Result<(MetalStorage, Shape)> {
        self.multiply(input, layout, |storage| {
            if let Storage::Metal(weight) = storage {
                Some(weight)
            } else {
                None
            }
        })
    }

    fn bwd(&self, _input: &Tensor, _output: &Tensor, gradient: &Tensor) -> Result<Option<Tensor>> {
        gradient.contiguous()?.matmul(&self.0).map(Some)
    }
}
