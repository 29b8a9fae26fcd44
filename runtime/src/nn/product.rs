//! Products with a weight that is not trained, whose backward pass reaches only the input.
//!
//! candle's quantized product has no backward pass. Its dense one also computes and keeps a
//! gradient for the weight, which would double the memory of a frozen model.

use std::sync::{Arc, Mutex};

use candle_core::backend::BackendStorage;
use candle_core::quantized::k_quants::{self, BlockQ4_0, BlockQ8_0};
use candle_core::quantized::{GgmlDType, GgmlType, QTensor};
use candle_core::{
    CpuStorage, CudaStorage, CustomOp1, DType, Layout, MetalStorage, Result, Shape, Storage,
    Tensor, bail,
};

use super::moe::bf16_product;
use crate::gradient::{on_cpu, on_cuda, on_metal};
use crate::internals::{PlainBlock, as_blocks};
use crate::sync::lock;

/// The product of a matrix on the blocks' device, which on the CPU is f32, with a weight whose
/// columns are in `order` and padded to whole blocks.
pub(super) fn quantized(
    input: &Tensor,
    blocks: Arc<QTensor>,
    order: Option<&Tensor>,
) -> Result<Tensor> {
    let sorted = order.map_or_else(
        || Ok(input.detach()),
        |order| input.detach().index_select(order, 1),
    )?;
    let padding = blocks.shape().dim(1)? - input.dim(1)?;
    let arranged = Mutex::new(Some(sorted.pad_with_zeros(1, 0, padding)?.contiguous()?));
    input.apply_op1(Quantized {
        blocks,
        order: order.cloned(),
        arranged,
    })
}

/// Undoes the padding and the order of a matrix's columns.
pub(super) fn restore(arranged: &Tensor, columns: usize, order: Option<&Tensor>) -> Result<Tensor> {
    let sorted = arranged.narrow(1, 0, columns)?.contiguous()?;
    let Some(order) = order else {
        return Ok(sorted);
    };
    let positions = Tensor::arange(0, columns as u32, order.device())?;
    sorted.index_select(&positions.zeros_like()?.index_add(order, &positions, 0)?, 1)
}

struct Quantized {
    blocks: Arc<QTensor>,
    order: Option<Tensor>,
    /// The input as the blocks need it. The forward pass takes it, so the graph does not keep it.
    arranged: Mutex<Option<Tensor>>,
}

impl Quantized {
    fn with_input<T>(
        &self,
        multiply: impl FnOnce(&Storage, &Layout) -> Option<Result<T>>,
    ) -> Result<T> {
        let output = lock(&self.arranged).take().and_then(|input| {
            let (storage, layout) = input.storage_and_layout();
            multiply(&storage, layout)
        });
        output.unwrap_or_else(|| bail!("a quantized product runs once, on its input's device"))
    }

    /// `QTensor`'s own product keeps a second, tiled copy of these formats on some processors.
    fn untiled<Block: GgmlType + PlainBlock>(
        &self,
        input: &CpuStorage,
        layout: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        let bytes = self.blocks.data()?;
        let (Some(blocks), Some((start, end))) =
            (as_blocks::<Block>(&bytes), layout.contiguous_offsets())
        else {
            return self.blocks.cpu_fwd(input, layout);
        };
        let (count, (rows, columns)) = (layout.dim(0)?, self.blocks.shape().dims2()?);
        let (input, mut output) = (&input.as_slice()?[start..end], vec![0.; count * rows]);
        k_quants::matmul((count, columns, rows), input, blocks, &mut output)?;
        Ok((CpuStorage::F32(output), (count, rows).into()))
    }
}

impl CustomOp1 for Quantized {
    fn name(&self) -> &'static str {
        "quantized-linear"
    }

    fn cpu_fwd(&self, _: &CpuStorage, _: &Layout) -> Result<(CpuStorage, Shape)> {
        self.with_input(|input, layout| {
            on_cpu(input).map(|input| match self.blocks.dtype() {
                GgmlDType::Q8_0 => self.untiled::<BlockQ8_0>(input, layout),
                GgmlDType::Q4_0 => self.untiled::<BlockQ4_0>(input, layout),
                _ => self.blocks.cpu_fwd(input, layout),
            })
        })
    }

    fn cuda_fwd(&self, _: &CudaStorage, _: &Layout) -> Result<(CudaStorage, Shape)> {
        self.with_input(|input, layout| Some(self.blocks.cuda_fwd(on_cuda(input)?, layout)))
    }

    /// The dense weight exists only during this call, so a step holds one at a time.
    fn bwd(&self, input: &Tensor, _output: &Tensor, gradient: &Tensor) -> Result<Option<Tensor>> {
        let weight = match gradient.dtype() {
            DType::F16 => self.blocks.dequantize_f16(gradient.device())?,
            dtype => self.blocks.dequantize(gradient.device())?.to_dtype(dtype)?,
        };
        let arranged = gradient.contiguous()?.matmul(&weight)?;
        restore(&arranged, input.dim(1)?, self.order.as_ref()).map(Some)
    }
}

/// Takes a contiguous matrix of the weight's device, type and width.
pub(super) struct Frozen(pub Tensor);

impl Frozen {
    /// Whether the CPU multiplies so many input values by the weight as it is stored, where candle would widen it.
    pub fn spares_widening(weight: &Tensor, values: usize) -> bool {
        /// With more rows, candle's faster f32 product makes up for the widening.
        const FEW_ROWS: usize = 64;
        weight.dtype() == DType::BF16
            && weight.device().is_cpu()
            && weight.is_contiguous()
            && matches!(weight.dims(), [_, columns] if (1..=FEW_ROWS * columns).contains(&values))
    }

    fn multiply_bf16(&self, input: &CpuStorage, layout: &Layout) -> Result<(CpuStorage, Shape)> {
        let ((count, _), (rows, columns)) = (layout.shape().dims2()?, self.0.dims2()?);
        let (storage, weight_layout) = self.0.storage_and_layout();
        let Some(weight) = on_cpu(&storage) else {
            bail!("a linear layer's input is not on its device")
        };
        let input = &input.as_slice()?[layout.start_offset()..][..count * columns];
        let weight = &weight.as_slice()?[weight_layout.start_offset()..][..rows * columns];
        let output = bf16_product(input, weight, columns)?;
        Ok((CpuStorage::BF16(output), (count, rows).into()))
    }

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
        match Self::spares_widening(&self.0, layout.shape().elem_count()) {
            true => self.multiply_bf16(input, layout),
            false => self.multiply(input, layout, on_cpu),
        }
    }

    fn cuda_fwd(&self, input: &CudaStorage, layout: &Layout) -> Result<(CudaStorage, Shape)> {
        self.multiply(input, layout, on_cuda)
    }

    fn metal_fwd(&self, input: &MetalStorage, layout: &Layout) -> Result<(MetalStorage, Shape)> {
        self.multiply(input, layout, on_metal)
    }

    fn bwd(&self, _input: &Tensor, _output: &Tensor, gradient: &Tensor) -> Result<Option<Tensor>> {
        gradient.contiguous()?.matmul(&self.0).map(Some)
    }
}
