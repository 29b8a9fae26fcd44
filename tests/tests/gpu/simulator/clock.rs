//! The virtual clock, on a card with round figures.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, mpsc};

use candle_core::{DType, Device, Result, Tensor};
use shardable::Card;
use shardable_tests::gpus::{GIB, Setup, VirtualGpus, devices, take};
use shardable_tests::speed::seconds;

use super::bytes;

/// What its kernels reach in a second, and its link.
const BYTES: f64 = 1e12;
const OPERATIONS: f64 = 1e14;
const LINK: f64 = 1e10;

fn timed(count: usize, computes: bool) -> VirtualGpus {
    let peaks = (
        BYTES / Card::BANDWIDTH_SHARE,
        OPERATIONS / Card::ARITHMETIC_SHARE,
    );
    let card = Card::new("Round", GIB, peaks.0, peaks.1, LINK).unwrap();
    take(
        Setup::new(&vec![64 * GIB; count])
            .compute(computes)
            .cards(&[card]),
    )
}

#[track_caller]
fn assert_near(seconds: f64, expected: f64) {
    assert!(
        (seconds / expected - 1.).abs() < 0.02,
        "{seconds} s, and not {expected} s"
    );
}

fn matrix(rows: usize, columns: usize, device: &Device) -> Result<Tensor> {
    Tensor::zeros((rows, columns), DType::F16, device)
}

/// Queues a product of 20 ms.
fn slow(square: &Tensor) -> Result<Tensor> {
    square.matmul(square)
}

fn squares<const N: usize>() -> [Tensor; N] {
    devices().map(|gpu| matrix(10_000, 10_000, &gpu).unwrap())
}

#[test]
fn a_kernel_takes_the_longer_of_its_traffic_and_its_arithmetic() -> Result<()> {
    let (gpus, [square]) = (timed(1, false), squares());
    assert_near(seconds(&gpus, || slow(&square)), 2e12 / OPERATIONS);
    let row = matrix(1, 10_000, square.device())?;
    let products = || (0..10).try_for_each(|_| row.matmul(&square).map(drop));
    assert_near(seconds(&gpus, products), 10. * 2e8 / BYTES);
    assert_near(seconds(&gpus, || &square + &square), 6e8 / BYTES);
    assert!(gpus.report().busy_share(0) > 0.98);
    Ok(())
}

#[test]
fn a_kernel_is_charged_only_for_its_part_of_a_buffer() -> Result<()> {
    let (gpus, [table]) = (timed(1, false), squares());
    let (ids, row) = (
        Tensor::new(&[1u32], table.device())?,
        matrix(1, 10_000, table.device())?,
    );
    for part in [
        seconds(&gpus, || table.index_select(&ids, 0)),
        seconds(&gpus, || table.slice_set(&row, 0, 0)),
        seconds(&gpus, || table.narrow(0, 0, 1)? + &row),
    ] {
        assert!(part < 0.1 * 2e8 / BYTES, "{part} s");
    }
    Ok(())
}

#[test]
fn a_copy_takes_its_link_and_without_peer_access_both_links() -> Result<()> {
    let (gpus, [first, second]) = (timed(2, false), devices());
    let (on_host, on_gpu) = (bytes(50_000_000, &Device::Cpu)?, bytes(50_000_000, &first)?);
    assert_near(seconds(&gpus, || on_host.to_device(&first)), 5e7 / LINK);
    assert_near(
        seconds(&gpus, || on_gpu.to_device(&Device::Cpu)),
        5e7 / LINK,
    );
    assert_near(
        seconds(&gpus, || shardable::transfer(&on_gpu, &second)),
        1e8 / LINK,
    );
    Ok(())
}

#[test]
fn a_launch_costs_its_thread_five_microseconds_whether_or_not_it_computes() -> Result<()> {
    let time = |computes| {
        let (gpus, [gpu]) = (timed(1, computes), devices());
        let one = Tensor::ones(1, DType::F32, &gpu)?;
        Result::Ok(seconds(&gpus, || {
            (0..500).try_for_each(|_| one.neg().map(drop))
        }))
    };
    assert_near(time(false)?, 500. * 5e-6);
    assert_eq!(time(false)?, time(true)?);
    Ok(())
}

#[test]
fn gpus_work_at_once_unless_the_thread_is_blocked() -> Result<()> {
    let (gpus, [first, second]) = (timed(2, false), squares());
    let gpu = first.device();
    let one = Tensor::ones(1, DType::F32, gpu)?;
    let launches = |count| (0..count).try_for_each(|_| one.neg().map(drop));
    let upload = |size| bytes(size, &Device::Cpu)?.to_device(gpu).map(drop);
    let cases: [(&dyn Fn() -> Result<()>, bool); 7] = [
        (&|| Ok(()), false),
        (&|| gpu.synchronize(), true),
        (&|| one.to_vec1::<f32>().map(drop), true),
        (&|| launches(1000), false),
        (&|| launches(1100), true),
        (&|| upload(64 << 10), false),
        (&|| upload(65 << 10), true),
    ];
    for (case, (between, blocks)) in cases.into_iter().enumerate() {
        let time = seconds(&gpus, || slow(&first).and(between()).and(slow(&second)));
        assert_eq!(time > 0.039, blocks, "case {case} took {time} s");
    }
    Ok(())
}

#[test]
fn the_streams_of_one_gpu_share_its_cores() {
    let gpus = timed(1, false);
    let [one, other] = [(); 2]
        .map(|()| matrix(10_000, 10_000, &Device::new_cuda_with_stream(0).unwrap()).unwrap());
    assert_near(seconds(&gpus, || slow(&one).and(slow(&other))), 0.04);
}

/// Three products, each of which is waited for.
fn job(square: &Tensor) {
    for _ in 0..3 {
        slow(square)
            .and_then(|_| square.device().synchronize())
            .unwrap();
    }
}

fn both(one: impl FnOnce() + Send, other: impl FnOnce() + Send) -> Result<()> {
    std::thread::scope(|scope| drop((scope.spawn(one), scope.spawn(other))));
    Ok(())
}

#[test]
fn threads_overlap_unless_the_program_makes_them_wait() -> Result<()> {
    let (gpus, [first, second]) = (timed(2, false), squares());
    first
        .device()
        .synchronize()
        .and(second.device().synchronize())?;
    assert_near(
        seconds(&gpus, || both(|| job(&first), || job(&second))),
        0.06,
    );

    let lock = Mutex::new(());
    let locked = |square| drop(lock.lock().map(|_turn| job(square)));
    assert_near(
        seconds(&gpus, || both(|| locked(&first), || locked(&second))),
        0.12,
    );

    let ((done, wait), second) = (mpsc::channel(), &second);
    let sender = || {
        job(&first);
        done.send(()).unwrap();
    };
    let receiver = move || wait.recv().map(|()| job(second)).unwrap();
    assert_near(seconds(&gpus, || both(sender, receiver)), 0.12);

    let joined = || both(|| job(&first), || ()).and(both(|| job(second), || ()));
    assert_near(seconds(&gpus, joined), 0.12);
    Ok(())
}

#[test]
fn what_the_host_computes_takes_no_virtual_time() -> Result<()> {
    let (gpus, [first, second]) = (timed(2, false), squares());
    first
        .device()
        .synchronize()
        .and(second.device().synchronize())?;
    let time = |delay: u64| {
        let late = || {
            (0..delay).for_each(|count| _ = std::hint::black_box(count));
            job(&second);
        };
        seconds(&gpus, || both(|| job(&first), late))
    };
    assert_eq!(time(0), time(5_000_000));
    Ok(())
}

#[test]
fn a_thread_that_spins_does_not_stop_the_others() -> Result<()> {
    let (gpus, [square]) = (timed(1, false), squares());
    square.device().synchronize()?;
    let is_done = AtomicBool::new(false);
    let spin = || {
        while !is_done.load(Ordering::Relaxed) {
            std::hint::spin_loop()
        }
    };
    let work = || {
        job(&square);
        is_done.store(true, Ordering::Relaxed);
    };
    assert_near(seconds(&gpus, || both(spin, work)), 0.06);
    Ok(())
}

#[test]
#[should_panic(expected = "name their cards")]
fn gpus_of_no_known_card_tell_no_time() {
    take(Setup::new(&[GIB]).cards(&[])).report().seconds();
}
