//! Reads the models to be planned: a checkpoint's headers, here or on the Hub, or a description.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use shardable_checkpoint::hub::{self, Id, Settings};
use shardable_checkpoint::{Checkpoint, Contents, read_text};
use shardable_planner::{Description, Engine, Gguf, PlanError};

use super::sizes::{self, Loading};

/// Reads a text file with one of the planner's parsers, naming the file in any error.
pub fn read<T>(path: &Path, parse: impl Fn(&str) -> Result<T, PlanError>) -> Result<T> {
    parse(&read_text(path)?).with_context(|| path.display().to_string())
}

/// The models that the user named.
pub struct Models<'a> {
    pub names: &'a [PathBuf],
    /// Where their paths start from.
    pub folder: &'a Path,
    pub loading: Loading,
    /// Whether to look for a projector beside a model for llama.cpp.
    pub finds_projector: bool,
}

impl Models<'_> {
    /// `fresh` stands for a description file.
    pub fn describe(
        &self,
        fresh: Option<&Description>,
        remarks: &mut Vec<String>,
    ) -> Result<Description> {
        let is_for_llama_cpp = self.loading.engine == Some(Engine::LlamaCpp);
        let finds_projector = is_for_llama_cpp && self.finds_projector && self.names.len() == 1;
        let (mut all, mut projectors) = (Vec::new(), Vec::new());
        let mut metadata = None;
        for model in self.names {
            let path = self.folder.join(model);
            if let Some(fresh) = fresh.filter(|_| is_description(&path)) {
                all.push((name_of(model), fresh.clone()));
                continue;
            }
            let (contents, on_hub) = match Id::unless_local(model, self.folder) {
                Some(id) => on_hub(id, remarks).with_context(|| {
                    format!(
                        "{}: no such file or folder, so it was taken for a Hub id",
                        path.display()
                    )
                })?,
                None if is_description(&path) => {
                    if self.loading.dtype.is_some() {
                        bail!(
                            "a description already has its sizes; set the dtype where it is written"
                        );
                    }
                    all.push((name_of(model), read(&path, Description::from_json)?));
                    continue;
                }
                None => (Contents::open(&path)?, None),
            };
            let checkpoints = match contents {
                Contents::Single(checkpoint) => vec![(name_of(model), *checkpoint)],
                Contents::Pipeline(checkpoints) => checkpoints,
            };
            for (name, checkpoint) in checkpoints {
                if is_for_llama_cpp && checkpoint.is_projector() {
                    projectors.push(checkpoint);
                    continue;
                }
                if finds_projector {
                    let found = match &on_hub {
                        Some(model) => model.projectors(&checkpoint),
                        None => checkpoint.projectors(),
                    };
                    projectors = found
                        .context("a projector cannot be read; --no-projector leaves it out")?;
                }
                metadata = gguf(&checkpoint).filter(|_| is_for_llama_cpp);
                all.push((name, self.of_checkpoint(&checkpoint, remarks)?));
            }
        }
        let description = match all.len() {
            0 if projectors.is_empty() => bail!("no `model` is given"),
            0 => bail!("this file is a projector; give the language model's file too"),
            1 => all.remove(0).1,
            _ => return Ok(Description::together(all)?),
        };
        Ok(match metadata {
            Some(file) => description.with_gguf(self.with_projector(file, &projectors, remarks)),
            None => description,
        })
    }

    /// Adds the largest of the projectors, so that any of them fits.
    fn with_projector(
        &self,
        file: Gguf,
        projectors: &[Checkpoint],
        remarks: &mut Vec<String>,
    ) -> Gguf {
        let bytes =
            |file: &&Checkpoint| file.tensors().map(|(_, entry)| entry.bytes()).sum::<u64>();
        let Some((projector, metadata)) = projectors
            .iter()
            .max_by_key(bytes)
            .and_then(|it| Some((it, gguf(it)?)))
        else {
            return file;
        };
        remarks.push(format!(
            "the plan keeps room for {}, which llama.cpp takes with --mmproj{}",
            projector.files()[0].display(),
            match self.names.len() {
                1 =>
                    "; name another projector after the model, or leave it out with --no-projector",
                _ => "",
            }
        ));
        let tensors = projector
            .tensors()
            .map(|(name, entry)| (name.to_owned(), entry.bytes()));
        file.with_projector(metadata, tensors.collect())
    }

    fn of_checkpoint(
        &self,
        checkpoint: &Checkpoint,
        remarks: &mut Vec<String>,
    ) -> Result<Description> {
        if checkpoint.tensors().len() == 0 {
            bail!(
                "{}: the checkpoint holds no tensors",
                checkpoint.files()[0].display()
            );
        }
        let tensors = sizes::tensors(checkpoint, self.loading, remarks);
        let description = Description::from_checkpoint(tensors, checkpoint.config().cloned());
        if let Some((held, stated)) = description.missing_layers() {
            bail!(
                "{}: it holds {held} of the {stated} layers that config.json states, so it is only part of a model; \
                 put all its shards and their index in one folder, or correct the config",
                checkpoint.files()[0].display()
            );
        }
        Ok(match self.loading.dtype {
            Some(dtype) => description.with_element_bytes(dtype.bytes() as usize),
            None => description,
        })
    }
}

fn gguf(checkpoint: &Checkpoint) -> Option<Gguf> {
    Some(Gguf::new(checkpoint.gguf()?.values.clone()))
}

fn on_hub(id: Id, remarks: &mut Vec<String>) -> Result<(Contents, Option<hub::Model>)> {
    let model = hub::Model::open(id, Settings::from_env()?)?;
    remarks.extend(model.warning());
    Ok((model.contents()?, Some(model)))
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
