//! Rotary embeddings. The three kernels differ in which elements form a pair, and in the order of
//! the dimensions.

use super::layout::Positions;
use super::{Dtype, Launch, Routine};
use crate::memory::Memory;

/// A kernel's input, seen as `[outer, times, inner, width]`. A row is rotated by the angles of its time.
struct Rows {
    outer: usize,
    times: usize,
    inner: usize,
    width: usize,
}

pub fn find(operation: &str, dtype: Dtype) -> Option<Routine> {
    let rows: fn(&mut Launch) -> Rows = match operation {
        "rope" => |launch| {
            let [outer, per_head, width] = launch.ints();
            Rows {
                outer,
                times: per_head / width,
                inner: 1,
                width,
            }
        },
        // Neighbours form a pair, so each pair is a row of its own.
        "rope_i" => |launch| {
            let [outer, per_head] = launch.ints();
            Rows {
                outer,
                times: per_head / 2,
                inner: 1,
                width: 2,
            }
        },
        "rope_thd" => |launch| {
            let [outer, times, inner, width] = launch.ints();
            Rows {
                outer,
                times,
                inner,
                width,
            }
        },
        _ => return None,
    };
    Some(Routine::new(move |memory, launch| {
        let (pointers, rows, [batch_stride]) = (launch.pointers(), rows(launch), launch.ints());
        rotate(memory, dtype, pointers, &rows, batch_stride);
    }))
}

/// `batch_stride` is the length of one sequence's input if each has its own angles, and else 0.
fn rotate(
    memory: &mut Memory,
    dtype: Dtype,
    [from, cos, sin, to]: [u64; 4],
    rows: &Rows,
    batch_stride: usize,
) {
    let (count, half) = (rows.outer * rows.times * rows.inner, rows.width / 2);
    let angles_of = |row: usize| {
        let sequence = (row * rows.width).checked_div(batch_stride).unwrap_or(0);
        let start = (sequence * rows.times + row / rows.inner % rows.times) * half;
        start..start + half
    };
    let angles = Positions::List((0..count).flat_map(angles_of).collect());
    let [cos, sin] = [cos, sin].map(|table| dtype.read::<f64>(memory, table, &angles));
    let mut values: Vec<f64> = dtype.read_run(memory, from, count * rows.width);
    let pairs = values.chunks_mut(rows.width).flat_map(|row| {
        let (firsts, seconds) = row.split_at_mut(half);
        firsts.iter_mut().zip(seconds)
    });
    for ((x, y), (cos, sin)) in pairs.zip(cos.into_iter().zip(sin)) {
        (*x, *y) = (*x * cos - *y * sin, *x * sin + *y * cos);
    }
    dtype.write(memory, to, &values);
}
