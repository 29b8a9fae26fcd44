//! Decides which weights are packed, and reads those from the checkpoint.

use std::sync::Arc;

use candle_core::{DType, Error, Result, bail};
use serde_json::Value;

use super::Context;
use super::gptq::{self, PER_WORD};
use super::int8;
use super::packed::Format;
use crate::weights::Weights;

/// A stored tensor, with the shape that it must have and the bytes that it takes once loaded.
pub(crate) struct Stored {
    pub name: String,
    pub shape: Vec<usize>,
    pub bytes: u64,
}

/// Where the blocks of one weight come from.
pub(crate) struct Blocks {
    weights: Arc<Weights>,
    pub(super) format: Format,
    /// A dense weight alone, or GPTQ's `qweight`, `qzeros`, `scales` and perhaps `g_idx`.
    pub tensors: Vec<Stored>,
    gptq: Option<gptq::Config>,
}

impl Blocks {
    /// The source of the weight `name`, unless this load leaves it dense.
    pub fn find(
        context: &Context,
        name: &str,
        rows: usize,
        columns: usize,
    ) -> Result<Option<Self>> {
        let Context {
            source, options, ..
        } = context;
        let weights = &source.weights;
        if source.is_fresh(name) || rows == 0 || columns == 0 {
            return Ok(None);
        }
        let prefix = name.strip_suffix("weight").unwrap_or(name);
        let stored = |suffix: &str, shape: &[usize], bytes| Stored {
            name: format!("{prefix}{suffix}"),
            shape: shape.into(),
            bytes,
        };
        let has = |suffix: &str| {
            weights
                .checkpoint
                .get(&format!("{prefix}{suffix}"))
                .is_some()
        };

        // Other methods are refused even for a layer that looks dense: its scales may be stored apart.
        let config = gptq_config(weights, has("qweight"))?;
        if let Some(config) =
            config.filter(|_| has("qweight") || weights.checkpoint.get(name).is_none())
        {
            if source.is_trainable(name) {
                bail!(
                    "`{name}` is stored in 4 bits and cannot be trained: leave it out of `trainable`, and use `Loader::lora`"
                );
            }
            let (format, groups) = (config.format(rows, columns), config.groups(columns));
            let mut tensors = vec![
                stored(
                    "qweight",
                    &[columns.div_ceil(PER_WORD), rows],
                    format.planned_bytes(),
                ),
                stored("qzeros", &[groups, rows.div_ceil(PER_WORD)], 0),
                stored("scales", &[groups, rows], 0),
            ];
            if config.is_act_order || has("g_idx") {
                let order_bytes = if config.is_act_order {
                    columns * size_of::<u32>()
                } else {
                    0
                };
                tensors.push(stored("g_idx", &[columns], order_bytes as u64));
            }
            return Ok(Some(Self {
                weights: weights.clone(),
                format,
                tensors,
                gptq: Some(config),
            }));
        }

        let names = weights.checkpoint.tensors().map(|(name, _)| name);
        let is_chosen = options
            .int8
            .as_ref()
            .is_some_and(|int8| int8.covers(name, names));
        Ok((is_chosen && !source.is_trainable(name)).then(|| {
            let format = int8::format(rows, columns);
            let weight = Stored {
                name: name.into(),
                shape: vec![rows, columns],
                bytes: format.planned_bytes(),
            };
            Self {
                weights: weights.clone(),
                format,
                tensors: vec![weight],
                gptq: None,
            }
        }))
    }

    pub fn order(&self) -> Result<Option<Vec<u32>>> {
        let config = self.gptq.filter(|config| config.is_act_order);
        config.map(|config| self.layer(config)?.order()).transpose()
    }

    pub fn blocks(&self) -> Result<Vec<u8>> {
        let name = &self.tensors[0].name;
        let blocks = match self.gptq {
            Some(config) => self.layer(config)?.blocks(),
            None => int8::pack(name, self.weights.elements(name)?, self.format),
        };
        for Stored { name, .. } in &self.tensors {
            self.weights.release(name);
            self.weights.verify(name)?;
        }
        blocks
    }

    fn layer(&self, config: gptq::Config) -> Result<gptq::Layer<'_>> {
        let words = |Stored { name, .. }: &Stored| match self.weights.elements(name)? {
            elements if matches!(elements.dtype, DType::I32 | DType::U32) => Ok(elements.bytes),
            elements => bail!(
                "`{name}` is stored as {:?}, but GPTQ packs it in 32-bit integers",
                elements.dtype
            ),
        };
        Ok(gptq::Layer {
            prefix: self.tensors[0].name.trim_end_matches("qweight"),
            config,
            format: self.format,
            qweight: words(&self.tensors[0])?,
            qzeros: words(&self.tensors[1])?,
            scales: self
                .weights
                .elements(&self.tensors[2].name)?
                .converted(DType::F16)?,
            g_idx: self.tensors.get(3).map(words).transpose()?,
        })
    }
}

/// Old checkpoints keep the settings in a file of their own, which is read only if they are needed.
fn gptq_config(weights: &Weights, is_needed: bool) -> Result<Option<gptq::Config>> {
    let checkpoint = &weights.checkpoint;
    match checkpoint
        .config()
        .map_or(&Value::Null, |config| &config["quantization_config"])
    {
        Value::Null if is_needed => {
            let file = checkpoint
                .files()
                .first()
                .map(|file| file.with_file_name("quantize_config.json"));
            let Some(file) = file.filter(|file| file.exists()) else {
                bail!(
                    "the checkpoint has `qweight` tensors, but no config.json with a `quantization_config` to explain them"
                );
            };
            gptq::Config::parse(&shardable_checkpoint::read_json(&file).map_err(Error::wrap)?)
                .map(Some)
        }
        Value::Null => Ok(None),
        config => gptq::Config::parse(config).map(Some),
    }
}
