//! The product of quantized weights and activations.

use rayon::prelude::*;

use super::activations::{Activations, GROUP};
use super::formats::Format;
use crate::kernels::Dtype;
use crate::memory::Memory;

/// The weights' size, in values.
#[derive(Clone, Copy)]
pub struct Shape {
    pub rows: usize,
    pub columns: usize,
}

/// Sums in eight lanes, so that the compiler may use vector instructions.
fn dot(weights: &[f32], values: &[f32]) -> f64 {
    let mut lanes = [0f64; 8];
    for (weights, values) in weights
        .as_chunks::<8>()
        .0
        .iter()
        .zip(values.as_chunks::<8>().0)
    {
        for lane in 0..8 {
            lanes[lane] += f64::from(weights[lane]) * f64::from(values[lane]);
        }
    }
    lanes.iter().sum()
}

/// For each row of `input`, its product with each row of the weights at `address`.
pub fn multiply(
    memory: &mut Memory,
    format: Format,
    address: u64,
    input: &Activations,
    shape: Shape,
) -> Vec<f64> {
    let (weights, row_bytes) = (memory.input::<u8>(address), format.bytes(shape.columns));
    let weights = &weights[..shape.rows * row_bytes];
    let columns = shape.columns - shape.columns % format.block_values();
    let products_of = |decoded: &mut Vec<f32>, row: usize| -> Vec<f64> {
        let blocks = &weights[row * row_bytes..][..row_bytes];
        format.decode(blocks, decoded);
        let offsets: Vec<_> = match format.block_values() {
            GROUP => blocks
                .chunks(format.block_bytes())
                .map(|block| format.offset(block))
                .collect(),
            _ => Vec::new(),
        };
        let product = |(values, lost): (&[f32], &[f32])| {
            let regained = offsets
                .iter()
                .zip(lost)
                .map(|(&offset, &lost)| f64::from(offset) * f64::from(lost));
            dot(decoded, values) + regained.sum::<f64>()
        };
        input.rows().map(product).collect()
    };
    let by_weight_row: Vec<_> = (0..shape.rows)
        .into_par_iter()
        .with_min_len(64)
        .map_init(|| vec![0.; columns], products_of)
        .collect();
    let of_input_row = |index: usize| by_weight_row.iter().map(move |products| products[index]);
    (0..input.rows().count()).flat_map(of_input_row).collect()
}

/// Writes rows of `length` values, which start `stride` elements apart.
pub fn write_rows(
    memory: &mut Memory,
    dtype: Dtype,
    address: u64,
    values: &[f64],
    length: usize,
    stride: usize,
) {
    for (index, row) in values.chunks(length).enumerate() {
        dtype.write(
            memory,
            address + (index * stride * dtype.width()) as u64,
            row,
        );
    }
}
