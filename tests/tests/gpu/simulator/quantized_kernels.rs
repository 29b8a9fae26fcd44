//! The quantized and mixture-of-experts kernels, against the CPU's own dequantization.

use candle_core::quantized::GgmlDType::{self, *};
use candle_core::quantized::cuda::set_force_dmmv;
use candle_core::quantized::{QMatMul, QTensor};
use candle_core::{DType, Device, Module, Result, Tensor};
use candle_nn::moe::{moe_gemm, moe_gemm_gguf};
use shardable_tests::gpus::{GIB, devices, machine};
use shardable_tests::quantized::{relative_error, wave};

const FORMATS: [GgmlDType; 10] = [Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2K, Q3K, Q4K, Q5K, Q6K];
/// The inputs are rounded to 8 bits first.
const ROUNDED: f32 = 0.015;

/// Weights on the GPU, and the values that they stand for on the CPU.
fn weights(shape: &[usize], format: GgmlDType, gpu: &Device) -> Result<(QTensor, Tensor)> {
    // Sizes that vary along a row, so that its groups have different scales.
    let sizes = Tensor::arange(0f32, 512., &Device::Cpu)?
        .affine(0.03, 0.)?
        .cos()?;
    let values = (wave(shape).broadcast_mul(&sizes)? + 0.1)?;
    let exact = QTensor::quantize(&values, format)?.dequantize(&Device::Cpu)?;
    Ok((QTensor::quantize_onto(&values, format, gpu)?, exact))
}

#[track_caller]
fn assert_close(what: impl std::fmt::Debug, actual: &Tensor, expected: &Tensor, bound: f32) {
    let error = relative_error(actual, expected);
    assert!(error <= bound, "{what:?} is off by {error}");
}

#[test]
fn every_format_dequantizes_and_is_looked_up() -> Result<()> {
    let _gpus = machine(1, GIB);
    let [gpu] = devices();
    let ids = Tensor::new(&[4u32, 0, 4], &Device::Cpu)?;
    for format in FORMATS.into_iter().chain([Q8K, F32, F16, BF16]) {
        let (packed, exact) = weights(&[6, 512], format, &gpu)?;
        assert_close(format, &packed.dequantize(&gpu)?, &exact, 1e-7);
        if format.block_size() > 1 {
            assert_close(format, &packed.dequantize_f16(&gpu)?, &exact, 1e-3);
        }
        if format != Q8K {
            let rows = packed.embedding(&ids.to_device(&gpu)?)?;
            assert_close(format, &rows, &exact.index_select(&ids, 0)?, 1e-7);
        }
    }
    Ok(())
}

#[test]
fn every_format_multiplies_few_rows_and_many() -> Result<()> {
    let _gpus = machine(1, GIB);
    let [gpu] = devices();
    for format in FORMATS {
        let (packed, exact) = weights(&[24, 512], format, &gpu)?;
        let layer = QMatMul::from_qtensor(packed)?;
        for rows in [1, 5, 20] {
            let input = wave(&[512, rows]).t()?.contiguous()?.affine(1., 0.3)?;
            let (expected, input) = (input.matmul(&exact.t()?)?, input.to_device(&gpu)?);
            for dtype in [DType::BF16, DType::F16, DType::F32] {
                let output = layer.forward(&input.to_dtype(dtype)?)?;
                assert_eq!(output.dtype(), dtype);
                assert_close((format, rows, dtype), &output, &expected, ROUNDED);
            }
            set_force_dmmv(true);
            let unrounded = layer.forward(&input);
            set_force_dmmv(false);
            assert_close((format, rows), &unrounded?, &expected, 1e-5);
        }
    }
    Ok(())
}

/// The two experts of each of three tokens.
const CHOICES: [u32; 6] = [2, 0, 1, 2, 0, 1];

/// Each choice's row of `input`, through the expert that it chose.
fn routed(input: &Tensor, experts: &Tensor) -> Result<Tensor> {
    let choices = Tensor::new(&CHOICES, &Device::Cpu)?;
    let rows = input
        .unsqueeze(1)?
        .repeat((1, 6 / input.dim(0)?, 1))?
        .reshape((6, 512, 1))?;
    experts.index_select(&choices, 0)?.matmul(&rows)?.squeeze(2)
}

#[test]
fn each_token_meets_the_experts_that_it_chose() -> Result<()> {
    let _gpus = machine(1, GIB);
    let [gpu] = devices();
    let (ids, order) = Tensor::new(&CHOICES, &gpu)?.sort_last_dim(true)?;
    // On the way up each token has one row. On the way down each choice has one, and a gate.
    for (rows, gates) in [(3, None), (6, Some(wave(&[6, 1]).affine(1., 2.)?))] {
        let input = wave(&[512, rows]).t()?.contiguous()?;
        let expected = |experts: &Tensor| match &gates {
            Some(gates) => routed(&input, experts)?.broadcast_mul(gates),
            None => routed(&input, experts),
        };
        let gates = gates
            .as_ref()
            .map(|gates| gates.to_device(&gpu))
            .transpose()?;
        let input = input.to_device(&gpu)?;
        for (prefill, dtype) in [
            (false, DType::BF16),
            (true, DType::BF16),
            (true, DType::F16),
        ] {
            for format in [Q8_0, Q2K, Q3K, Q4K, Q5K, Q6K] {
                let (packed, exact) = weights(&[3, 8, 512], format, &gpu)?;
                let output =
                    moe_gemm_gguf(&input, &packed, &gates, &order, &ids, 2, prefill, dtype)?;
                assert_close(format, &output, &expected(&exact)?, ROUNDED);
            }
            let exact = wave(&[3, 8, 512]);
            let dense = exact.to_dtype(dtype)?.to_device(&gpu)?;
            let output = moe_gemm(
                &input.to_dtype(dtype)?,
                &dense,
                &gates,
                &order,
                &ids,
                2,
                prefill,
            )?;
            assert_close(dtype, &output, &expected(&exact)?, ROUNDED);
        }
    }
    Ok(())
}

#[test]
fn an_indexed_product_finds_its_experts_unless_a_real_gpu_would_not() -> Result<()> {
    let _gpus = machine(1, GIB);
    let [gpu] = devices();
    let (ids, input) = (
        Tensor::from_slice(&CHOICES, (3, 2), &gpu)?,
        wave(&[512, 3]).t()?.contiguous()?,
    );
    for format in [Q2K, Q3K, Q4K, Q5K, Q6K, Q8_0] {
        let (packed, exact) = weights(&[3, 8, 512], format, &gpu)?;
        let output = packed.indexed_moe_forward(&input.unsqueeze(1)?.to_device(&gpu)?, &ids)?;
        let error = relative_error(&output.reshape((6, 8))?, &routed(&input, &exact)?);
        assert_eq!(
            error <= ROUNDED,
            format != Q8_0,
            "{format:?} is off by {error}"
        );
    }
    Ok(())
}
