//! Sums, extremes and their indices. candle puts the reduced dimensions last in the layout.

use super::layout::Positions;
use super::number::{Number, for_dtype, sum};
use super::{Dtype, Routine};

pub fn find(operation: &str, dtype: Dtype) -> Option<Routine> {
    for_dtype!(dtype, find_for(operation, dtype))
}

fn find_for<N: Number>(operation: &str, dtype: Dtype) -> Option<Routine> {
    let is_max = operation.ends_with("max");
    Some(match operation {
        "fast_sum" => reduce(dtype, dtype, Outputs::Blocks, sum::<N>),
        "fast_sum_small" => reduce(dtype, dtype, Outputs::FirstArgument, sum::<N>),
        "fast_max" | "fast_min" => reduce(dtype, dtype, Outputs::Blocks, move |group: &[N]| {
            group
                .iter()
                .fold(group[0], |best, &value| dtype.extreme(is_max, best, value))
        }),
        "fast_argmax" | "fast_argmin" => {
            reduce(dtype, Dtype::U32, Outputs::Blocks, move |group: &[N]| {
                let beats = |a: usize, b: usize| {
                    if is_max {
                        group[a] > group[b]
                    } else {
                        group[a] < group[b]
                    }
                };
                let best = (1..group.len()).fold(
                    0,
                    |best, index| if beats(index, best) { index } else { best },
                );
                N::from_integer(best as i64)
            })
        }
        _ => return None,
    })
}

/// What tells a kernel how many values it makes.
#[derive(Clone, Copy)]
enum Outputs {
    Blocks,
    FirstArgument,
}

fn reduce<N: Number>(
    dtype: Dtype,
    result: Dtype,
    outputs: Outputs,
    function: impl Fn(&[N]) -> N + Send + Sync + 'static,
) -> Routine {
    Routine::new(move |memory, launch| {
        let ([first, length, rank], [table, from, to]) = (launch.sizes(), launch.pointers());
        let count = match outputs {
            Outputs::Blocks => launch.grid[0],
            Outputs::FirstArgument => first,
        };
        let [at] = Positions::from_table(memory, count * length, rank, table);
        let values = dtype.read(memory, from, &at);
        let reduced: Vec<N> = (0..count)
            .map(|group| function(&values[group * length..][..length]))
            .collect();
        result.write(memory, to, &reduced);
    })
}
