//! Drop-ins for candle's fused products of a mixture of experts, which work wherever the weights are.

mod cpu;
mod routes;
mod weight;

use candle_core::quantized::QTensor;
use candle_core::{D, DType, Device, Result, Tensor, bail};
use candle_nn::moe::{moe_gemm, moe_gemm_gguf};

pub(super) use self::cpu::bf16_product;
use self::routes::Choice;
use self::weight::Weight;
use crate::transfer::copy_to;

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
        let (_, _, columns) = self.weight.dims()?;
        if input.dims2()?.1 != columns {
            bail!(
                "the experts take rows of {columns} values, and the input has {}",
                input.dim(1)?
            );
        }
        let output = match self.weight.device() {
            Device::Cpu => self.on_cpu(input, choice)?,
            gpu => self.on_gpu(&gpu, input, choice)?,
        };
        copy_to(&output, input.device())
    }

    fn on_cpu(self, input: &Tensor, choice: Choice<'_>) -> Result<Tensor> {
        let read = |it: &Tensor| {
            copy_to(&it.detach(), &Device::Cpu)?
                .to_dtype(DType::F32)?
                .flatten_all()?
                .to_vec1::<f32>()
        };
        let (experts, rows, _) = self.weight.dims()?;
        let routes = choice.routes(input.dim(0)?, experts)?;
        let (values, mut output) = (read(input)?, vec![0.; routes.len() * rows]);
        self.weight
            .with_stored(|stored| cpu::multiply(stored, &values, &routes, &mut output))?;
        let mut output = Tensor::from_vec(output, (routes.len(), rows), &Device::Cpu)?;
        if let Some(gates) = choice.gates() {
            output =
                output.broadcast_mul(&Tensor::new(read(gates)?, &Device::Cpu)?.unsqueeze(1)?)?;
        }
        output.to_dtype(input.dtype())
    }

    /// candle's own kernel, which ignores strides and offsets.
    fn on_gpu(self, gpu: &Device, input: &Tensor, choice: Choice<'_>) -> Result<Tensor> {
        let send = |tensor: &Tensor| {
            let sent = copy_to(&tensor.detach(), gpu)?;
            match sent.is_contiguous() && sent.layout().start_offset() == 0 {
                true => Ok(sent),
                false => sent.force_contiguous(),
            }
        };
        let (
            Self {
                is_prefill, dtype, ..
            },
            input,
        ) = (self, send(input)?);
        match (choice, self.weight) {
            (
                Choice::Sorted {
                    gates,
                    output_rows,
                    experts,
                    top,
                },
                weight,
            ) => {
                let gates = gates.as_ref().map(send).transpose()?;
                let (rows, experts) = (send(output_rows)?, send(experts)?);
                match weight {
                    Weight::Dense(dense) => {
                        moe_gemm(&input, dense, &gates, &rows, &experts, top, is_prefill)
                    }
                    Weight::Quantized(blocks) => moe_gemm_gguf(
                        &input, blocks, &gates, &rows, &experts, top, is_prefill, dtype,
                    ),
                }
            }
            (Choice::ByToken(ids), Weight::Quantized(blocks)) => {
                let input = input.reshape((ids.dim(0)?, (), input.dim(D::Minus1)?))?;
                blocks
                    .indexed_moe_forward(&input, &send(ids)?)?
                    .flatten_to(1)
            }
            (Choice::ByToken(_), Weight::Dense(_)) => {
                unreachable!("only a `QTensor` is indexed by token")
            }
        }
    }
}
