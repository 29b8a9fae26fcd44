//! The quantized kernels that candle loads as PTX. `api/static_kernels.rs` has the linked ones.

mod activations;
mod formats;
mod product;

pub use activations::{Activations, Scales};
pub use formats::Format;
pub use product::{Shape, multiply, write_rows};

use super::layout::Positions;
use super::{Dtype, Launch, Routine};
use crate::memory::Memory;

pub fn find(name: &str) -> Option<Routine> {
    if name == "quantize_q8_1" {
        return Some(Routine::new(quantize));
    }
    if let Some(("get_rows", dtype)) = Dtype::split_off(name) {
        return Some(Routine::new(move |memory, launch| {
            float_rows(memory, launch, dtype)
        }));
    }
    let format = Format::named_in(name)?;
    Some(match &name[..name.find("_q")?] {
        "dequantize_block" => {
            let (_, dtype) = Dtype::split_off(name)?;
            Routine::new(move |memory, launch| dequantize(memory, launch, format, dtype))
        }
        "get_rows" => Routine::new(move |memory, launch| rows(memory, launch, format)),
        "dequantize_mul_mat_vec" => {
            Routine::new(move |memory, launch| exact_product(memory, launch, format))
        }
        "mul_mat_vec" => {
            let batch = name.rsplit_once("cuda")?.1.parse().ok()?;
            Routine::new(move |memory, launch| product(memory, launch, format, Some(batch)))
        }
        "mul_mat" => Routine::new(move |memory, launch| product(memory, launch, format, None)),
        "indexed_moe_forward" => {
            Routine::new(move |memory, launch| expert_products(memory, launch, format))
        }
        _ => return None,
    })
}

fn quantize(memory: &mut Memory, launch: &mut Launch) {
    let ([from, to], [columns, padded]) = (launch.pointers(), launch.ints());
    let values = Dtype::F32.read_run(memory, from, launch.grid[1] * columns);
    Activations::write_blocks(memory, to, &values, columns, padded);
}

fn dequantize(memory: &mut Memory, launch: &mut Launch, format: Format, dtype: Dtype) {
    let [from, to] = launch.pointers();
    // The size is a count of values, a count of blocks, or the grid.
    let count = match format {
        Format::Q5_0 | Format::Q5_1 => launch.ints::<1>()[0],
        Format::Q4_0 | Format::Q4_1 | Format::Q8_0 => launch.ints::<1>()[0] * format.block_values(),
        _ => launch.grid[0] * format.block_values(),
    };
    let mut values = vec![0.; count];
    format.decode(&memory.input(from), &mut values);
    let values: Vec<f64> = values.into_iter().map(f64::from).collect();
    dtype.write(memory, to, &values);
}

/// Looks up a row of an embedding for each block of the grid.
fn rows(memory: &mut Memory, launch: &mut Launch, format: Format) {
    let ([table, ids, to], [columns, row_bytes]) = (launch.pointers(), launch.sizes());
    let (table, ids) = (memory.input::<u8>(table), memory.input::<u32>(ids));
    let output = &mut memory.output::<f32>(to)[..launch.grid[0] * columns];
    for (index, row) in output.chunks_mut(columns).enumerate() {
        format.decode(&table[ids[index] as usize * row_bytes..], row);
    }
}

fn float_rows(memory: &mut Memory, launch: &mut Launch, dtype: Dtype) {
    let ([table, ids, to], [columns, _row_bytes]) = (launch.pointers(), launch.sizes());
    let row = |&id: &u32| id as usize * columns..(id as usize + 1) * columns;
    let at = memory.input::<u32>(ids)[..launch.grid[0]]
        .iter()
        .flat_map(row)
        .collect();
    let values: Vec<f64> = dtype.read(memory, table, &Positions::List(at));
    Dtype::F32.write(memory, to, &values);
}

/// One row of f32, which is not rounded.
fn exact_product(memory: &mut Memory, launch: &mut Launch, format: Format) {
    let ([weights, input, to], [columns]) = (launch.pointers(), launch.ints());
    // This one kernel learns the number of rows from its grid.
    let [rows] = if format == Format::Q5K {
        [launch.grid[0]]
    } else {
        launch.ints()
    };
    let input = Activations::exact(&Dtype::F32.read_run(memory, input, columns), columns);
    let products = multiply(memory, format, weights, &input, Shape { rows, columns });
    Dtype::F32.write(memory, to, &products);
}

/// The number of input rows is in the kernel's name, or else among its arguments.
fn product(memory: &mut Memory, launch: &mut Launch, format: Format, batch: Option<usize>) {
    let ([weights, input, to], [columns, rows]) = (launch.pointers(), launch.ints());
    let (batch, [padded, stride]) = (
        batch.unwrap_or_else(|| launch.ints::<1>()[0]),
        launch.ints(),
    );
    let input = Activations::read_blocks(memory, input, batch, padded);
    let products = multiply(memory, format, weights, &input, Shape { rows, columns });
    write_rows(memory, Dtype::F32, to, &products, rows, stride);
}

/// `indexed_moe_forward`: each token through each of its experts.
fn expert_products(memory: &mut Memory, launch: &mut Launch, format: Format) {
    let [weights, input, ids, to] = launch.pointers();
    let [rows, columns, tokens, top, padded, inputs_per_token] = launch.ints();
    // candle's kernel takes every block to hold 256 values. With Q8_0 it thus finds only the first
    // expert's weights on a real GPU, and must do no better here.
    let expert_bytes = rows * columns / 256 * format.block_bytes();
    let ids = memory.input::<u32>(ids);
    let mut products = Vec::new();
    for (task, &expert) in ids[..tokens * top].iter().enumerate() {
        let row = if inputs_per_token == 1 {
            task / top
        } else {
            task
        };
        let input = input + (row * activations::row_bytes(padded)) as u64;
        let input = Activations::read_blocks(memory, input, 1, padded);
        let weights = weights + (expert as usize * expert_bytes) as u64;
        products.extend(multiply(
            memory,
            format,
            weights,
            &input,
            Shape { rows, columns },
        ));
    }
    Dtype::F32.write(memory, to, &products);
}
