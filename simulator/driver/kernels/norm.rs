//! Softmax, RMS norm and layer norm. Each block of the grid is one row.

use super::number::sum;
use super::{Dtype, Launch, Routine};
use crate::memory::Memory;

pub fn find(operation: &str, dtype: Dtype) -> Option<Routine> {
    Some(match operation {
        "softmax" => Routine::new(move |memory, launch| softmax(memory, launch, dtype)),
        "rmsnorm" => Routine::new(move |memory, launch| normalize(memory, launch, dtype, false)),
        "layernorm" => Routine::new(move |memory, launch| normalize(memory, launch, dtype, true)),
        _ => return None,
    })
}

fn softmax(memory: &mut Memory, launch: &mut Launch, dtype: Dtype) {
    let ([from, to], [columns]) = (launch.pointers(), launch.ints());
    let mut values: Vec<f64> = dtype.read_run(memory, from, launch.grid[0] * columns);
    for row in values.chunks_mut(columns) {
        let largest = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        row.iter_mut().for_each(|x| *x = (*x - largest).exp());
        let total = sum(row);
        row.iter_mut().for_each(|x| *x /= total);
    }
    dtype.write(memory, to, &values);
}

/// A layer norm is an RMS norm that first removes the mean, and then adds a bias.
fn normalize(memory: &mut Memory, launch: &mut Launch, dtype: Dtype, centres: bool) {
    let [from, to, weight] = launch.pointers();
    let bias = if centres { launch.take() } else { 0 };
    let ([columns, _threads], epsilon) = (launch.ints(), f64::from(launch.take::<f32>()));
    let [weight, bias] = [(weight, 1.), (bias, 0.)].map(|(address, absent)| match address {
        0 => vec![absent; columns],
        _ => dtype.read_run(memory, address, columns),
    });
    let mut values: Vec<f64> = dtype.read_run(memory, from, launch.grid[0] * columns);
    for row in values.chunks_mut(columns) {
        let mean = if centres {
            sum(row) / columns as f64
        } else {
            0.
        };
        let variance = row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / columns as f64;
        let scale = dtype.in_register(dtype.in_register(variance + epsilon).sqrt().recip());
        for ((x, weight), bias) in row.iter_mut().zip(&weight).zip(&bias) {
            *x = dtype.in_register((*x - mean) * scale) * weight + bias;
        }
    }
    dtype.write(memory, to, &values);
}
