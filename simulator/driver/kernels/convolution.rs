//! Convolutions. candle unfolds the input and calls cuBLAS, except for most transposed ones.
//!
//! A one-dimensional kernel runs as the two-dimensional one, on images of one row.

use super::layout::{Images, PADDING, Positions, indices};
use super::number::{Number, for_dtype};
use super::{Dtype, Launch, Routine};
use crate::memory::Memory;

pub fn find(operation: &str, dtype: Dtype) -> Option<Routine> {
    let kernel: fn(&mut Memory, &mut Launch, Dtype) = match operation {
        "im2col1d" => |memory, launch, dtype| {
            let [_, length, taps] = launch.sizes();
            unfold(memory, launch, dtype, 3, [1, length], [1, taps]);
        },
        "im2col" => |memory, launch, dtype| {
            let [_, height, width, tap_rows, tap_columns] = launch.sizes();
            unfold(
                memory,
                launch,
                dtype,
                4,
                [height, width],
                [tap_rows, tap_columns],
            );
        },
        "col2im1d" => |memory, launch, dtype| for_dtype!(dtype, fold(memory, launch, dtype)),
        "conv_transpose1d" => |memory, launch, dtype| {
            let [_, length] = launch.sizes();
            for_dtype!(dtype, transposed(memory, launch, dtype, 3, [1, length]));
        },
        "conv_transpose2d" => |memory, launch, dtype| {
            let [_, width, height] = launch.sizes();
            for_dtype!(dtype, transposed(memory, launch, dtype, 4, [height, width]));
        },
        _ => return None,
    };
    Some(Routine::new(move |memory, launch| {
        kernel(memory, launch, dtype)
    }))
}

/// How a window slides over an image.
struct Window {
    stride: usize,
    dilation: usize,
    /// Above and to the left.
    padding: [usize; 2],
}

impl Window {
    fn new(rank: usize, stride: usize, padding: usize, dilation: usize) -> Self {
        let padding = [if rank == 3 { 0 } else { padding }, padding];
        Self {
            stride,
            dilation,
            padding,
        }
    }

    /// The pixel under a tap of the window at `step`, unless that lies outside an image of `size`.
    fn pixel(&self, step: [usize; 2], tap: [usize; 2], size: [usize; 2]) -> Option<[usize; 2]> {
        let along = |axis: usize| {
            let padded = step[axis] * self.stride + tap[axis] * self.dilation;
            padded
                .checked_sub(self.padding[axis])
                .filter(|&at| at < size[axis])
        };
        Some([along(0)?, along(1)?])
    }
}

/// Writes, for each output pixel, the input pixels under its window.
fn unfold(
    memory: &mut Memory,
    launch: &mut Launch,
    dtype: Dtype,
    rank: usize,
    steps: [usize; 2],
    taps: [usize; 2],
) {
    let ([stride, padding, dilation], [table, from, to]) = (launch.sizes(), launch.pointers());
    let (window, input) = (
        Window::new(rank, stride, padding, dilation),
        Images::read(memory, table, rank),
    );
    let [batch, channels, height, width] = input.dims;
    let position = |[image, y, x, channel, tap_y, tap_x]: [usize; 6]| {
        let pixel = window.pixel([y, x], [tap_y, tap_x], [height, width]);
        pixel.map_or(PADDING, |[y, x]| input.position([image, channel, y, x]))
    };
    let at = indices([batch, steps[0], steps[1], channels, taps[0], taps[1]]).map(position);
    dtype.gather(memory, from, &Positions::List(at.collect()), to);
}

/// Adds up overlapping windows, which is the second half of a transposed convolution.
fn fold<N: Number>(memory: &mut Memory, launch: &mut Launch, dtype: Dtype) {
    let ([count, length, steps, channels, taps, stride], [from, to]) =
        (launch.sizes(), launch.pointers());
    let dims = [count / (channels * length), steps, channels, taps];
    let values: Vec<N> = dtype.read_run(memory, from, dims.iter().product());
    let mut output = vec![N::default(); count];
    for ([image, step, channel, tap], value) in indices(dims).zip(values) {
        let total = &mut output[(image * channels + channel) * length + step * stride + tap];
        *total = total.plus(value);
    }
    dtype.write(memory, to, &output);
}

/// Each input pixel adds a scaled copy of the weights to the output.
fn transposed<N: Number>(
    memory: &mut Memory,
    launch: &mut Launch,
    dtype: Dtype,
    rank: usize,
    size: [usize; 2],
) {
    let ([stride, padding, _, dilation], [table, from, weights, to]) =
        (launch.sizes(), launch.pointers());
    let window = Window::new(rank, stride, padding, dilation);
    let weight_table = table + (2 * rank * size_of::<usize>()) as u64;
    let [input, filters] = [table, weight_table].map(|table| Images::read(memory, table, rank));
    let ([batch, inner, height, width], [_, channels, tap_rows, tap_columns]) =
        (input.dims, filters.dims);

    // With the input's channels last on both sides, each term is a product of two slices.
    let mut channels_last = |address: u64, view: &Images, order: [usize; 4]| -> Vec<N> {
        let (dims, strides) = (
            order.map(|axis| view.dims[axis]),
            order.map(|axis| view.strides[axis]),
        );
        dtype.read(memory, address, &Images { dims, strides }.positions())
    };
    let pixels = channels_last(from, &input, [0, 2, 3, 1]);
    let weights = channels_last(weights, &filters, [1, 2, 3, 0]);
    let mut output = vec![N::default(); batch * channels * size[0] * size[1]];
    for ([image, y, x], pixel) in indices([batch, height, width]).zip(pixels.chunks(inner)) {
        for ([channel, tap_y, tap_x], weights) in
            indices([channels, tap_rows, tap_columns]).zip(weights.chunks(inner))
        {
            if let Some([y, x]) = window.pixel([y, x], [tap_y, tap_x], size) {
                let total = &mut output[((image * channels + channel) * size[0] + y) * size[1] + x];
                *total = pixel
                    .iter()
                    .zip(weights)
                    .fold(*total, |total, (a, b)| total.plus(a.times(*b)));
            }
        }
    }
    dtype.write(memory, to, &output);
}
