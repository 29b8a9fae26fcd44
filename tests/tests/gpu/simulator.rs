//! The virtual GPUs themselves, under unmodified candle.

use candle_core::cuda::cudarc::driver::{CudaContext, DevicePtr, result, sys};
use candle_core::quantized::{GgmlDType, QMatMul, QTensor};
use candle_core::{DType, Device, Module, Result, Tensor};
use shardable_tests::gpus::{Copies, Fault, GIB, MIB, VirtualGpus, devices, machine};

fn bytes(count: u64, device: &Device) -> Result<Tensor> {
    Tensor::zeros(count as usize, DType::U8, device)
}

fn quantized(dtype: GgmlDType, device: &Device) -> Result<QTensor> {
    let weight = Tensor::ones((64, 256), DType::F32, &Device::Cpu)?;
    QTensor::quantize_onto(&weight, dtype, device)
}

#[track_caller]
fn assert_fails<T>(outcome: Result<T>, cause: &str) {
    let error = outcome.err().expect("an error").to_string();
    assert!(error.contains(cause), "{error}");
}

#[track_caller]
fn assert_violation(gpus: &VirtualGpus, text: &str) {
    let violations = gpus.take_violations();
    assert!(
        violations.first().is_some_and(|first| first.contains(text)),
        "{violations:?}"
    );
}

#[test]
fn a_test_chooses_the_gpus() -> Result<()> {
    let gpus = VirtualGpus::exclusive(&[GIB, 2 * GIB, 3 * GIB]).unwrap();
    assert!(VirtualGpus::exclusive(&[GIB]).is_err());
    assert_eq!(CudaContext::device_count(), Ok(3));
    assert_fails(Device::new_cuda(3), "CUDA_ERROR_INVALID_DEVICE");

    let _held = bytes(MIB, &Device::new_cuda(1)?)?;
    let probe = || CudaContext::new(1).unwrap().mem_get_info().unwrap();
    assert_eq!(probe(), ((2 * GIB - MIB) as usize, 2 * GIB as usize));
    gpus.inject(Fault::ProbeReturnsZero { gpu: 1 });
    assert_eq!(probe(), (0, 0));
    Ok(())
}

#[test]
fn a_machine_may_have_no_gpu() {
    let _gpus = machine(0, 0);
    assert_fails(Device::new_cuda(0), "CUDA_ERROR_NO_DEVICE");
}

#[test]
fn memory_runs_out_at_the_capacity_and_comes_back() -> Result<()> {
    let gpus = machine(2, 80 * GIB);
    let [first, second] = devices();
    let most = bytes(79 * GIB, &first)?;
    let rest = bytes(GIB, &first)?;
    assert_fails(bytes(1, &first), "CUDA_ERROR_OUT_OF_MEMORY");
    bytes(1, &second)?;
    drop(most);
    bytes(1, &first)?;

    let usage = gpus.report().gpu(0);
    assert_eq!(
        (usage.live, usage.peak, usage.out_of_memory),
        (GIB, 80 * GIB, 1)
    );
    gpus.reset();
    assert_eq!(gpus.report().gpu(0).peak, GIB);
    drop(rest);
    assert_eq!(gpus.report().gpu(0).live, 0);
    Ok(())
}

#[test]
fn a_buffer_that_outlives_its_machine_is_not_charged_to_the_next() -> Result<()> {
    let earlier = machine(4, GIB);
    let survivor = bytes(MIB, &Device::new_cuda(3)?)?;
    drop(earlier);
    let gpus = machine(1, GIB);
    drop(survivor);
    assert_eq!(gpus.report().gpu(0).live, 0);
    Ok(())
}

#[test]
fn the_pool_gives_a_peak_that_resets_apart_from_the_report() -> Result<()> {
    let gpus = machine(2, GIB);
    let device = Device::new_cuda(1)?;
    let _held = bytes(MIB, &device)?;
    bytes(7 * MIB, &device)?;
    let attribute = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_USED_MEM_HIGH;
    let (mut before, mut zero, mut after) = (0u64, 0u64, 0u64);
    // SAFETY: GPU 1 exists, and the attribute is a `u64`.
    unsafe {
        let pool = result::device::get_default_mem_pool(1).unwrap();
        result::mem_pool::get_attribute(pool, attribute, (&raw mut before).cast()).unwrap();
        result::mem_pool::set_attribute(pool, attribute, (&raw mut zero).cast()).unwrap();
        result::mem_pool::get_attribute(pool, attribute, (&raw mut after).cast()).unwrap();
    }
    assert_eq!(
        (before, after, gpus.report().gpu(1).peak),
        (8 * MIB, MIB, 8 * MIB)
    );
    Ok(())
}

#[test]
fn copies_are_counted_and_keep_small_values() -> Result<()> {
    let gpus = machine(3, GIB);
    let [a, b, c] = devices();
    let ids = Tensor::new(&[7u32, 8, 9], &a)?
        .to_device(&b)?
        .to_device(&c)?;
    assert_eq!(ids.to_vec1::<u32>()?, [7, 8, 9]);

    let report = gpus.report();
    let one = Copies {
        count: 1,
        bytes: 12,
    };
    assert_eq!([report.between(0, 1), report.between(1, 2)], [one; 2]);
    assert_eq!([report.gpu(0).uploads, report.gpu(2).downloads], [one; 2]);
    assert_eq!(
        report.between_gpus(),
        Copies {
            count: 2,
            bytes: 24
        }
    );
    assert!(report.to_string().contains("1 -> 2: 1 (12 B)"), "{report}");
    Ok(())
}

#[test]
fn values_survive_the_kernels_that_only_move_them() -> Result<()> {
    let _gpus = machine(1, GIB);
    let shuffle = |device: &Device| {
        let table = Tensor::arange(0u32, 12, device)?.reshape((3, 4))?;
        let ones = Tensor::ones((3, 2), DType::U32, device)?;
        let joined = Tensor::cat(&[&table, &ones], 1)?;
        joined.slice_set(&table.narrow(1, 3, 1)?.contiguous()?, 1, 0)?;
        joined
            .t()?
            .narrow(0, 0, 5)?
            .to_dtype(DType::I64)?
            .to_vec2::<i64>()
    };
    assert_eq!(shuffle(&Device::new_cuda(0)?)?, shuffle(&Device::Cpu)?);
    Ok(())
}

#[test]
fn large_buffers_and_computed_values_read_as_zeros() -> Result<()> {
    let _gpus = machine(1, GIB);
    let [gpu] = devices();
    let upload = |count| Tensor::new(vec![1u8; count as usize], &gpu)?.to_vec1::<u8>();
    assert!(!upload(MIB)?.contains(&0));
    assert!(!upload(MIB + 1)?.contains(&1));
    assert_eq!(Tensor::new(&[2f32], &gpu)?.exp()?.to_vec1::<f32>()?, [0.0]);
    Ok(())
}

#[test]
fn a_faulty_link_affects_one_direction() -> Result<()> {
    let gpus = machine(3, GIB);
    let [a, b, c] = devices();
    gpus.inject(Fault::CopyFails { from: 0, to: 1 });
    gpus.inject(Fault::CopyDeliversZeros { from: 0, to: 2 });
    let send = |from, to| Tensor::new(&[5u8], from)?.to_device(to)?.to_vec1::<u8>();
    assert_fails(send(&a, &b), "CUDA_ERROR_PEER_ACCESS_UNSUPPORTED");
    assert_eq!(
        [send(&a, &c)?, send(&c, &a)?, send(&b, &a)?],
        [[0], [5], [5]]
    );
    let relayed = Tensor::new(&[5u8], &a)?
        .to_device(&Device::Cpu)?
        .to_device(&b)?;
    assert_eq!(relayed.to_vec1::<u8>()?, [5]);
    Ok(())
}

#[test]
fn every_family_of_kernels_launches() -> Result<()> {
    use candle_nn::{ops, rotary_emb};
    let gpus = machine(2, GIB);
    let gpu = Device::new_cuda(1)?;
    gpu.set_seed(1)?;
    for dtype in [DType::BF16, DType::F16, DType::F32, DType::F64] {
        let new = |shape: &[usize]| Tensor::randn(0f32, 1., shape, &gpu)?.to_dtype(dtype);
        let (x, row, table) = (new(&[1, 2, 8, 8])?, new(&[8])?, new(&[8, 4])?);
        let ids = Tensor::new(&[1u32, 0], &gpu)?;
        x.matmul(&x.t()?)?
            .affine(2., 1.)?
            .gelu()?
            .silu()?
            .elu(1.)?
            .powf(2.)?;
        x.ge(0.)?
            .where_cond(&x, &x.broadcast_mul(&row)?)?
            .sum_all()?;
        x.gather(&x.argmax_keepdim(3)?, 3)?.max(2)?.cumsum(1)?;
        x.index_add(&ids, &x.index_select(&ids, 2)?, 2)?
            .arg_sort_last_dim(true)?;
        x.scatter_add(&x.argmin_keepdim(3)?, &x.sum_keepdim(3)?, 3)?;
        x.conv2d(&new(&[3, 2, 3, 3])?, 1, 1, 1, 1)?
            .avg_pool2d(2)?
            .max_pool2d(2)?;
        x.conv_transpose2d(&new(&[2, 3, 2, 2])?, 0, 0, 2, 1)?
            .upsample_nearest2d(5, 5)?;
        x.upsample_bilinear2d(16, 16, true)?;
        x.squeeze(0)?.conv1d(&new(&[3, 8, 3])?, 1, 1, 1, 1)?;
        ops::layer_norm(
            &ops::rms_norm(&ops::softmax_last_dim(&x)?, &row, 1e-5)?,
            &row,
            &row,
            1e-5,
        )?;
        rotary_emb::rope_i(
            &rotary_emb::rope(&ops::sigmoid(&x)?, &table, &table)?,
            &table,
            &table,
        )?;
    }
    Tensor::rand(0f64, 1., 3, &gpu)?;
    Tensor::randn(0f64, 1., 3, &gpu)?;
    let report = gpus.report();
    assert!(
        report.gpu(1).launches > 100 && report.gpu(0).launches == 0,
        "{report}"
    );
    assert_eq!(report.gpu(1).live, 0);
    Ok(())
}

#[test]
fn quantized_and_expert_kernels_launch() -> Result<()> {
    use GgmlDType::*;
    use candle_nn::moe::{moe_gemm, moe_gemm_gguf};
    let _gpus = machine(2, GIB);
    let gpu = Device::new_cuda(1)?;
    for format in [Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2K, Q3K, Q4K, Q5K, Q6K] {
        let weight = quantized(format, &gpu)?;
        weight.dequantize(&gpu)?;
        weight.dequantize_f16(&gpu)?;
        let layer = QMatMul::from_qtensor(weight)?;
        for dtype in [DType::BF16, DType::F16, DType::F32] {
            for rows in [1, 64] {
                let output = layer.forward(&Tensor::zeros((rows, 256), dtype, &gpu)?)?;
                assert_eq!((output.dims2()?, output.dtype()), ((rows, 64), dtype));
            }
        }
    }

    let ids = Tensor::new(&[0u32, 1], &gpu)?;
    let input = Tensor::zeros((2, 256), DType::F32, &gpu)?;
    let experts = Tensor::zeros((2, 8, 256), DType::F32, &Device::Cpu)?;
    let packed = QTensor::quantize_onto(&experts, Q8_0, &gpu)?;
    let experts = experts.to_dtype(DType::BF16)?.to_device(&gpu)?;
    for prefill in [false, true] {
        moe_gemm(
            &input.to_dtype(DType::BF16)?,
            &experts,
            &None,
            &ids,
            &ids,
            1,
            prefill,
        )?;
        moe_gemm_gguf(&input, &packed, &None, &ids, &ids, 1, prefill, DType::BF16)?;
    }
    gpu.synchronize()
}

#[test]
fn launches_that_a_real_gpu_refuses_are_refused() -> Result<()> {
    let _gpus = machine(1, GIB);
    let [gpu] = devices();
    // candle names this kernel but does not have it.
    let integers = Tensor::zeros(4, DType::U32, &gpu)?;
    assert_fails(integers.exp(), "CUDA_ERROR_NOT_FOUND");
    assert_fails(
        Tensor::zeros(0, DType::F32, &gpu)?.to_dtype(DType::F16),
        "CUDA_ERROR_INVALID_VALUE",
    );
    Ok(())
}

#[test]
fn candle_reports_its_own_device_mismatch() -> Result<()> {
    let _gpus = machine(2, GIB);
    let [a, b] = devices();
    assert_fails(bytes(4, &a)? + bytes(4, &b)?, "device mismatch in add");
    Ok(())
}

#[test]
fn a_quantized_product_across_gpus_fails_though_candle_does_not_check() -> Result<()> {
    let gpus = machine(2, GIB);
    let [a, b] = devices();
    let layer = QMatMul::from_qtensor(quantized(GgmlDType::Q8_0, &a)?)?;
    for rows in [1, 64] {
        let input = Tensor::zeros((rows, 256), DType::F32, &b)?;
        let output = layer
            .forward(&input)
            .and_then(|output| output.to_vec2::<f32>());
        assert_fails(output, "CUDA_ERROR_ILLEGAL_ADDRESS");
        assert_violation(&gpus, "on GPU 0 was given memory of GPU 1");
    }
    Ok(())
}

#[test]
fn a_kernel_given_another_gpus_memory_fails() -> Result<()> {
    use candle_core::backend::BackendStorage;
    use candle_core::{Storage, op};
    let gpus = machine(2, GIB);
    let [a, b] = devices();
    let x = Tensor::zeros((2, 2), DType::F32, &a)?;
    let y = Tensor::zeros((2, 2), DType::F32, &b)?;
    // The storage is below candle's device check.
    let ((left, layout), (right, _)) = (x.storage_and_layout(), y.storage_and_layout());
    let (Storage::Cuda(left), Storage::Cuda(right)) = (&*left, &*right) else {
        panic!("both tensors are on GPUs");
    };
    assert_fails(
        left.binary_impl::<op::Add>(right, layout, layout),
        "CUDA_ERROR_ILLEGAL_ADDRESS",
    );
    assert_violation(&gpus, "badd_f32 on GPU 0 was given memory of GPU 1");
    assert_fails(
        left.matmul(right, (1, 2, 2, 2), layout, layout),
        "CUBLAS_STATUS_EXECUTION_FAILED",
    );
    assert_violation(&gpus, "a matrix product on GPU 0 was given memory of GPU 1");
    Ok(())
}

#[test]
fn a_copy_or_a_free_on_the_wrong_gpu_fails() {
    let gpus = machine(2, GIB);
    let [own, other] = [0, 1].map(|gpu| CudaContext::new(gpu).unwrap().new_stream().unwrap());
    let buffer = own.alloc_zeros::<u8>(8).unwrap();
    let address = buffer.device_ptr(&own).0;
    // SAFETY: virtual GPUs refuse each of these calls before they touch memory.
    unsafe {
        result::memcpy_htod_async(address, &[0u8; 8], other.cu_stream()).unwrap_err();
        assert_violation(&gpus, "a copy on GPU 1 was given memory of GPU 0");
        result::memcpy_htod_async(address, &[0u8; 9], own.cu_stream()).unwrap_err();
        assert_violation(&gpus, "not allocated");
        result::free_async(address, other.cu_stream()).unwrap_err();
        assert_violation(&gpus, "a free on GPU 1 was given memory of GPU 0");
        drop(buffer);
        result::free_async(address, own.cu_stream()).unwrap_err();
        assert_violation(&gpus, "not allocated");
    }
}

#[test]
#[should_panic(expected = "a free on a thread that has not used a GPU")]
fn a_violation_that_candle_swallows_fails_the_test() {
    let _gpus = machine(1, GIB);
    let tensor = bytes(4, &Device::new_cuda(0).unwrap()).unwrap();
    std::thread::spawn(move || drop(tensor)).join().unwrap();
}

#[test]
fn a_refill_from_another_thread_races_unless_it_is_synchronized() -> Result<()> {
    let gpus = machine(1, GIB);
    let [gpu] = devices();
    let weight = Tensor::new(&[1f32, 2.], &gpu)?;
    let refill = |value: f32| {
        let work = || {
            weight.slice_set(&Tensor::new(&[value; 2], &gpu)?, 0, 0)?;
            gpu.synchronize()
        };
        std::thread::scope(|scope| scope.spawn(work).join().unwrap())
    };

    weight.exp()?;
    gpu.synchronize()?;
    refill(3.)?;
    assert_eq!(weight.to_vec1::<f32>()?, [3., 3.]);
    assert_eq!(gpus.take_races(), [""; 0]);

    weight.exp()?;
    refill(4.)?;
    let race =
        "copy2d_f32 may write a buffer of 8 B on GPU 0 before another stream's read has finished";
    assert_eq!(gpus.take_races(), [race]);
    Ok(())
}
