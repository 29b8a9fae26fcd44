//! The products of a mixture of experts, in which each token meets the weights that it was routed to.

use super::Dtype;
use super::quantized::{Activations, Format, Shape, multiply};
use crate::memory::Memory;
use crate::status::Status;
use crate::trap::trap;

/// The type that candle-nn's code stands for.
pub fn half_type(code: i32) -> Dtype {
    if code == 0 { Dtype::F16 } else { Dtype::BF16 }
}

/// The format that candle-nn's code stands for.
pub fn format(code: i32) -> Format {
    use Format::*;
    let known = [Q8_0, Q4K, Q2K, Q3K, Q5K, Q6K].get(code as usize).copied();
    known.unwrap_or_else(|| {
        trap(
            Status::NotSupported,
            format!("was given the unknown format {code}"),
        )
    })
}

/// One row of the output.
struct Route {
    output_row: usize,
    input_row: usize,
    expert: usize,
    gate: f64,
}

pub struct Routing {
    routes: Vec<Route>,
    /// Of one expert.
    shape: Shape,
}

impl Routing {
    /// With gates, the input has a row for each route. Without, it has one for each token.
    pub fn read(memory: &mut Memory, [targets, experts, gates]: [u64; 3], sizes: [i32; 5]) -> Self {
        let [expert_count, top, count, rows, columns] = sizes.map(|size| size as usize);
        let [targets, experts] = [targets, experts].map(|address| memory.input::<u32>(address));
        let gates = (gates != 0).then(|| memory.input::<f32>(gates));
        let route = |(&target, &expert): (&u32, &u32)| {
            let (output_row, expert) = (target as usize, expert as usize);
            (expert < expert_count).then(|| Route {
                output_row,
                input_row: if gates.is_some() {
                    output_row
                } else {
                    output_row / top
                },
                expert,
                gate: gates.as_ref().map_or(1., |gates| gates[output_row].into()),
            })
        };
        Self {
            routes: targets[..count]
                .iter()
                .zip(&experts[..count])
                .filter_map(route)
                .collect(),
            shape: Shape { rows, columns },
        }
    }

    /// `product` multiplies one row of the input by one expert's weights.
    fn run(
        &self,
        memory: &mut Memory,
        (input_type, input): (Dtype, u64),
        (output_type, output): (Dtype, u64),
        mut product: impl FnMut(&mut Memory, usize, &[f64]) -> Vec<f64>,
    ) {
        let Shape { rows, columns } = self.shape;
        for route in &self.routes {
            let from = input + (route.input_row * columns * input_type.width()) as u64;
            let values = input_type.read_run(memory, from, columns);
            let mut products = product(memory, route.expert, &values);
            products.iter_mut().for_each(|value| *value *= route.gate);
            let to = output + (route.output_row * rows * output_type.width()) as u64;
            output_type.write(memory, to, &products);
        }
    }

    pub fn dense(&self, memory: &mut Memory, dtype: Dtype, input: u64, weights: u64, output: u64) {
        let Shape { rows, columns } = self.shape;
        // The routes are sorted by expert, so each one's weights are read once.
        let (mut held, mut matrix) = (None, Vec::<f64>::new());
        self.run(
            memory,
            (dtype, input),
            (dtype, output),
            |memory, expert, values| {
                if held.replace(expert) != Some(expert) {
                    let address = weights + (expert * rows * columns * dtype.width()) as u64;
                    matrix = dtype.read_run(memory, address, rows * columns);
                }
                let dot = |row: &[f64]| row.iter().zip(values).map(|(a, b)| a * b).sum();
                matrix.chunks(columns).map(dot).collect()
            },
        );
    }

    pub fn quantized(
        &self,
        memory: &mut Memory,
        dtype: Dtype,
        input: u64,
        format: Format,
        weights: u64,
        output: u64,
    ) {
        let Shape { rows, columns } = self.shape;
        self.run(
            memory,
            (dtype, input),
            (Dtype::F32, output),
            |memory, expert, values| {
                let address = weights + (expert * format.bytes(rows * columns)) as u64;
                multiply(
                    memory,
                    format,
                    address,
                    &Activations::exact(values, columns),
                    self.shape,
                )
            },
        );
    }
}
