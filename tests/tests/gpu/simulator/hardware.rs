//! The ways in which a real GPU does not forgive.

use candle_core::cuda::cudarc::driver::CudaContext;
use candle_core::quantized::{GgmlDType, QMatMul};
use candle_core::{DType, Device, Module, Result, Tensor};
use shardable_tests::gpus::{Fault, GIB, MIB, Setup, assert_fails, devices, machine, take};

use super::{bytes, quantized};

#[test]
fn new_memory_holds_garbage_even_where_freed_memory_held_values() -> Result<()> {
    let _gpus = machine(1, GIB);
    let [gpu] = devices();
    for dtype in [DType::BF16, DType::F16, DType::F32, DType::F64] {
        Tensor::ones(4, dtype, &gpu)?;
        // SAFETY: any bits are a float.
        let fresh = unsafe { Tensor::empty(4, dtype, &gpu) }?;
        fresh.slice_set(&Tensor::ones(1, dtype, &gpu)?, 0, 0)?;
        let values = fresh.to_dtype(DType::F32)?.to_vec1::<f32>()?;
        assert!(
            values[0] == 1. && values[1..].iter().all(|value| value.is_nan()),
            "{values:?}"
        );
    }
    Ok(())
}

#[test]
fn quantized_kernels_do_nothing_on_a_gpu_of_another_generation() -> Result<()> {
    let _gpus = take(
        Setup::new(&[GIB; 4])
            .compute(true)
            .compute_caps(&[80, 89, 90, 75]),
    );
    let product = |gpu: &Device, rows: usize| {
        let layer = QMatMul::from_qtensor(quantized(GgmlDType::Q8_0, gpu)?)?;
        let output = layer.forward(&Tensor::ones((rows, 256), DType::F32, gpu)?)?;
        output.mean_all()?.to_scalar::<f32>()
    };
    let [same, later, next_generation, older] = devices();
    for rows in [1, 64] {
        assert_eq!(
            [
                product(&same, rows)?.round(),
                product(&later, rows)?.round()
            ],
            [256.; 2]
        );
        assert!(product(&next_generation, rows)?.is_nan());
    }
    assert_eq!(
        Tensor::new(3f32, &next_generation)?
            .sqr()?
            .to_scalar::<f32>()?,
        9.
    );
    assert_fails(Tensor::new(3f32, &older)?.sqr(), "CUDA_ERROR_INVALID_PTX");
    assert_eq!(
        CudaContext::new(1).unwrap().compute_capability(),
        Ok((8, 9))
    );
    Ok(())
}

#[test]
fn the_overhead_is_taken_after_the_probe() -> Result<()> {
    let gpus = take(Setup::new(&[GIB; 2]).compute(false).overhead(400 * MIB));
    let [gpu] = devices();
    let free = || CudaContext::new(0).unwrap().mem_get_info().unwrap().0 as u64;
    assert_eq!(free(), GIB);
    assert_fails(bytes(GIB - 399 * MIB, &gpu), "CUDA_ERROR_OUT_OF_MEMORY");
    bytes(GIB - 400 * MIB, &gpu)?;
    assert_eq!(free(), GIB - 400 * MIB);
    let report = gpus.report();
    assert_eq!(
        (report.gpu(0).live, report.gpu(0).peak, report.gpu(1).live),
        (400 * MIB, GIB, 0)
    );
    Ok(())
}

#[test]
fn reused_memory_holds_what_it_held_before() -> Result<()> {
    let gpus = machine(1, GIB);
    gpus.inject(Fault::MemoryIsReused { gpu: 0 });
    let [gpu] = devices();
    Tensor::new(&[7f32, 8.], &gpu)?;
    // SAFETY: any bits are a float.
    let fresh = unsafe { Tensor::empty(2, DType::F32, &gpu) }?;
    assert_eq!(fresh.to_vec1::<f32>()?, [7., 8.]);
    Ok(())
}

#[test]
fn only_a_large_upload_from_pageable_memory_may_block() -> Result<()> {
    let gpus = machine(1, GIB);
    let [gpu] = devices();
    for (length, blocking) in [(64 << 10, 0), ((64 << 10) + 1, 1)] {
        Tensor::new(vec![0u8; length], &gpu)?;
        assert_eq!(gpus.report().gpu(0).blocking_uploads, blocking);
    }
    Ok(())
}
