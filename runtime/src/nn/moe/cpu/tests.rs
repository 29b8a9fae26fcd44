//! What the public functions cannot reach: bytes that are not aligned, and the portable kernel where it is not chosen.

use candle_core::quantized::GgmlDType::*;
use candle_core::quantized::QTensor;
use candle_core::{Device, Result, Tensor};

use super::{Job, Route, Stored, multiply, portable};

#[test]
fn both_kernels_are_right_at_any_alignment() -> Result<()> {
    let routes = [Route {
        expert: 1,
        input_row: 0,
        output_row: 0,
    }];
    for dtype in [
        F32, F16, BF16, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q4K, Q5K, Q6K, Q8K,
    ] {
        let (rows, columns) = (3, 3 * dtype.block_size().max(11));
        let wave = Tensor::arange(0., (2 * rows * columns) as f32, &Device::Cpu)?.sin()?;
        let weight = QTensor::quantize(&wave.reshape((2, rows, columns))?, dtype)?;
        let input = wave.narrow(0, 0, columns)?;
        let expected = weight
            .dequantize(&Device::Cpu)?
            .get(1)?
            .broadcast_mul(&input)?
            .sum(1)?;
        let (input, expected) = (input.to_vec1()?, expected.to_vec1::<f32>()?);
        for offset in 0..4 {
            let shifted = [&vec![0; offset][..], &weight.data()?].concat();
            let weights = Stored {
                bytes: &shifted[offset..],
                dtype,
                rows,
                columns,
            };
            let (mut chosen, mut general) = ([0.; 3], [0.; 3]);
            multiply(weights, &input, &routes, &mut chosen)?;
            portable::run(&mut Job {
                weights,
                row_bytes: weights.bytes.len() / (2 * rows),
                input: &input,
                routes: &routes,
                output: &mut general,
            });
            for output in [chosen, general] {
                let is_close = |(a, b): (&f32, &f32)| (a - b).abs() < 2e-3 * columns as f32;
                assert!(
                    output.iter().zip(&expected).all(is_close),
                    "{dtype:?}: {output:?}, and not {expected:?}"
                );
            }
        }
    }
    Ok(())
}
