//! Checks shardable on real GPUs, with no network and no files: `scripts/build-gpu-check.sh` builds it.
//!
//! It writes a random Llama, runs it under each kind of plan, and compares the logits with the CPU's and
//! the planned memory with the driver's figures. It exits with 0 only if every row passes.

mod costs;
mod driver;
mod plans;
mod predictions;
mod speed;
mod subject;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Parser;
use shardable::nn::Int8;
use shardable::{Loader, Place};

use plans::Expected;
use subject::{Subject, logits};

/// Compares resident, split, offloaded, bf16 and quantized runs on this machine's GPUs with runs on its CPU.
#[derive(Parser)]
struct Arguments {
    /// The width of the model, a multiple of 128
    #[arg(long, default_value_t = 1024)]
    width: usize,
}

fn run(width: usize) -> Result<bool> {
    ensure!(
        width > 0 && width.is_multiple_of(128),
        "--width must be a multiple of 128"
    );
    let (gpus, subject) = (&driver::Gpu::all()?, &Subject::write(width)?);
    if shardable_simulator::is_virtual() {
        println!("These GPUs are virtual. No time below is that of a real one.");
    }
    let on_cpu = |loader: Loader, tolerance| -> Result<Expected> {
        let logits = logits(&*subject.load(&loader)?)?;
        Ok(Expected { logits, tolerance })
    };
    let dense = &on_cpu(subject.on_cpu(), 1e-3)?;
    // Both sides round their activations to 8 bits, each in its own way.
    let quantized = &on_cpu(subject.on_cpu().quantize(Int8::new()), 0.1)?;

    let mut all_pass = true;
    let mut row = |name: &str, check: &dyn Fn() -> Result<bool>| {
        println!("{name}");
        let passes = check()
            .inspect_err(|error| println!("  {error:#}"))
            .unwrap_or(false);
        println!("  {}", if passes { "pass" } else { "FAIL" });
        all_pass &= passes;
    };
    let plan = |loader: Loader, expected| move || plans::check(subject, &loader, expected, gpus);
    // This is first, since a kernel takes memory when it first runs.
    row("a GPU filled to its plan", &|| {
        plans::check_filled(subject, dense, gpus)
    });
    row("resident", &plan(subject.resident(), dense));
    row(
        "split, GPU and CPU",
        &plan(subject.offloaded(Place::Cpu).compute_on_cpu(true), dense),
    );
    row("CPU offload", &plan(subject.offloaded(Place::Cpu), dense));
    row("disk offload", &plan(subject.offloaded(Place::Disk), dense));
    row(
        "8-bit",
        &plan(subject.loader.clone().quantize(Int8::new()), quantized),
    );
    row("bf16", &|| plans::check_bf16(subject, dense, gpus));
    row("GGUF", &|| {
        let subject = &Subject::write_gguf(width)?;
        let logits = logits(&*subject.load(&subject.on_cpu())?)?;
        plans::check(
            subject,
            &subject.loader,
            &Expected {
                logits,
                ..*quantized
            },
            gpus,
        )
    });
    if gpus.len() > 1 {
        row("split, all GPUs", &plan(subject.loader.clone(), dense));
    }
    row("two threads", &|| plans::check_threads(subject, dense));
    row("a cache dropped on a new thread", &|| {
        plans::check_drop(subject, gpus)
    });
    row("speed of loading", &|| speed::load(subject));
    row("speed of a token", &|| speed::decode(subject, gpus.len()));
    row("speed of a token under CPU offload", &|| {
        speed::offload(subject)
    });
    row("times beside predictions", &|| {
        predictions::compare(width, gpus)
    });
    row("cost of a launch", &|| costs::launch(subject));
    row("depth of a stream's queue", &|| {
        costs::queue(subject, width)
    });
    row("speed of each link", &|| costs::links(subject, width, gpus));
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
