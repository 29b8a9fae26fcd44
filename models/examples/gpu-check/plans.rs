//! The rows that compare values with the CPU's, and memory with the plan.

use anyhow::{Context, Result, anyhow};
use candle_core::{DType, Device, Tensor};
use shardable::{Loader, Place, Plan};
use shardable_models::generation::LanguageModel;
use shardable_models::llama::Llama;

use crate::driver::Gpu;
use crate::subject::{Subject, logits};

/// Room for what no plan counts: rounded allocations, and the workspaces of candle's quantized kernels.
const SLACK: u64 = 40 << 20;

/// The CPU's logits.
pub struct Expected {
    pub logits: Tensor,
    /// The largest error that passes, relative to their norm.
    pub tolerance: f32,
}

impl Expected {
    fn is_met_by(&self, logits: &Tensor) -> Result<bool> {
        let norm = |tensor: &Tensor| tensor.sqr()?.sum_all()?.sqrt()?.to_scalar::<f32>();
        let error = norm(&(logits - &self.logits)?)? / norm(&self.logits)?;
        println!(
            "  logits differ from the CPU's by {error:.1e}; at most {:.0e} passes",
            self.tolerance
        );
        Ok(error <= self.tolerance)
    }
}

fn mib(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}

/// Prints each GPU's planned and real bytes, and tells whether they agree.
fn memory_agrees(plan: &Plan, held: &[u64], peaks: &[u64]) -> bool {
    let mut agrees = true;
    for (gpu, (&held, &peak)) in held.iter().zip(peaks).enumerate() {
        let Some(planned) = plan.device(Place::Gpu(gpu)) else {
            continue;
        };
        // Offloaded weights take no room until they are used.
        let resident = planned.weights;
        agrees &=
            held.abs_diff(resident) <= resident / 100 + (1 << 20) && peak <= planned.peak + SLACK;
        let (held, resident, peak, planned) =
            (mib(held), mib(resident), mib(peak), mib(planned.peak));
        println!(
            "  GPU {gpu}: holds {held:.1} MiB, planned {resident:.1}; peak {peak:.1} MiB, planned {planned:.1}"
        );
    }
    agrees
}

/// Loads and runs the model under one plan.
pub fn check(
    subject: &Subject,
    loader: &Loader,
    expected: &Expected,
    gpus: &[Gpu],
) -> Result<bool> {
    let before = gpus.iter().map(Gpu::start).collect::<Result<Vec<_>>>()?;
    let since_start = |read: fn(&Gpu) -> Result<u64>| -> Result<Vec<u64>> {
        gpus.iter()
            .zip(&before)
            .map(|(gpu, before)| Ok(read(gpu)?.saturating_sub(*before)))
            .collect()
    };
    let model = subject.load(loader)?;
    let held = since_start(Gpu::used)?;
    let values = expected.is_met_by(&logits(&model)?)?;
    Ok(memory_agrees(model.plan(), &held, &since_start(Gpu::peak)?) && values)
}

/// The same in bf16, which the loader must refuse if a GPU lacks it.
pub fn check_bf16(subject: &Subject, dense: &Expected, gpus: &[Gpu]) -> Result<bool> {
    let loader = subject.loader.clone().dtype(DType::BF16);
    if gpus.iter().all(|gpu| gpu.has_bf16) {
        let expected = Expected {
            logits: dense.logits.clone(),
            tolerance: 0.1,
        };
        return check(subject, &loader, &expected, gpus);
    }
    let refusal = subject
        .load(&loader)
        .err()
        .context("a GPU lacks bf16, and the load was not refused")?;
    println!("  refused: {refusal}");
    Ok(refusal
        .downcast_ref()
        .is_some_and(shardable::Error::lacks_bf16))
}

/// A thread that has used no GPU drops a cache. Its memory must come back, and the model must still run.
pub fn check_drop(subject: &Subject, gpus: &[Gpu]) -> Result<bool> {
    let (model, ids) = (
        subject.load(&subject.loader)?,
        Tensor::new(&[[1u32, 2]], &Device::Cpu)?,
    );
    let used = || gpus.iter().map(Gpu::used).sum::<Result<u64>>();
    logits(&model)?;
    let before = used()?;
    let (_, cache) = model.prefill(&ids, None)?;
    std::thread::spawn(|| drop(cache))
        .join()
        .map_err(|_| anyhow!("the drop panicked"))?;
    let lost = used()?.saturating_sub(before);
    println!("  {lost} bytes were not freed");
    logits(&model).map(|_| lost == 0)
}

/// A run on a GPU that has only just enough free memory for the loader to accept the plan.
pub fn check_filled(subject: &Subject, expected: &Expected, gpus: &[Gpu]) -> Result<bool> {
    /// The driver hands out memory in pieces of this size.
    const PIECE: u64 = 2 << 20;
    let loader = subject.resident();
    let plan = || loader.plan(|vb| Llama::new(&subject.config, vb));
    let peak = plan()?
        .device(Place::Gpu(0))
        .context("the plan leaves GPU 0 empty")?
        .peak;
    for room in (peak..gpus[0].free()?).step_by(PIECE as usize) {
        if let Ok(_ballast) = gpus[0].fill_but(room)
            && plan().is_ok()
        {
            println!("  GPU 0 has {:.1} MiB free", mib(gpus[0].free()?));
            return check(subject, &loader, expected, gpus);
        }
    }
    Err(anyhow!(
        "GPU 0 has no room to spare, so it cannot be filled further"
    ))
}

/// Two threads call one model, which is on all GPUs, a few times each.
pub fn check_threads(subject: &Subject, expected: &Expected) -> Result<bool> {
    let model = subject.load(&subject.loader)?;
    let calls = || (0..3).map(|_| logits(&model)).collect::<Result<Vec<_>>>();
    let threads = std::thread::scope(|scope| {
        [scope.spawn(calls), scope.spawn(calls)].map(|thread| thread.join())
    });
    let mut all_agree = true;
    for thread in threads {
        for logits in thread.map_err(|_| anyhow!("a thread panicked"))?? {
            all_agree &= expected.is_met_by(&logits)?;
        }
    }
    Ok(all_agree)
}
