//! Average and maximum pooling.

use super::layout::{Images, Positions, indices};
use super::{Dtype, Routine};

pub fn find(operation: &str, dtype: Dtype) -> Option<Routine> {
    let pool: fn(&[f64], Dtype) -> f64 = match operation {
        "avg_pool2d" => |window, dtype| {
            window.iter().fold(0., |sum, x| dtype.in_register(sum + x)) / window.len() as f64
        },
        "max_pool2d" => |window, dtype| {
            window
                .iter()
                .fold(window[0], |a, &b| dtype.extreme(true, a, b))
        },
        _ => return None,
    };
    Some(Routine::new(move |memory, launch| {
        let ([_, rows, columns, down, across], [table, from, to]) =
            (launch.sizes(), launch.pointers());
        let input = Images::read(memory, table, 4);
        let [batch, channels, height, width] = input.dims;
        let steps = [(height - rows) / down + 1, (width - columns) / across + 1];
        let at = indices([batch, channels, steps[0], steps[1], rows, columns]).map(
            |[image, channel, y, x, row, column]| {
                input.position([image, channel, y * down + row, x * across + column])
            },
        );
        let windows: Vec<f64> = dtype.read(memory, from, &Positions::List(at.collect()));
        let pooled: Vec<_> = windows
            .chunks(rows * columns)
            .map(|window| pool(window, dtype))
            .collect();
        dtype.write(memory, to, &pooled);
    }))
}
