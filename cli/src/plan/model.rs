//! Reads the model to be planned: a checkpoint's headers, or the description that a loader wrote.

use std::path::Path;

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use shardable_checkpoint::{Checkpoint, Dtype, Entry, read_text};
use shardable_planner::{Description, PlanError, TensorKind, TensorSpec};

/// The type that floating-point weights are converted to as they load.
#[derive(Clone, Copy, clap::ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LoadType {
    #[value(alias = "float16")]
    F16,
    #[value(alias = "bfloat16")]
    Bf16,
    #[value(alias = "float32")]
    F32,
    #[value(alias = "float64")]
    F64,
}

impl LoadType {
    fn bytes(self) -> usize {
        match self {
            Self::F16 | Self::Bf16 => 2,
            Self::F32 => 4,
            Self::F64 => 8,
        }
    }
}

/// Reads a text file with one of the planner's parsers, naming the file in any error.
pub fn read<T>(path: &Path, parse: impl Fn(&str) -> Result<T, PlanError>) -> Result<T> {
    parse(&read_text(path)?).with_context(|| path.display().to_string())
}

pub fn describe(path: &Path, dtype: Option<LoadType>) -> Result<Description> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let of_checkpoint = path.is_dir() || name.contains(".index.") || name == "config.json";
    if name.ends_with(".json") && !of_checkpoint {
        if dtype.is_some() {
            bail!(
                "a description already has its sizes; set the dtype on the Loader that writes it"
            );
        }
        return read(path, Description::from_json);
    }
    let checkpoint = Checkpoint::open(path)?;
    if checkpoint.tensors().len() == 0 {
        bail!("{}: the checkpoint holds no tensors", path.display());
    }
    let spec = |(name, entry): (&str, &Entry)| {
        TensorSpec::new(
            name,
            loaded_bytes(entry, dtype),
            &entry.shape,
            TensorKind::Weight,
        )
    };
    let tensors = checkpoint.tensors().map(spec).collect();
    let description = Description::from_checkpoint(tensors, checkpoint.config().cloned());
    Ok(match dtype {
        Some(dtype) => description.with_element_bytes(dtype.bytes()),
        None => description,
    })
}

/// Integers, which is how quantized weights are packed, keep their size.
fn loaded_bytes(entry: &Entry, dtype: Option<LoadType>) -> u64 {
    use Dtype::{BF16, F8_E4M3, F8_E5M2, F16, F32, F64};
    match (dtype, entry.dtype) {
        (Some(dtype), F8_E4M3 | F8_E5M2 | F16 | BF16 | F32 | F64) => {
            let elements = entry.bytes() / (entry.dtype.bitsize() as u64 / 8);
            elements.saturating_mul(dtype.bytes() as u64)
        }
        _ => entry.bytes(),
    }
}
