//! Calls that a real GPU refuses, or that a virtual one cannot carry out.

use candle_core::cuda::cudarc::driver::{
    CudaContext, DevicePtr, LaunchConfig, PushKernelArg, result,
};
use candle_core::cuda::{WrapErr, kernels};
use candle_core::quantized::{GgmlDType, QMatMul};
use candle_core::{DType, Device, Module, Result, Tensor};
use shardable_tests::gpus::{
    GIB, accounting_machine, assert_fails, assert_violation, devices, machine,
};

use super::{bytes, quantized};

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

/// Launches the kernel `uneg_f32` of `ptx` on `count` elements of a buffer that holds two.
fn negate(ptx: &str, count: usize) -> Result<Vec<f32>> {
    let gpu = Device::new_cuda(0)?;
    let gpu = gpu.as_cuda_device()?;
    let function = gpu.get_or_load_custom_func("uneg_f32", "module", ptx)?;
    let (input, mut output) = (gpu.clone_htod(&[1f32, 2.])?, gpu.alloc_zeros::<f32>(2)?);
    let mut launch = function.builder();
    launch
        .arg(&count)
        .arg(&1usize)
        .arg(&0u64)
        .arg(&input)
        .arg(&mut output);
    // SAFETY: these are the kernel's parameters, and a virtual GPU checks the bounds.
    unsafe { launch.launch(LaunchConfig::for_num_elems(2)) }.w()?;
    gpu.clone_dtoh(&output)
}

#[test]
fn a_crates_own_kernel_is_an_error_that_names_it_even_if_candle_has_one_of_that_name() -> Result<()>
{
    let own = ".entry uneg_f32(.param .u64 a, .param .u64 b, .param .u64 c, .param .u64 d, .param .u64 e)";
    {
        let _gpus = accounting_machine(1, GIB);
        assert_eq!(negate(own, 2)?, [0., 0.]);
    }
    let gpus = machine(1, GIB);
    assert_eq!(negate(kernels::UNARY.ptx(), 2)?, [-1., -2.]);
    let cause = "uneg_f32 is a kernel that virtual GPUs cannot compute";
    assert_fails(negate(own, 2), cause);
    assert_violation(&gpus, cause);
    Ok(())
}

#[test]
fn a_kernel_that_reaches_past_its_buffer_fails() {
    let gpus = machine(1, GIB);
    assert_fails(
        negate(kernels::UNARY.ptx(), 3),
        "CUDA_ERROR_ILLEGAL_ADDRESS",
    );
    assert_violation(&gpus, "uneg_f32 reached outside its buffers");
}

#[test]
fn an_index_out_of_range_fails() -> Result<()> {
    let gpus = machine(1, GIB);
    let [gpu] = devices();
    let (table, ids) = (Tensor::new(&[1f32, 2.], &gpu)?, Tensor::new(&[2u32], &gpu)?);
    assert_fails(
        table.index_select(&ids, 0),
        "the index 2 for a dimension of 2",
    );
    assert_violation(&gpus, "is_u32_f32");
    Ok(())
}

#[test]
fn a_buffer_that_the_host_cannot_hold_is_refused_when_computing() {
    let gpus = machine(1, 1 << 50);
    let [gpu] = devices();
    assert_fails(
        bytes(1 << 49, &gpu),
        "use a smaller model, or do not compute",
    );
    assert_violation(&gpus, "host memory");
}
