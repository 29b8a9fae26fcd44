//! Saves a whole checkpoint, with its adapters merged in.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use candle_core::{DType, Device, Tensor};
use shardable_checkpoint::{is_fp8, write_atomic};

use super::changes::Changes;
use super::file::{self, Item};
use super::{Origin, adapted_layer};
use crate::Loaded;
use crate::error::{Error, Result};
use crate::nn::{Blocks, Options, Packed};
use crate::weights::ADAPTER_MATRICES;

const WEIGHTS: &str = "model.safetensors";
const GPTQ_TENSORS: [&str; 4] = ["qweight", "qzeros", "scales", "g_idx"];

fn under(layer: &str, tensor: &str) -> String {
    if layer.is_empty() {
        tensor.into()
    } else {
        format!("{layer}.{tensor}")
    }
}

fn files_in(folder: &Path) -> impl Iterator<Item = (String, PathBuf)> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| {
        (
            entry.file_name().to_string_lossy().into_owned(),
            entry.path(),
        )
    })
}

impl<M> Loaded<M> {
    /// Saves a checkpoint that needs no other, under any plan: the weights that the model now holds, with any adapters
    /// merged in, and the base's config and tokenizer.
    ///
    /// The host holds one weight at a time. Merging expands a GPTQ checkpoint to the model's type.
    pub fn save(&self, folder: impl AsRef<Path>) -> Result<()> {
        let (
            folder,
            Origin {
                source, lora, read, ..
            },
        ) = (folder.as_ref(), &self.origin);
        self.spare_base(&folder.join(WEIGHTS))?;
        let base = (source.base.checkpoint.files().first())
            .and_then(|file| std::path::absolute(file).ok());
        let base = base.as_deref().and_then(Path::parent);
        if let Some((_, other)) =
            files_in(folder).find(|(name, _)| name.contains(".safetensors") && name != WEIGHTS)
        {
            let other = other.display();
            return Err(Error::refused(format!(
                "{other} would be read with the new weights; save in another folder"
            )));
        }
        // The new file would win over a base in another format.
        if folder
            .canonicalize()
            .is_ok_and(|folder| base.and_then(|base| base.canonicalize().ok()) == Some(folder))
        {
            return Err(Error::refused_file(
                folder,
                "it holds the base checkpoint; save in another folder",
            ));
        }
        let changes = self.changes()?;
        let mut items = self.items(&changes)?;
        let changed: Vec<String> = items.keys().cloned().collect();
        for (name, entry) in source.base.checkpoint.tensors() {
            // An unread copy of a tied matrix is left out. Once the other copy has been trained, it would be taken for
            // a head of its own.
            let mut is_stale = false;
            if entry.shape.len() == 2 && !read.contains(name) {
                for other in &changed {
                    is_stale = is_stale || source.base.are_equal(name, other)?;
                }
            }
            if !is_stale && !items.contains_key(name) {
                items.insert(name.into(), Item::stored(&source.base, name)?);
            }
        }
        let mut config = source.base.checkpoint.config().cloned();
        let is_expanded = match lora {
            Some(lora) => self.merge(&mut items, &changes, lora.scale())?,
            None => false,
        };
        if let Some(config) = config
            .as_mut()
            .and_then(|config| config.as_object_mut())
            .filter(|_| is_expanded)
        {
            config.remove("quantization_config");
        }

        let is_companion = |(name, _): &(String, PathBuf)| {
            let is_replaced =
                name == "config.json" || (is_expanded && name == "quantize_config.json");
            [".json", ".txt", ".model", ".jinja"]
                .iter()
                .any(|end| name.ends_with(end))
                && !(is_replaced || name.contains(".index.") || name.starts_with("adapter_"))
        };
        file::write(&folder.join(WEIGHTS), items)?;
        for (name, path) in base.into_iter().flat_map(files_in).filter(is_companion) {
            let contents = fs::read(&path).map_err(|error| Error::refused_file(&path, error))?;
            write_atomic(&folder.join(name), contents)?;
        }
        if let Some(config) = config {
            write_atomic(&folder.join("config.json"), format!("{config:#}\n"))?;
        }
        Ok(())
    }

    /// Puts the sum of each adapted weight and its adapter in the place of both, and tells whether that expanded GPTQ.
    fn merge<'a>(
        &'a self,
        items: &mut BTreeMap<String, Item<'a>>,
        changes: &'a Changes<'a>,
        scale: f64,
    ) -> Result<bool> {
        let source = &self.origin.source;
        let checkpoint = &source.weights.checkpoint;
        if checkpoint.tensors().any(|(_, entry)| is_fp8(entry.dtype)) {
            return Err(Error::refused(
                "adapters cannot be merged into FP8 weights: use `save_adapters`",
            ));
        }
        let value = move |name: &str| match changes.weights.get(name) {
            Some(weight) => weight.values()?.to_dtype(DType::F32),
            None => source.weights.read(name, DType::F32, &Device::Cpu),
        };

        // Each layer to be rewritten, and whether it has an adapter. A config cannot say that only some are packed.
        let packed = items.keys().filter_map(|name| name.strip_suffix("qweight"));
        let mut layers: BTreeMap<String, bool> = packed
            .map(|it| (it.trim_end_matches('.').into(), false))
            .collect();
        let is_expanded = !layers.is_empty();
        layers.extend(
            items
                .keys()
                .filter_map(|name| Some((adapted_layer(name)?.into(), true))),
        );
        for (layer, is_adapted) in layers {
            let (name, [down, up]) = (
                under(&layer, "weight"),
                ADAPTER_MATRICES.map(|it| under(&layer, it)),
            );
            let dims = |name: &str| {
                (changes.weights.get(name))
                    .map(|it| &it.shape[..])
                    .or(checkpoint.get(name).map(|it| &it.shape[..]))
            };
            let shape = match (
                dims(&name),
                dims(&under(&layer, "qweight")),
                dims(&under(&layer, "g_idx")),
            ) {
                (Some(&[rows, columns]), ..) | (_, Some(&[_, rows]), Some(&[columns])) => {
                    [rows, columns]
                }
                (_, Some(&[words, rows]), _) => [rows, words * 8],
                _ => {
                    return Err(Error::refused(format!(
                        "`{name}` is not a matrix, so nothing can be merged into it"
                    )));
                }
            };
            let is_packed = !items.contains_key(&name);
            for tensor in GPTQ_TENSORS
                .iter()
                .filter(|_| is_packed)
                .chain(&ADAPTER_MATRICES)
            {
                items.remove(&under(&layer, tensor));
            }
            let key = name.clone();
            let merged = move || -> candle_core::Result<Tensor> {
                let blocks = is_packed
                    .then(|| Blocks::find(source, &Options::default(), &name, shape[0], shape[1]));
                let weight = match blocks.transpose()?.flatten() {
                    Some(blocks) => {
                        Packed::read(blocks, DType::F32, &Device::Cpu, None, 0)?.dequantize()?
                    }
                    None => value(&name)?,
                };
                match is_adapted {
                    true => weight + (value(&up)? * scale)?.matmul(&value(&down)?)?,
                    false => Ok(weight),
                }
            };
            items.insert(key, Item::made(&shape, source.dtype, merged));
        }
        Ok(is_expanded)
    }
}
