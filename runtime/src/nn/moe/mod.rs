//! Drop-ins for candle's fused products of a mixture of experts, which work wherever the weights are.

mod cpu;
mod gpu;
mod routes;
mod weight;

use candle_core::quantized::QTensor;
use candle_core::{DType, Device, Result, Tensor, bail};

pub(super) use self::cpu::bf16_product;
use self::routes::{Choice, Route};
use self::weight::Weight;
pub(crate) use self::weight::has_fused_kernel;
use crate::transfer::copy_to;
use crate::weights::zeroed;

/// As candle-nn's `moe_gemm`, wherever the weights are. The result is on the device of `input`.
///
/// Declare the field of `weights` `#[shard(apart)]`, and a plan can put it on another GPU, on the CPU, or offload it.
/// Only the chosen experts are then read.
pub fn placed_moe_gemm(
    input: &Tensor,
    weights: &Tensor,
    topk_weights: &Option<Tensor>,
    sorted_token_ids: &Tensor,
    experts_ids: &Tensor,
    topk: usize,
    is_prefill: bool,
) -> Result<Tensor> {
    let choice = Choice::Sorted {
        gates: topk_weights,
        output_rows: sorted_token_ids,
        experts: experts_ids,
        top: topk,
    };
    Product {
        weight: Weight::Dense(weights),
        is_prefill,
        dtype: input.dtype(),
    }
    .of(input, choice)
}

/// As candle-nn's `moe_gemm_gguf`, wherever the weights are. See [`placed_moe_gemm`].
#[allow(clippy::too_many_arguments, reason = "they are candle's")]
pub fn placed_moe_gemm_gguf(
    input: &Tensor,
    weights: &QTensor,
    topk_weights: &Option<Tensor>,
    sorted_token_ids: &Tensor,
    experts_ids: &Tensor,
    topk: usize,
    is_prefill: bool,
    dtype: DType,
) -> Result<Tensor> {
    let choice = Choice::Sorted {
        gates: topk_weights,
        output_rows: sorted_token_ids,
        experts: experts_ids,
        top: topk,
    };
    Product {
        weight: Weight::Quantized(weights),
        is_prefill,
        dtype,
    }
    .of(input, choice)
}

/// As candle's `indexed_moe_forward`, wherever the weights are.
pub(crate) fn indexed_product(weights: &QTensor, input: &Tensor, ids: &Tensor) -> Result<Tensor> {
    let ((tokens, top), (rows, each, _)) = (ids.dims2()?, input.dims3()?);
    if rows != tokens || (each != 1 && each != top) {
        bail!(
            "an input of the shape {:?} does not go with experts of the shape {:?}",
            input.dims(),
            ids.dims()
        );
    }
    let product = Product {
        weight: Weight::Quantized(weights),
        is_prefill: false,
        dtype: DType::F32,
    };
    let output = product.of(&input.flatten_to(1)?, Choice::ByToken(ids))?;
    output.reshape((tokens, top, output.dim(1)?))
}

/// A fused weight, with the settings of the kernel that it is for.
#[derive(Clone, Copy)]
struct Product<'a> {
    weight: Weight<'a>,
    is_prefill: bool,
    /// The type that a GPU computes a prompt in.
    dtype: DType,
}

impl Product<'_> {
    /// The product with a matrix, on the device of that.
    fn of(self, input: &Tensor, choice: Choice<'_>) -> Result<Tensor> {
        let ((experts, rows, columns), (count, width)) = (self.weight.dims()?, input.dims2()?);
        if width != columns {
            bail!("the experts take rows of {columns} values, and the input has {width}");
        }
        if count == 0 {
            return Tensor::zeros((0, rows), input.dtype(), input.device());
        }
        let routes = || choice.routes(count, experts);
        let output = match self.weight.device() {
            Device::Cpu => match self
                .weight
                .unit()
                .as_ref()
                .and_then(|unit| unit.pieces.as_ref())
            {
                Some(pieces) => gpu::in_pieces(self, pieces, input, choice, &routes()?),
                None => self.on_cpu(input, choice, &routes()?),
            },
            gpu => gpu::resident(self, &gpu, input, choice),
        };
        copy_to(&output?, input.device())
    }

    fn on_cpu(self, input: &Tensor, choice: Choice<'_>, routes: &[Route]) -> Result<Tensor> {
        let read = |tensor: &Tensor| {
            copy_to(&tensor.detach(), &Device::Cpu)?
                .to_dtype(DType::F32)?
                .flatten_all()?
                .to_vec1::<f32>()
        };
        let (_, rows, _) = self.weight.dims()?;
        let (values, mut output) = (read(input)?, zeroed(routes.len() * rows)?);
        self.weight
            .with_stored(|stored| cpu::multiply(stored, &values, routes, &mut output))?;
        if let Some(gates) = choice.gates() {
            for (row, gate) in output.chunks_mut(rows.max(1)).zip(read(gates)?) {
                row.iter_mut().for_each(|value| *value *= gate);
            }
        }
        Tensor::from_vec(output, (routes.len(), rows), &Device::Cpu)?.to_dtype(input.dtype())
    }
}
