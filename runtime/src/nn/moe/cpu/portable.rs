//! The kernel for every type and processor, made of candle's dot products.

use candle_core::quantized::{GgmlDType, GgmlType, k_quants};
use half::{bf16, f16};

use super::Job;
use crate::internals::{PlainBlock, as_blocks};

pub(super) fn run(job: &mut Job<'_>) {
    match job.weights.dtype {
        GgmlDType::F32 => run_as::<f32>(job),
        GgmlDType::F16 => run_as::<f16>(job),
        GgmlDType::BF16 => run_as::<bf16>(job),
        GgmlDType::Q4_0 => run_as::<k_quants::BlockQ4_0>(job),
        GgmlDType::Q4_1 => run_as::<k_quants::BlockQ4_1>(job),
        GgmlDType::Q5_0 => run_as::<k_quants::BlockQ5_0>(job),
        GgmlDType::Q5_1 => run_as::<k_quants::BlockQ5_1>(job),
        GgmlDType::Q8_0 => run_as::<k_quants::BlockQ8_0>(job),
        GgmlDType::Q8_1 => run_as::<k_quants::BlockQ8_1>(job),
        GgmlDType::Q2K => run_as::<k_quants::BlockQ2K>(job),
        GgmlDType::Q3K => run_as::<k_quants::BlockQ3K>(job),
        GgmlDType::Q4K => run_as::<k_quants::BlockQ4K>(job),
        GgmlDType::Q5K => run_as::<k_quants::BlockQ5K>(job),
        GgmlDType::Q6K => run_as::<k_quants::BlockQ6K>(job),
        GgmlDType::Q8K => run_as::<k_quants::BlockQ8K>(job),
    }
}

fn run_as<Block: GgmlType + PlainBlock>(job: &mut Job<'_>) {
    job.run(convert::<Block::VecDotType>, multiply::<Block>);
}

fn convert<Block: GgmlType>(row: &[f32]) -> Vec<Block> {
    let mut blocks = vec![Block::zeros(); row.len() / Block::BLCK_SIZE];
    Block::from_float(row, &mut blocks);
    blocks
}

fn multiply<Block: GgmlType + PlainBlock>(
    band: &[u8],
    inputs: &[&[Block::VecDotType]],
    outputs: &mut [&mut [f32]],
) {
    let mut aligned = Vec::new();
    let blocks = as_blocks::<Block>(band).unwrap_or_else(|| {
        aligned = bytemuck::pod_collect_to_vec::<u8, u32>(band);
        as_blocks(&bytemuck::cast_slice(&aligned)[..band.len()])
            .expect("no block needs more alignment than a u32")
    });
    let columns = inputs[0].len() * Block::BLCK_SIZE;
    let columns = match Block::DTYPE {
        // For these, candle reads the length only to assert, in a debug build, that the blocks come in pairs.
        GgmlDType::Q4_1 | GgmlDType::Q5_0 | GgmlDType::Q5_1 => columns.next_multiple_of(64),
        _ => columns,
    };
    for (input, output) in inputs.iter().zip(outputs) {
        for (row, value) in blocks.chunks_exact(input.len()).zip(output.iter_mut()) {
            *value = Block::vec_dot(columns, row, input);
        }
    }
}
