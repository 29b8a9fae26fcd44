//! What the examples share: their placement flags, downloads and tokenizers.

#![allow(dead_code, reason = "each example uses a part")]

pub mod source;
pub mod text;
mod vocabulary;

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use candle_core::{DType, Device};
use clap::{Args, ValueEnum};
use shardable::nn::Int8;
use shardable::{DeviceMap, Loader, MaxMemory, Strategy};

use self::source::Source;

#[derive(Args)]
#[command(next_help_heading = "Placement")]
pub struct PlacementArgs {
    /// Budgets such as 0=24GiB,1=16GB,cpu=64GiB,disk=1TB [default: what is free]
    #[arg(long, value_name = "BUDGETS")]
    max_memory: Option<MaxMemory>,
    /// auto, balanced, balanced_low_0, sequential or fastest
    #[arg(long, default_value = "auto")]
    strategy: Strategy,
    /// A JSON file that pins units to devices, or layers for each device, as in 0=0-15,1=16-31
    #[arg(long, value_name = "MAP", value_parser = device_map)]
    device_map: Option<DeviceMap>,
    /// Compute what is offloaded on the CPU, instead of sending its weights to a GPU
    #[arg(long)]
    compute_on_cpu: bool,
    /// The type to compute in [default: f32 on the CPU, the checkpoint's own on GPUs]
    #[arg(long)]
    dtype: Option<Precision>,
    /// Quantize the linear layers, except the head, to 8 bits as they are loaded
    #[arg(long)]
    int8: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Precision {
    F32,
    Bf16,
    F16,
}

fn device_map(text: &str) -> Result<DeviceMap> {
    if !Path::new(text).exists() && text.contains(['=', '{']) {
        return Ok(text.parse()?);
    }
    Ok(shardable_checkpoint::read_text(text.as_ref())?.parse()?)
}

impl PlacementArgs {
    /// Downloads the weights if need be, and opens them.
    pub fn loader(&self, source: &Source) -> Result<Loader> {
        let mut loader = Loader::open(source.weights()?)?
            .strategy(self.strategy)
            .device_map(self.device_map.clone().unwrap_or_default())
            .compute_on_cpu(self.compute_on_cpu)
            .progress(shardable::progress_bar());
        if let Some(budgets) = &self.max_memory {
            loader = loader.max_memory(budgets.clone());
        }
        if self.int8 {
            loader = loader.quantize(Int8::new());
        }
        Ok(match self.dtype {
            None if self.uses_gpus() => loader,
            None | Some(Precision::F32) => loader.dtype(DType::F32),
            Some(Precision::Bf16) => loader.dtype(DType::BF16),
            Some(Precision::F16) => loader.dtype(DType::F16),
        })
    }

    fn uses_gpus(&self) -> bool {
        match &self.max_memory {
            Some(budgets) => budgets.gpus().any(|(_, bytes)| bytes > 0),
            None => Device::new_cuda(0).is_ok(),
        }
    }
}

/// Prints an error with its causes, and gives the exit status.
pub fn report(result: Result<()>) -> ExitCode {
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
