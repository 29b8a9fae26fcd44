//! The family's models as llama.cpp stores them: under other names, and with their settings in the file.

use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;

use candle_core::quantized::QTensor;
use candle_core::quantized::gguf_file::Content;
use candle_core::{Error, Result, bail};
use candle_nn::VarBuilder;
use serde_json::{Value, json};
use shardable::gguf::{Gguf, PlacedContent};
use shardable_checkpoint::{Checkpoint, Dtype};

use super::Config;
use super::config::Mixture;

/// What transformers calls each module, and what GGUF does.
const NAMES: [(&str, &str); 18] = [
    ("model.embed_tokens", "token_embd"),
    ("model.norm", "output_norm"),
    ("lm_head", "output"),
    ("model.layers", "blk"),
    ("input_layernorm", "attn_norm"),
    ("post_attention_layernorm", "ffn_norm"),
    ("self_attn.qkv_proj", "attn_qkv"),
    ("self_attn.q_proj", "attn_q"),
    ("self_attn.k_proj", "attn_k"),
    ("self_attn.v_proj", "attn_v"),
    ("self_attn.o_proj", "attn_output"),
    ("self_attn.q_norm", "attn_q_norm"),
    ("self_attn.k_norm", "attn_k_norm"),
    ("mlp.gate_up_proj", "ffn_up"),
    ("mlp.gate_proj", "ffn_gate"),
    ("mlp.up_proj", "ffn_up"),
    ("mlp.down_proj", "ffn_down"),
    // Last, since it begins some of the others.
    ("mlp.gate", "ffn_gate_inp"),
];

/// The modules that hold one projection of all the experts of a layer.
const EXPERTS: [&str; 3] = ["ffn_gate_exps", "ffn_up_exps", "ffn_down_exps"];

const ARCHITECTURES: [&str; 5] = ["llama", "qwen2", "qwen3", "qwen3moe", "phi3"];

/// The tensors that hold settings of the rotary embedding.
const FACTORS: [&str; 3] = ["rope_freqs", "rope_factors_short", "rope_factors_long"];

/// What sets a model in a GGUF file apart.
#[derive(Debug, Clone)]
pub(super) struct Layout {
    /// The rows of the queries and keys are ordered so that neighbouring channels rotate together.
    pub rotates_neighbours: bool,
    /// What each frequency is divided by. It is how llama.cpp stores Llama 3's scaling.
    pub frequency_factors: Option<Vec<f64>>,
}

impl Config {
    /// Reads the settings in a GGUF file of the architecture `llama`, which includes Mistral, `qwen2`, `qwen3`,
    /// `qwen3moe` or `phi3`.
    pub fn from_gguf(path: impl AsRef<Path>) -> Result<Self> {
        let checkpoint = Checkpoint::open(path).map_err(|error| Error::Msg(error.to_string()))?;
        read(&checkpoint).map_err(|error| {
            Error::Msg(format!(
                "cannot use {}: {error}",
                checkpoint.files()[0].display()
            ))
        })
    }

    /// A builder that takes transformers' names, whichever the checkpoint has.
    pub(super) fn with_own_names<'a>(&self, vb: VarBuilder<'a>) -> VarBuilder<'a> {
        if self.gguf.is_none() {
            return vb;
        }
        let is_tied = self.tie_word_embeddings;
        vb.rename_f(move |name| match name {
            "lm_head.weight" if is_tied => "token_embd.weight".into(),
            _ => (NAMES.iter()).fold(name.to_owned(), |name, (theirs, own)| {
                name.replace(theirs, own)
            }),
        })
    }
}

/// Reads the weights of experts, which a `VarBuilder` would expand.
pub(super) struct ExpertFile {
    file: Gguf,
    content: Content,
}

impl ExpertFile {
    /// Nothing if the model has no experts, or is not in a GGUF file.
    pub fn open(config: &Config, vb: &VarBuilder) -> Result<Option<Self>> {
        if config.gguf.is_none() || config.mixture().is_none() {
            return Ok(None);
        }
        let file = Gguf::of(vb)?;
        let content = file.content()?;
        Ok(Some(Self { file, content }))
    }

    /// A layer's gate, up and down projections.
    pub fn read(
        &mut self,
        layer: usize,
        hidden: usize,
        Mixture { experts, inner, .. }: Mixture,
        vb: &VarBuilder,
    ) -> Result<[Arc<QTensor>; 3]> {
        let mut read = |module: &str, shape: [usize; 3]| {
            let name = format!("blk.{layer}.{module}.weight");
            let weight = self
                .content
                .placed_tensor(&mut self.file, &name, vb.device())?;
            if weight.shape().dims() != shape {
                bail!(
                    "`{name}` has the shape {:?}, and the file's settings ask for {shape:?}; convert the model again",
                    weight.shape()
                );
            }
            Ok(Arc::new(weight))
        };
        let [gate, up, down] = EXPERTS;
        Ok([
            read(gate, [experts, inner, hidden])?,
            read(up, [experts, inner, hidden])?,
            read(down, [experts, hidden, inner])?,
        ])
    }
}

fn read(checkpoint: &Checkpoint) -> Result<Config> {
    let (Some(metadata), Some(sizes)) = (checkpoint.gguf(), checkpoint.config()) else {
        bail!("it is not a GGUF file that gives its architecture and sizes, as llama.cpp's do");
    };
    let architecture = sizes["model_type"].as_str().unwrap_or_default();
    if !ARCHITECTURES.contains(&architecture) {
        bail!(
            "its architecture is {architecture:?}; the supported ones are {}",
            ARCHITECTURES.join(", ")
        );
    }
    let setting = |key: &str| {
        let value = metadata.values.get(&format!("{architecture}.{key}"));
        value.cloned().unwrap_or_default()
    };
    let [frequency_factors, short, long] = FACTORS.map(|name| factors(checkpoint, name));
    let (short, long) = (short?, long?);
    let scaling = setting("rope.scaling.type");
    let mut config = sizes.clone();
    config["rms_norm_eps"] = setting("attention.layer_norm_rms_epsilon");
    config["attention_bias"] = checkpoint.get("blk.0.attn_q.bias").is_some().into();
    config["mlp_bias"] = checkpoint.get("blk.0.ffn_up.bias").is_some().into();
    // The file does not say so, and llama.cpp always does it.
    config["norm_topk_prob"] = true.into();
    config["moe_intermediate_size"] = setting("expert_feed_forward_length");
    config["rope_scaling"] = json!({
        "rope_type": match scaling.as_str() {
            _ if long.is_some() => "longrope",
            None | Some("none") => "default",
            Some(other) => other,
        },
        "rope_theta": setting("rope.freq_base"),
        "factor": setting("rope.scaling.factor"),
        "original_max_position_embeddings": setting("rope.scaling.original_context_length"),
        "attention_factor": if long.is_some() { setting("rope.scaling.attn_factor") } else { Value::Null },
        "short_factor": short,
        "long_factor": long,
    });
    let mut config: Config = serde_path_to_error::deserialize(config).map_err(Error::msg)?;
    config.validate()?;
    // Half a channel more keeps the product from rounding down.
    let rotated = setting("rope.dimension_count")
        .as_f64()
        .map(|count| count + 0.5);
    config.partial_rotary_factor = rotated.map(|count| count / config.head_dim() as f64);
    config.gguf = Some(Layout {
        rotates_neighbours: architecture == "llama",
        frequency_factors: frequency_factors?,
    });
    match checkpoint
        .tensors()
        .find(|(name, _)| !is_used(name, &config))
    {
        Some((name, _)) => bail!("it holds `{name}`, which this model has no place for"),
        None => Ok(config),
    }
}

fn is_used(name: &str, config: &Config) -> bool {
    let mut parts = name.rsplit('.');
    match (parts.next(), parts.next().unwrap_or_default()) {
        (Some("weight"), "attn_q_norm" | "attn_k_norm") => config.has_head_norms(),
        (Some("weight"), "ffn_gate" | "ffn_up" | "ffn_down") => config.mixture().is_none(),
        (Some("weight"), module) if module == "ffn_gate_inp" || EXPERTS.contains(&module) => {
            config.mixture().is_some()
        }
        (Some("weight"), module) => {
            FACTORS.contains(&module) || NAMES.iter().any(|(_, own)| *own == module)
        }
        (Some("bias"), "attn_q" | "attn_k" | "attn_v" | "attn_qkv") => config.qkv_bias(),
        (Some("bias"), "attn_output") => config.output_bias(),
        (Some("bias"), "ffn_gate" | "ffn_up" | "ffn_down") => config.mlp_bias,
        _ => false,
    }
}

fn factors(checkpoint: &Checkpoint, module: &str) -> Result<Option<Vec<f64>>> {
    let Some(entry) = checkpoint.get(&format!("{module}.weight")) else {
        return Ok(None);
    };
    if entry.dtype != Dtype::F32 || entry.bytes() > 1 << 16 {
        bail!("`{module}.weight` is not a short list of f32");
    }
    let mut file = std::fs::File::open(&checkpoint.files()[entry.file])?;
    let mut bytes = vec![0; entry.bytes() as usize];
    file.seek(SeekFrom::Start(entry.range.start))?;
    file.read_exact(&mut bytes)?;
    let values = bytes.as_chunks().0.iter();
    Ok(Some(
        values
            .map(|value| f32::from_le_bytes(*value).into())
            .collect(),
    ))
}
