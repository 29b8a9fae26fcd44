//! Copies, fills and casts.

use super::layout::Positions;
use super::number::{Number, for_dtype};
use super::{Dtype, Launch, Routine, Work};
use crate::memory::Memory;

pub fn find(operation: &str, dtype: Dtype) -> Option<Routine> {
    let copy = Routine::new(move |memory, launch| {
        let ([at], [from, to]) = (Positions::take(memory, launch), launch.pointers());
        dtype.gather(memory, from, &at, to);
    });
    Some(match (operation, Dtype::split_off(operation)) {
        ("ucopy", _) => copy.doing(Work::Copy),
        ("copy2d", _) => {
            Routine::new(move |m, launch| copy_rows(m, launch, dtype)).doing(Work::Copy)
        }
        ("const_set", _) => Routine::new(move |m, launch| fill(m, launch, dtype)).doing(Work::Fill),
        (_, Some(("cast", source))) if source == dtype => copy.doing(Work::Copy),
        (_, Some(("cast", source))) => {
            let routine =
                Routine::new(move |m, launch| for_dtype!(source, cast(m, launch, source, dtype)));
            let rounds = source.is_float() || dtype.is_float();
            routine.doing(if rounds { Work::Arithmetic } else { Work::Copy })
        }
        _ => return None,
    })
}

fn copy_rows(memory: &mut Memory, launch: &mut Launch, dtype: Dtype) {
    let ([from, to], [rows, columns, from_stride, to_stride]) = (launch.pointers(), launch.ints());
    let bytes = |elements: usize| (elements * dtype.width()) as u64;
    for row in 0..rows {
        let (from, to) = (from + bytes(row * from_stride), to + bytes(row * to_stride));
        memory.copy(from, to, columns * dtype.width());
    }
}

fn fill(memory: &mut Memory, launch: &mut Launch, dtype: Dtype) {
    let [at] = Positions::take(memory, launch);
    let value = launch.scalar::<i64>(dtype.bits()).to_le_bytes();
    let (output, width) = (memory.output::<u8>(launch.take()), dtype.width());
    for index in 0..at.len() {
        output[at.get(index) * width..][..width].copy_from_slice(&value[..width]);
    }
}

fn cast<N: Number>(memory: &mut Memory, launch: &mut Launch, source: Dtype, target: Dtype) {
    let ([at], [from, to]) = (Positions::take(memory, launch), launch.pointers());
    let values: Vec<N> = source.read(memory, from, &at);
    target.write(memory, to, &values);
}
