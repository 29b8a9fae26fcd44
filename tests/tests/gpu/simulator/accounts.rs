//! What GPUs that do not compute still do: count memory and copies, and keep small values.

use candle_core::cuda::cudarc::driver::{CudaContext, result, sys};
use candle_core::{DType, Device, Result, Tensor};
use shardable_tests::gpus::{
    Copies, Fault, GIB, MIB, VirtualGpus, accounting_machine, assert_fails, assert_race, devices,
};

use super::bytes;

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
    let _gpus = accounting_machine(0, 0);
    assert_fails(Device::new_cuda(0), "CUDA_ERROR_NO_DEVICE");
}

#[test]
fn memory_runs_out_at_the_capacity_and_comes_back() -> Result<()> {
    let gpus = accounting_machine(2, 80 * GIB);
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
    let earlier = accounting_machine(4, GIB);
    let survivor = bytes(MIB, &Device::new_cuda(3)?)?;
    drop(earlier);
    let gpus = accounting_machine(1, GIB);
    drop(survivor);
    assert_eq!(gpus.report().gpu(0).live, 0);
    Ok(())
}

#[test]
fn the_pool_gives_a_peak_that_resets_apart_from_the_report() -> Result<()> {
    let gpus = accounting_machine(2, GIB);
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
    let gpus = accounting_machine(3, GIB);
    let [a, b, c] = devices();
    let ids = Tensor::new(&[7u32, 8, 9], &a)?
        .to_device(&b)?
        .to_device(&c)?;
    assert_eq!(ids.to_vec1::<u32>()?, [7, 8, 9]);
    drop(ids);
    assert_race(&gpus, "a copy may write");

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
    let _gpus = accounting_machine(1, GIB);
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
    let _gpus = accounting_machine(1, GIB);
    let [gpu] = devices();
    let upload = |count| Tensor::new(vec![1u8; count as usize], &gpu)?.to_vec1::<u8>();
    assert!(!upload(MIB)?.contains(&0));
    assert!(!upload(MIB + 1)?.contains(&1));
    assert_eq!(Tensor::new(&[2f32], &gpu)?.exp()?.to_vec1::<f32>()?, [0.0]);
    Ok(())
}

#[test]
fn a_faulty_link_affects_one_direction() -> Result<()> {
    let gpus = accounting_machine(3, GIB);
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
    assert_race(&gpus, "a copy may write");
    Ok(())
}
