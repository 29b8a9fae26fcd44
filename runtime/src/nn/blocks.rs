//! Decides which weights are packed, and reads those from the checkpoint.

use std::sync::Arc;

use candle_core::quantized::GgmlDType;
use candle_core::{DType, Error, Result, bail};
use serde_json::Value;

use super::Options;
use super::gptq::{self, PER_WORD};
use super::int8;
use super::packed::Format;
use crate::weights::{Elements, Source, Values, Weights, ggml_dtype, is_fp8};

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
    /// That of the `QTensor`.
    pub(super) shape: Vec<usize>,
    /// One weight alone, or GPTQ's `qweight`, `qzeros`, `scales` and perhaps `g_idx`.
    pub tensors: Vec<Stored>,
    origin: Origin,
}

#[derive(Clone, Copy)]
enum Origin {
    /// They are quantized as they are read.
    Int8,
    Gptq(gptq::Config),
    /// They are stored as they are used.
    Gguf,
}

impl Blocks {
    fn new(weights: &Arc<Weights>, format: Format, tensors: Vec<Stored>, origin: Origin) -> Self {
        Self {
            weights: weights.clone(),
            shape: vec![format.rows, format.padded_columns],
            format,
            tensors,
            origin,
        }
    }

    /// A quantized tensor of a GGUF file, of any rank.
    pub fn of_gguf(weights: &Arc<Weights>, name: &str, dtype: GgmlDType) -> Result<Self> {
        let shape = weights.entry(name)?.shape.clone();
        let (&columns, rows) = shape.split_last().unwrap_or((&1, &[]));
        let format = Format {
            dtype,
            rows: rows.iter().product(),
            columns,
            padded_columns: columns,
        };
        let stored = Stored {
            name: name.into(),
            shape: shape.clone(),
            bytes: format.planned_bytes(),
        };
        Ok(Self {
            shape,
            ..Self::new(weights, format, vec![stored], Origin::Gguf)
        })
    }

    /// The source of the weight `name`, unless this load leaves it dense.
    pub fn find(
        source: &Source,
        options: &Options,
        name: &str,
        rows: usize,
        columns: usize,
    ) -> Result<Option<Self>> {
        let weights = &source.weights;
        if source.is_fresh(name) || rows == 0 || columns == 0 {
            return Ok(None);
        }
        if let Some(entry) = (weights.checkpoint.get(name)).filter(|entry| entry.is_in_blocks()) {
            // What candle has no product for is expanded, as is a weight that is trained.
            let is_usable = |dtype: &GgmlDType| {
                !matches!(dtype, GgmlDType::Q8_1 | GgmlDType::Q8K)
                    && Format::padded(*dtype, rows, columns).padded_columns == columns
                    && entry.shape == [rows, columns]
                    && !source.is_trainable(name)
            };
            let dtype = ggml_dtype(entry).filter(is_usable);
            return dtype
                .map(|dtype| Self::of_gguf(weights, name, dtype))
                .transpose();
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

        // Unknown methods are refused even for a layer that looks dense: its scales may be stored apart.
        let config = gptq_config(weights, has("qweight"))?;
        if let Some(config) =
            config.filter(|_| has("qweight") || weights.checkpoint.get(name).is_none())
        {
            if source.is_trainable(name) {
                bail!(
                    "`{name}` is stored in 4 bits and cannot be trained: \
                     leave it out of `trainable`, and use `Loader::lora`"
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
            return Ok(Some(Self::new(
                weights,
                format,
                tensors,
                Origin::Gptq(config),
            )));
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
            Self::new(weights, format, vec![weight], Origin::Int8)
        }))
    }

    pub fn order(&self) -> Result<Option<Vec<u32>>> {
        match self.origin {
            Origin::Gptq(config) if config.is_act_order => self.layer(config)?.order().map(Some),
            _ => Ok(None),
        }
    }

    /// Calls `read` with the blocks, which for a GGUF file are not copied.
    pub fn with_bytes<T>(&self, read: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
        let name = &self.tensors[0].name;
        let result = match self.origin {
            Origin::Gguf => read(self.weights.bytes(name)?),
            Origin::Gptq(config) => self
                .layer(config)?
                .blocks()
                .and_then(|blocks| read(&blocks)),
            Origin::Int8 => match self.weights.values(name)? {
                Values::Plain(elements) => int8::pack(name, elements, self.format),
                other => int8::pack(
                    name,
                    Elements::floats(&other.converted(DType::F32)?),
                    self.format,
                ),
            }
            .and_then(|blocks| read(&blocks)),
        };
        for Stored { name, .. } in &self.tensors {
            self.weights.release(name);
            self.weights.verify(name)?;
        }
        result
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
                .values(&self.tensors[2].name)?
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
                    "the checkpoint has `qweight` tensors, but no config.json with a \
                     `quantization_config` to explain them"
                );
            };
            gptq::Config::parse(&shardable_checkpoint::read_json(&file).map_err(Error::wrap)?)
                .map(Some)
        }
        Value::Null => Ok(None),
        config if !is_needed && stores_plain_matrices(weights, config) => Ok(None),
        config => gptq::Config::parse(config).map(Some),
    }
}

/// Whether a checkpoint's method keeps each weight as a matrix of its own shape: GGUF's does, and those for 8-bit
/// floats.
fn stores_plain_matrices(weights: &Weights, config: &Value) -> bool {
    let checkpoint = &weights.checkpoint;
    // These rotate a layer's input, or store its weight sparsely.
    let is_set = |key: &&str| config[key].as_object().is_some_and(|map| !map.is_empty());
    let is_fp8_method = matches!(
        config["quant_method"].as_str(),
        Some("fp8" | "fbgemm_fp8" | "compressed-tensors" | "modelopt")
    );
    checkpoint.gguf().is_some()
        || is_fp8_method
            && !["transform_config", "sparsity_config"].iter().any(is_set)
            && (checkpoint.tensors())
                .any(|(name, entry)| name.ends_with("weight") && is_fp8(entry.dtype))
}
