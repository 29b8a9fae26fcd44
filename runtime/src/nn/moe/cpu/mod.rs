//! The product of rows with the experts that they chose, on the CPU.

use std::borrow::Cow;

use candle_core::Result;
use candle_core::quantized::GgmlDType;

use super::routes::Route;

/// A weight of the shape `(experts, rows, columns)`, as it is stored. The dense types are among GGML's.
#[derive(Clone, Copy)]
pub(super) struct Stored<'a> {
    /// They may be in a mapped file, so only the chosen experts' are touched.
    pub bytes: &'a [u8],
    pub dtype: GgmlDType,
    pub rows: usize,
    pub columns: usize,
}

/// For each route, multiplies its row of `input` by its expert, into its row of `output`.
///
/// The routes are in the order of their experts, are in range, and have different rows of the output.
pub(super) fn multiply(
    weights: Stored<'_>,
    input: &[f32],
    routes: &[Route],
    output: &mut [f32],
) -> Result<()> {
    let Stored {
        rows,
        columns,
        dtype,
        ..
    } = weights;
    let size = rows * columns / dtype.block_size() * dtype.type_size();
    for route in routes {
        let expert = dtype.from_data(Cow::Borrowed(&weights.bytes[route.expert * size..][..size]));
        expert.matmul_t(
            (1, columns, rows),
            &input[route.input_row * columns..][..columns],
            &mut output[route.output_row * rows..][..rows],
        )?;
    }
    Ok(())
}
