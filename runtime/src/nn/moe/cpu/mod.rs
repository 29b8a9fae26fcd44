//! The product of rows with the experts that they chose, on the CPU.
//!
//! Each input row is put once in the form that its kernel takes. Each chosen expert is then cut into bands of rows,
//! and one thread multiplies a band by all the inputs that chose it. So a weight is read once, where it is stored,
//! and a value does not depend on the number of threads, or on the other rows of the input.

#[cfg(target_arch = "x86_64")]
mod avx2;
mod portable;
mod single;
#[cfg(test)]
mod tests;
mod threads;

use candle_core::quantized::GgmlDType;
use candle_core::{Result, bail};

pub(in crate::nn) use self::single::bf16_product;
use super::routes::Route;

/// The size of a band. Unpacked, it stays in a core's own cache, and one token's experts make work for many threads.
const BAND_BYTES: usize = 64 << 10;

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
        bytes,
        dtype,
        rows,
        columns,
    } = weights;
    if !columns.is_multiple_of(dtype.block_size()) {
        bail!("a row of {columns} weights is not whole blocks of {dtype:?}");
    }
    let row_bytes = columns / dtype.block_size() * dtype.type_size();
    let needed = routes
        .last()
        .map_or(0, |it| (it.expert + 1) * rows * row_bytes);
    if bytes.len() < needed {
        bail!(
            "the experts' shape needs {needed} bytes or more, and they have {}",
            bytes.len()
        );
    }
    if needed == 0 {
        output.fill(0.);
        return Ok(());
    }
    let mut job = Job {
        weights,
        row_bytes,
        input,
        routes,
        output,
    };
    #[cfg(target_arch = "x86_64")]
    if avx2::try_run(&mut job) {
        return Ok(());
    }
    portable::run(&mut job);
    Ok(())
}

/// A product that is not empty.
struct Job<'a> {
    weights: Stored<'a>,
    row_bytes: usize,
    input: &'a [f32],
    routes: &'a [Route],
    output: &'a mut [f32],
}

/// Multiplies a band by each input, into the output of the same index, which has a value for each row of the band.
type Kernel<T> = fn(band: &[u8], inputs: &[&[T]], outputs: &mut [&mut [f32]]);

impl Job<'_> {
    /// `prepare` turns a row of the input into what `kernel` takes.
    fn run<T: Send + Sync>(&mut self, prepare: fn(&[f32]) -> Vec<T>, kernel: Kernel<T>) {
        let (
            Stored {
                bytes,
                rows,
                columns,
                ..
            },
            routes,
        ) = (self.weights, self.routes);
        let mut prepared: Vec<_> = self
            .input
            .chunks(columns)
            .map(|row| (row, Vec::new()))
            .collect();
        // Preparing a value costs about as much as 32 products.
        threads::for_each(&mut prepared, 32 * self.input.len(), |(row, it)| {
            *it = prepare(row)
        });
        let inputs: Vec<_> = routes
            .iter()
            .map(|it| &prepared[it.input_row].1[..])
            .collect();

        // Whole cache lines of the output, so that threads seldom write to the same one.
        let band_rows = BAND_BYTES.div_ceil(self.row_bytes).next_multiple_of(16);
        let mut pieces: Vec<_> = self
            .output
            .chunks_mut(rows)
            .map(|row| row.chunks_mut(band_rows))
            .collect();
        let (mut tasks, mut inputs) = (Vec::new(), &inputs[..]);
        for routes in routes.chunk_by(|a, b| a.expert == b.expert) {
            let size = rows * self.row_bytes;
            for band in bytes[routes[0].expert * size..][..size].chunks(band_rows * self.row_bytes)
            {
                let mut outputs = Vec::with_capacity(routes.len());
                outputs.extend(routes.iter().filter_map(|it| pieces[it.output_row].next()));
                tasks.push((band, &inputs[..routes.len()], outputs));
            }
            inputs = &inputs[routes.len()..];
        }
        threads::for_each(
            &mut tasks,
            routes.len() * rows * columns,
            |(band, inputs, outputs)| kernel(band, inputs, outputs),
        );
    }
}
