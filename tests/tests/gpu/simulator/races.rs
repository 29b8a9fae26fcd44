//! Work on two streams that nothing puts in order.

use candle_core::cuda::cudarc::driver::{result, sys};
use candle_core::{Device, Result, Tensor};
use shardable_tests::gpus::{GIB, assert_race, devices, machine};

use super::bytes;

/// Runs `work` on a new thread, which has streams of its own.
fn elsewhere<T: Send>(gpu: &Device, work: impl FnOnce() -> T + Send) -> T {
    let bound = || gpu.synchronize().map(|()| work()).unwrap();
    std::thread::scope(|scope| scope.spawn(bound).join().unwrap())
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

#[test]
fn candles_own_copy_between_gpus_races_with_the_allocation_of_its_target() -> Result<()> {
    let gpus = machine(2, GIB);
    let [a, b] = devices();
    bytes(4, &a)?.to_device(&b)?;
    assert_race(
        &gpus,
        "on GPU 1 before another stream's allocation of it has finished",
    );
    Ok(())
}

#[test]
#[should_panic(expected = "race: a copy may write")]
fn a_race_that_nobody_collects_fails_the_test() {
    let _gpus = machine(2, GIB);
    let [a, b] = devices();
    bytes(4, &a).unwrap().to_device(&b).unwrap();
}

#[test]
fn a_free_on_another_thread_races_unless_it_is_synchronized() -> Result<()> {
    let gpus = machine(1, GIB);
    let [gpu] = devices();
    let (first, second) = (bytes(4, &gpu)?, bytes(8, &gpu)?);
    gpu.synchronize()?;
    second.sum_all()?;
    elsewhere(&gpu, || drop(first));
    assert_eq!(gpus.take_races(), [""; 0]);
    elsewhere(&gpu, || drop(second));
    assert_race(
        &gpus,
        "a drop may free a buffer of 8 B on GPU 0 before another stream's read",
    );
    Ok(())
}

/// Frees a buffer of the first GPU, with work still queued on it, on the second one's stream.
fn free_early([first, second]: &[Device; 2]) -> Result<()> {
    let busy = bytes(4, first)?;
    bytes(4, second)?;
    drop(busy);
    Ok(())
}

#[test]
fn a_free_on_another_gpus_stream_races_once_the_memory_is_taken() -> Result<()> {
    let gpus = machine(2, GIB);
    let both = devices();
    let [first, second] = &both;
    let freed = "on GPU 0 was freed on a stream of GPU 1, and may be";

    free_early(&both)?;
    bytes(4, first)?;
    first.synchronize()?;
    second.synchronize()?;
    assert_eq!(gpus.take_races(), [""; 0], "the same stream may take it");

    free_early(&both)?;
    elsewhere(first, || bytes(4, first).map(drop))?;
    assert_race(&gpus, &format!("{freed} allocated again"));

    free_early(&both)?;
    second.synchronize()?;
    assert_race(&gpus, &format!("{freed} given back"));

    let (attribute, mut all) = (
        sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
        u64::MAX,
    );
    // SAFETY: GPU 0 exists, and the attribute is a `u64`.
    unsafe {
        let pool = result::device::get_default_mem_pool(0).unwrap();
        result::mem_pool::set_attribute(pool, attribute, (&raw mut all).cast()).unwrap();
    }
    free_early(&both)?;
    second.synchronize()?;
    assert_eq!(gpus.take_races(), [""; 0], "a pool that keeps its memory");
    Ok(())
}

#[test]
fn the_legacy_stream_takes_turns_with_the_stream_of_every_thread() -> Result<()> {
    let gpus = machine(1, GIB);
    let [gpu] = devices();
    let own = gpu.as_cuda_device()?.cuda_stream();
    let [first, second] = [(); 2].map(|()| elsewhere(&gpu, || bytes(4, &gpu).unwrap()));
    own.join(&own.context().default_stream()).unwrap();
    drop((first, second));
    assert_eq!(gpus.take_races(), [""; 0]);
    drop(elsewhere(&gpu, || bytes(4, &gpu))?);
    assert_race(&gpus, "a drop may free");
    Ok(())
}

#[test]
fn pinned_memory_must_be_left_alone_until_its_upload_has_finished() {
    let gpus = machine(1, GIB);
    let [gpu] = devices();
    let stream = gpu.as_cuda_device().unwrap().cuda_stream();
    // SAFETY: each byte is written before it is read.
    let mut pinned = unsafe { stream.context().alloc_pinned::<u8>(4) }.unwrap();
    let mut upload = |byte| {
        let host = pinned.as_mut_slice().unwrap();
        host.fill(byte);
        stream.clone_htod(&*host).unwrap();
    };
    upload(1);
    stream.synchronize().unwrap();
    upload(2);
    assert_eq!((gpus.take_races().len(), gpus.report().pinned()), (0, 4));
    upload(3);
    assert_race(&gpus, "pinned memory");
}
