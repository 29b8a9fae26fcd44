//! The product of rows with the experts that they chose, on a GPU.
//!
//! It is candle's own kernel wherever that takes the weight, so an offloaded weight gives a resident one's values.

use candle_core::quantized::QMatMul;
use candle_core::{DType, Device, Module, Result, Tensor};
use candle_nn::moe::{moe_gemm, moe_gemm_gguf};

use super::Product;
use super::routes::{Choice, Route};
use super::weight::{Weight, has_fused_kernel};
use crate::call::is_in_pass;
use crate::offload::{Piece, Pieces};
use crate::transfer::copy_to;

/// With the whole weight on this GPU.
pub(super) fn resident(
    product: Product<'_>,
    gpu: &Device,
    input: &Tensor,
    choice: Choice<'_>,
) -> Result<Tensor> {
    match product.weight {
        Weight::Dense(dense) if !is_half(dense) => {
            let routes = choice.routes(input.dim(0)?, dense.dim(0)?)?;
            let matrix = |expert, _| Ok((Piece::Dense(dense.narrow(0, expert, 1)?), ()));
            one_by_one(product, gpu, input, choice, &routes, matrix)
        }
        _ => fused(product, gpu, input, choice),
    }
}

/// With the chosen experts brought in, each while the one before it computes.
pub(super) fn in_pieces(
    product: Product<'_>,
    pieces: &Pieces,
    input: &Tensor,
    choice: Choice<'_>,
    routes: &[Route],
) -> Result<Tensor> {
    let piece = |expert, next| pieces.get(expert, next, is_in_pass());
    one_by_one(product, pieces.device(), input, choice, routes, piece)
}

fn is_half(tensor: &Tensor) -> bool {
    matches!(tensor.dtype(), DType::F16 | DType::BF16)
}

/// A tensor on a GPU, as the kernels need it: they ignore strides and offsets.
fn send(tensor: &Tensor, gpu: &Device) -> Result<Tensor> {
    let sent = copy_to(&tensor.detach(), gpu)?;
    match sent.is_contiguous() && sent.layout().start_offset() == 0 {
        true => Ok(sent),
        false => sent.force_contiguous(),
    }
}

fn fused(product: Product<'_>, gpu: &Device, input: &Tensor, choice: Choice<'_>) -> Result<Tensor> {
    let (
        Product {
            is_prefill, dtype, ..
        },
        input,
    ) = (product, send(input, gpu)?);
    match (choice, product.weight) {
        (
            Choice::Sorted {
                gates,
                output_rows,
                experts,
                top,
            },
            weight,
        ) => {
            let gates = gates.as_ref().map(|gates| send(gates, gpu)).transpose()?;
            let (rows, experts) = (send(output_rows, gpu)?, send(experts, gpu)?);
            match weight {
                Weight::Dense(dense) => moe_gemm(
                    &input,
                    &send(dense, gpu)?,
                    &gates,
                    &rows,
                    &experts,
                    top,
                    is_prefill,
                ),
                Weight::Quantized(blocks) => moe_gemm_gguf(
                    &input, blocks, &gates, &rows, &experts, top, is_prefill, dtype,
                ),
            }
        }
        (Choice::ByToken(ids), Weight::Quantized(blocks)) => {
            let input = input.reshape((ids.dim(0)?, (), input.dim(1)?))?;
            blocks
                .indexed_moe_forward(&input, &send(ids, gpu)?)?
                .flatten_to(1)
        }
        (Choice::ByToken(_), Weight::Dense(_)) => {
            unreachable!("only a `QTensor` is indexed by token")
        }
    }
}

/// Multiplies each expert's rows by themselves. `piece` is given an expert and the one after it, and gives that
/// expert's matrix with what keeps it on the GPU.
fn one_by_one<Guard>(
    product: Product<'_>,
    gpu: &Device,
    input: &Tensor,
    choice: Choice<'_>,
    routes: &[Route],
    piece: impl Fn(usize, Option<usize>) -> Result<(Piece, Guard)>,
) -> Result<Tensor> {
    let count = routes.len();
    let mut places = vec![0; count];
    routes
        .iter()
        .zip(0..)
        .for_each(|(route, place)| places[route.output_row] = place);
    let upload = |numbers: Vec<u32>| copy_to(&Tensor::new(numbers, &Device::Cpu)?, gpu);
    let input_rows = upload(routes.iter().map(|route| route.input_row as u32).collect())?;
    let gates = choice.gates().map(|gates| {
        let output_rows = upload(routes.iter().map(|route| route.output_row as u32).collect())?;
        Ok::<_, candle_core::Error>((send(&gates.flatten_all()?, gpu)?, output_rows))
    });
    let (gates, input, places) = (gates.transpose()?, send(input, gpu)?, upload(places)?);
    let (in_order, first) = (
        upload((0..count as u32).collect())?,
        upload(vec![0; count])?,
    );

    let (mut outputs, mut start) = (Vec::new(), 0);
    for own in routes.chunk_by(|a, b| a.expert == b.expert) {
        let select =
            |from: &Tensor, rows: &Tensor| from.index_select(&rows.narrow(0, start, own.len())?, 0);
        let (piece, _guard) = piece(
            own[0].expert,
            routes.get(start + own.len()).map(|next| next.expert),
        )?;
        let rows = select(&input, &input_rows)?;
        let gates = gates
            .as_ref()
            .map(|(gates, rows)| select(gates, rows))
            .transpose()?;
        let (in_order, first) = (
            in_order.narrow(0, 0, own.len())?,
            first.narrow(0, 0, own.len())?,
        );
        let by_token = first.unsqueeze(1)?;
        let choice = match choice {
            Choice::Sorted { .. } => Choice::Sorted {
                gates: &gates,
                output_rows: &in_order,
                experts: &first,
                top: 1,
            },
            Choice::ByToken(_) => Choice::ByToken(&by_token),
        };
        let by_kernel = |weight| fused(Product { weight, ..product }, gpu, &rows, choice);
        let gated = |output: Tensor| match &gates {
            Some(gates) => output.broadcast_mul(&gates.to_dtype(output.dtype())?.unsqueeze(1)?),
            None => Ok(output),
        };
        outputs.push(match &piece {
            Piece::Blocks(blocks) if has_fused_kernel(blocks.dtype()) => {
                by_kernel(Weight::Quantized(blocks))
            }
            Piece::Blocks(blocks) => gated(QMatMul::from_arc(blocks.clone())?.forward(&rows)?),
            Piece::Dense(dense) if is_half(dense) => by_kernel(Weight::Dense(dense)),
            Piece::Dense(dense) => gated(rows.matmul(&dense.detach().squeeze(0)?.t()?)?),
        }?);
        start += own.len();
    }
    let sorted = Tensor::cat(&outputs, 0)?;
    drop(outputs);
    sorted.index_select(&places, 0)
}
