//! The order of each row. Each block of the grid is one row.

use super::number::{Number, for_dtype};
use super::{Dtype, Launch, Routine};
use crate::memory::Memory;

pub fn find(operation: &str, dtype: Dtype) -> Option<Routine> {
    let ascends = match operation {
        "asort_asc" => true,
        "asort_desc" => false,
        _ => return None,
    };
    Some(Routine::new(move |memory, launch| {
        for_dtype!(dtype, arg_sort(memory, launch, dtype, ascends))
    }))
}

fn arg_sort<N: Number>(memory: &mut Memory, launch: &mut Launch, dtype: Dtype, ascends: bool) {
    let ([from, to], [columns, _padded]) = (launch.pointers(), launch.ints());
    let values: Vec<N> = dtype.read_run(memory, from, launch.grid[0] * columns);
    let output = &mut memory.output::<u32>(to)[..values.len()];
    for (row, order) in values.chunks(columns).zip(output.chunks_mut(columns)) {
        order
            .iter_mut()
            .zip(0..)
            .for_each(|(slot, index)| *slot = index);
        order.sort_by(|&a, &b| {
            let (a, b) = (row[a as usize], row[b as usize]);
            let nan_is_largest = || a.float().is_nan().cmp(&b.float().is_nan());
            let ordering = a.partial_cmp(&b).unwrap_or_else(nan_is_largest);
            if ascends {
                ordering
            } else {
                ordering.reverse()
            }
        });
    }
}
