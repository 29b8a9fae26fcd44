//! Nearest and bilinear upsampling.

use super::layout::{Images, Positions, indices};
use super::{Dtype, Launch, Routine};
use crate::memory::Memory;

pub fn find(operation: &str, dtype: Dtype) -> Option<Routine> {
    let kernel = match operation {
        "upsample_nearest2d" => nearest,
        "upsample_bilinear2d" => bilinear,
        _ => return None,
    };
    Some(Routine::new(move |memory, launch| {
        kernel(memory, launch, dtype)
    }))
}

fn nearest(memory: &mut Memory, launch: &mut Launch, dtype: Dtype) {
    let ([height, width], scales) = (launch.sizes(), [launch.take::<f64>(), launch.take()]);
    let [table, from, to] = launch.pointers();
    let input = Images::read(memory, table, 4);
    let source = |axis: usize, at: usize| {
        ((at as f64 * scales[axis]) as usize).min(input.dims[2 + axis] - 1)
    };
    let at = indices([input.dims[0], input.dims[1], height, width])
        .map(|[image, channel, y, x]| input.position([image, channel, source(0, y), source(1, x)]));
    dtype.gather(memory, from, &Positions::List(at.collect()), to);
}

/// For each output pixel along one axis: the two input pixels around it, each with its share.
fn neighbours(
    size: usize,
    new_size: usize,
    aligns_corners: bool,
    factor: Option<f64>,
) -> Vec<[(usize, f64); 2]> {
    let around = |at: usize| {
        let source = if aligns_corners {
            (size - 1) as f64 / (new_size - 1).max(1) as f64 * at as f64
        } else {
            let scale = factor.map_or(size as f64 / new_size as f64, f64::recip);
            (scale * (at as f64 + 0.5) - 0.5).max(0.)
        };
        let (first, share) = (source as usize, source.fract());
        [(first, 1. - share), ((first + 1).min(size - 1), share)]
    };
    (0..new_size).map(around).collect()
}

fn bilinear(memory: &mut Memory, launch: &mut Launch, dtype: Dtype) {
    let ([new_width, new_height], aligns_corners) = (launch.sizes(), launch.flag());
    let [down, across] = [(); 2].map(|()| launch.flag().then_some(launch.take::<f64>()));
    let [table, from, to] = launch.pointers();
    let input = Images::read(memory, table, 4);
    let [batch, channels, height, width] = input.dims;
    let rows = neighbours(height, new_height, aligns_corners, down);
    let columns = neighbours(width, new_width, aligns_corners, across);
    let pixels: Vec<f64> = dtype.read(memory, from, &input.positions());
    let blend = |[plane, y, x]: [usize; 3]| {
        let in_row = |(row, share): (usize, f64)| {
            let row = &pixels[(plane * height + row) * width..];
            share
                * columns[x]
                    .iter()
                    .map(|&(column, share)| share * row[column])
                    .sum::<f64>()
        };
        rows[y].into_iter().map(in_row).sum::<f64>()
    };
    let output: Vec<_> = indices([batch * channels, new_height, new_width])
        .map(blend)
        .collect();
    dtype.write(memory, to, &output);
}
