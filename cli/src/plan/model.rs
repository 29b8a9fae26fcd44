//! Reads the models to be planned: a checkpoint's headers, here or on the Hub, or the description that a loader wrote.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use shardable_checkpoint::hub::{self, Id, Settings};
use shardable_checkpoint::{Checkpoint, Contents, Dtype, Entry, read_text};
use shardable_planner::{Bytes, Description, PlanError, TensorKind, TensorSpec};

/// The type that floating-point weights are converted to as they load.
#[derive(Clone, Copy, clap::ValueEnum)]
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

/// What is to be planned.
pub struct Models {
    pub description: Description,
    pub remarks: Vec<String>,
    /// Remarks that hold only if candle runs the model.
    pub of_candle: Vec<String>,
}

/// `folder` is where paths start from, and `fresh` stands for a description file.
pub fn describe(
    models: &[PathBuf],
    folder: &Path,
    dtype: Option<LoadType>,
    fresh: Option<&Description>,
) -> Result<Models> {
    let (mut all, mut remarks, mut of_candle) = (Vec::new(), Vec::new(), Vec::new());
    for model in models {
        let path = folder.join(model);
        if let Some(fresh) = fresh.filter(|_| is_description(&path)) {
            all.push((name_of(model), fresh.clone()));
            continue;
        }
        let contents = match Id::unless_local(model, folder) {
            Some(id) => on_hub(id, &mut remarks).with_context(|| {
                format!(
                    "{}: no such file or folder, so it was taken for a Hub id",
                    path.display()
                )
            })?,
            None if is_description(&path) => {
                if dtype.is_some() {
                    bail!(
                        "a description already has its sizes; set the dtype on the Loader that writes it"
                    );
                }
                all.push((name_of(model), read(&path, Description::from_json)?));
                continue;
            }
            None => Contents::open(&path)?,
        };
        let checkpoints = match contents {
            Contents::Single(checkpoint) => vec![(name_of(model), *checkpoint)],
            Contents::Pipeline(checkpoints) => checkpoints,
        };
        for (name, checkpoint) in checkpoints {
            of_candle.extend(expanded_embedding(&checkpoint));
            all.push((name, of_checkpoint(&checkpoint, dtype)?));
        }
    }
    Ok(Models {
        of_candle,
        description: match all.len() {
            0 => bail!("no `model` is given"),
            1 => all.remove(0).1,
            _ => Description::together(all)?,
        },
        remarks,
    })
}

fn on_hub(id: Id, remarks: &mut Vec<String>) -> Result<Contents> {
    let model = hub::Model::open(id, Settings::from_env()?)?;
    remarks.extend(model.warning());
    Ok(model.contents()?)
}

pub fn is_description(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let of_checkpoint =
        name.contains(".index.") || ["config.json", "model_index.json"].contains(&&*name);
    name.ends_with(".json") && !of_checkpoint && !path.is_dir()
}

/// What one of several models is called in the plan: the last part of its path, as a name with no dot.
fn name_of(model: &Path) -> String {
    let name = model
        .file_name()
        .unwrap_or("model".as_ref())
        .to_string_lossy();
    let mut stems = [".json", ".gguf", ".safetensors"]
        .iter()
        .filter_map(|end| name.strip_suffix(end));
    stems.next().unwrap_or(&name).replace('.', "_")
}

/// A remark that a quantized GGUF embedding takes more memory than its size in the file, once a model expands it to
/// f32.
fn expanded_embedding(checkpoint: &Checkpoint) -> Option<String> {
    let name = "token_embd.weight";
    let entry = checkpoint.get(name).filter(|entry| entry.is_in_blocks())?;
    let expanded = (entry.shape.iter()).fold(4u64, |bytes, dim| bytes.saturating_mul(*dim as u64));
    Some(format!(
        "sizes are those in the file; a model that expands `{name}` to f32, as most of candle's do, needs {} for it \
         and not {}, and its Loader counts that",
        Bytes(expanded),
        Bytes(entry.bytes())
    ))
}

fn of_checkpoint(checkpoint: &Checkpoint, dtype: Option<LoadType>) -> Result<Description> {
    if checkpoint.tensors().len() == 0 {
        bail!(
            "{}: the checkpoint holds no tensors",
            checkpoint.files()[0].display()
        );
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
