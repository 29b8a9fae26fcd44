//! The rows that measure the machine itself: a launch, a stream's queue, and each link. Each passes if it ran.

use std::time::{Duration, Instant};

use anyhow::Result;
use candle_core::{DType, Device, Tensor};
use shardable_simulator::{LAUNCH_NANOSECONDS, QUEUE_DEPTH};

use crate::driver::Gpu;
use crate::subject::Subject;

const LAUNCHES: u32 = 200;
/// The most launches that are queued in search of the queue's end.
const DEEPEST: usize = 8192;

fn time<T>(work: impl FnOnce() -> candle_core::Result<T>) -> Result<Duration> {
    let start = Instant::now();
    work()?;
    Ok(start.elapsed())
}

/// What it costs the thread to queue one small operation, with its allocation and its release.
pub fn launch(subject: &Subject) -> Result<bool> {
    let model = subject.load(&subject.resident())?;
    let gpu = model.input_device();
    let one = Tensor::ones(1, DType::F32, gpu)?.neg()?;
    gpu.synchronize()?;
    let all = time(|| (0..LAUNCHES).try_for_each(|_| one.neg().map(drop)))?;
    let (each, predicted) = (
        1e6 * (all / LAUNCHES).as_secs_f64(),
        LAUNCH_NANOSECONDS / 1000,
    );
    println!("  {each:.1} µs, predicted {predicted} µs");
    Ok(true)
}

/// How many launches a stream takes behind slow products, before one has to wait for a product to end.
pub fn queue(subject: &Subject, width: usize) -> Result<bool> {
    let model = subject.load(&subject.resident())?;
    let gpu = model.input_device();
    let (square, one) = (
        Tensor::ones((4 * width, 4 * width), DType::F32, gpu)?,
        Tensor::ones(1, DType::F32, gpu)?,
    );
    let product = || time(|| square.matmul(&square).and_then(|_| gpu.synchronize()));
    let product = product().and_then(|_| product())?;
    let products = ((0.2 / product.as_secs_f64()) as usize).clamp(1, 100);
    (0..products).try_for_each(|_| square.matmul(&square).map(drop))?;
    for queued in products..DEEPEST {
        if time(|| one.one_set())? > product / 2 {
            println!("  the thread waited after {queued} launches, predicted {QUEUE_DEPTH}");
            return Ok(true);
        }
    }
    println!("  the thread did not wait in {DEEPEST} launches, predicted {QUEUE_DEPTH}");
    Ok(true)
}

/// The speed of `transfer` in each direction, between the host and each GPU and between each two GPUs.
pub fn links(subject: &Subject, width: usize, gpus: &[Gpu]) -> Result<bool> {
    // A load tests the links, and turns peer access on.
    let _model = subject.load(&subject.loader)?;
    let mut ends = vec![("the host".to_owned(), Device::Cpu, Some(f64::INFINITY))];
    for (ordinal, gpu) in gpus.iter().enumerate() {
        let link = gpu.card.as_ref().map(|card| card.link());
        ends.push((format!("GPU {ordinal}"), Device::new_cuda(ordinal)?, link));
    }
    let bytes = width << 16;
    for (from, source, out) in &ends {
        let sent = Tensor::ones(bytes, DType::U8, source)?;
        for (to, target, into) in ends.iter().filter(|(to, ..)| to != from) {
            let send = || {
                time(|| shardable::transfer(&sent, target).and_then(|_copy| target.synchronize()))
            };
            let seconds = send().and_then(|_| send())?.as_secs_f64();
            let predicted = out.zip(*into).map(|(out, into)| out.min(into) / 1e9);
            let predicted =
                predicted.map_or(String::new(), |it| format!(", predicted {it:.1} GB/s"));
            println!(
                "  {from} to {to}: {:.1} GB/s{predicted}",
                bytes as f64 / seconds / 1e9
            );
        }
    }
    Ok(true)
}
