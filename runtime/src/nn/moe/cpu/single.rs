//! The same product with a single matrix, for linear layers. candle widens a whole bf16 weight at each call.

use candle_core::Result;
use candle_core::quantized::GgmlDType;
use half::bf16;
use half::slice::HalfFloatSliceExt;
use half::vec::HalfFloatVecExt;

use super::{Route, Stored, multiply};

/// `input × weightᵀ`, summed in f32. Both are contiguous, with rows of `columns` values, which is not zero.
pub(in crate::nn) fn bf16_product(
    input: &[bf16],
    weight: &[bf16],
    columns: usize,
) -> Result<Vec<bf16>> {
    let (count, rows) = (input.len() / columns, weight.len() / columns);
    let weights = Stored {
        bytes: bytemuck::cast_slice(weight),
        dtype: GgmlDType::BF16,
        rows,
        columns,
    };
    let route = |row| Route {
        expert: 0,
        input_row: row,
        output_row: row,
    };
    let (routes, mut output) = (
        Vec::from_iter((0..count).map(route)),
        vec![0.; count * rows],
    );
    multiply(weights, &input.to_f32_vec(), &routes, &mut output)?;
    Ok(Vec::from_f32_slice(&output))
}
