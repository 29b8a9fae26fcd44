//! Checks shardable on real GPUs, with no network and no files: `scripts/build-gpu-check.sh` builds it.
//!
//! It writes a random Llama, runs it under each kind of plan, and compares the logits with the CPU's and
//! the planned memory with the driver's figures. It exits with 0 only if every row passes.

mod driver;

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use candle_core::{DType, Device, Tensor};
use candle_nn::{VarBuilder, VarMap};
use clap::Parser;
use shardable::nn::Int8;
use shardable::{DeviceMap, Loader, MaxMemory, Place, Plan, Workload};
use shardable_models::generation::LanguageModel;
use shardable_models::llama::{Config, Llama};

const LAYERS: usize = 8;
const PROMPT: usize = 32;
const STEPS: usize = 4;
/// Room for what no plan counts: rounded allocations, and the workspaces of candle's quantized kernels.
const SLACK: u64 = 40 << 20;

/// Compares resident, split, offloaded and 8-bit runs on this machine's GPUs with runs on its CPU.
#[derive(Parser)]
struct Arguments {
    /// The width of the model, a multiple of 128
    #[arg(long, default_value_t = 1024)]
    width: usize,
}

struct Case {
    name: &'static str,
    loader: Loader,
    /// The largest error of the logits that passes, relative to their norm.
    tolerance: f32,
    is_8_bit: bool,
}

fn write_model(folder: &Path, width: usize) -> Result<Config> {
    let settings = serde_json::json!({
        "model_type": "llama", "vocab_size": 1024, "hidden_size": width, "intermediate_size": 3 * width,
        "num_hidden_layers": LAYERS, "num_attention_heads": 8, "num_key_value_heads": 4,
    });
    std::fs::write(folder.join("config.json"), settings.to_string())?;
    let (config, weights) = (serde_json::from_value(settings)?, VarMap::new());
    Llama::new(
        &config,
        VarBuilder::from_varmap(&weights, DType::F32, &Device::Cpu),
    )?;
    weights.save(folder.join("model.safetensors"))?;
    Ok(config)
}

fn cases(loader: &Loader, gpus: usize) -> Vec<Case> {
    let case = |name, loader| Case {
        name,
        loader,
        tolerance: 1e-3,
        is_8_bit: false,
    };
    let resident = || DeviceMap::new().pin("", Place::Gpu(0));
    let offloaded = |place| {
        loader
            .clone()
            .device_map(resident().layers(1..=LAYERS - 1, place))
    };
    let mut cases = vec![
        case("resident", loader.clone().device_map(resident())),
        case(
            "split, GPU and CPU",
            offloaded(Place::Cpu).compute_on_cpu(true),
        ),
        case("CPU offload", offloaded(Place::Cpu)),
        case("disk offload", offloaded(Place::Disk)),
        // Both sides round their activations to 8 bits, each in its own way.
        Case {
            tolerance: 0.1,
            is_8_bit: true,
            ..case("8-bit", loader.clone().quantize(Int8::new()))
        },
    ];
    if gpus > 1 {
        cases.push(case("split, all GPUs", loader.clone()));
    }
    cases
}

/// The logits of a prefill and of a few decoded tokens, on the host.
fn logits(model: &Llama) -> Result<Tensor> {
    let ids = |start: usize, end: usize| {
        Tensor::arange(start as u32, end as u32, &Device::Cpu)?.unsqueeze(0)
    };
    let (first, mut cache) = model.prefill(&ids(0, PROMPT)?, None)?;
    let mut rows = vec![first.to_device(&Device::Cpu)?];
    for token in PROMPT..PROMPT + STEPS {
        rows.push(
            model
                .step(&ids(token, token + 1)?, &mut cache)?
                .to_device(&Device::Cpu)?,
        );
    }
    Ok(Tensor::cat(&rows, 0)?)
}

fn relative_error(got: &Tensor, expected: &Tensor) -> Result<f32> {
    let norm = |tensor: &Tensor| tensor.sqr()?.sum_all()?.sqrt()?.to_scalar::<f32>();
    Ok(norm(&(got - expected)?)? / norm(expected)?)
}

/// Prints each GPU's planned and real bytes, and tells whether they agree.
fn memory_agrees(plan: &Plan, held: &[u64], peaks: &[u64]) -> bool {
    let mib = |bytes: u64| bytes as f64 / f64::from(1 << 20);
    let mut agrees = true;
    for (gpu, (&held, &peak)) in held.iter().zip(peaks).enumerate() {
        let Some(planned) = plan.device(Place::Gpu(gpu)) else {
            continue;
        };
        let resident = planned.weights + planned.slots;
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

fn check(case: &Case, config: &Config, expected: &Tensor, gpus: &[driver::Gpu]) -> Result<bool> {
    let before = gpus
        .iter()
        .map(driver::Gpu::start)
        .collect::<Result<Vec<_>>>()?;
    let since_start = |read: fn(&driver::Gpu) -> Result<u64>| -> Result<Vec<u64>> {
        gpus.iter()
            .zip(&before)
            .map(|(gpu, before)| Ok(read(gpu)?.saturating_sub(*before)))
            .collect()
    };
    let model = case.loader.load(|vb| Llama::new(config, vb))?;
    let held = since_start(driver::Gpu::used)?;
    let error = relative_error(&logits(&model)?, expected)?;
    println!(
        "  logits differ from the CPU's by {error:.1e}; at most {:.0e} passes",
        case.tolerance
    );
    let (values, memory) = (
        error <= case.tolerance,
        memory_agrees(model.plan(), &held, &since_start(driver::Gpu::peak)?),
    );
    let verdict = |passed| if passed { "pass" } else { "FAIL" };
    println!("  values: {}, memory: {}", verdict(values), verdict(memory));
    Ok(values && memory)
}

fn run(width: usize) -> Result<bool> {
    ensure!(
        width > 0 && width.is_multiple_of(128),
        "--width must be a multiple of 128"
    );
    let gpus = driver::Gpu::all()?;
    let folder = tempfile::tempdir()?;
    let config = write_model(folder.path(), width)?;
    let loader = Loader::open(folder.path())?.workload(Workload::inference(1, PROMPT + STEPS));
    let on_cpu = |loader: Loader| {
        logits(
            &*loader
                .max_memory(MaxMemory::new())
                .load(|vb| Llama::new(&config, vb))?,
        )
    };
    let (dense, quantized) = (
        on_cpu(loader.clone())?,
        on_cpu(loader.clone().quantize(Int8::new()))?,
    );
    let mut all_pass = true;
    for case in cases(&loader, gpus.len()) {
        println!("{}", case.name);
        all_pass &= check(
            &case,
            &config,
            if case.is_8_bit { &quantized } else { &dense },
            &gpus,
        )
        .unwrap_or_else(|error| {
            println!("  FAIL: {error:#}");
            false
        });
    }
    Ok(all_pass)
}

fn main() -> ExitCode {
    match run(Arguments::parse().width) {
        Ok(all_pass) => ExitCode::from(u8::from(!all_pass)),
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}
