//! The settings of the Llama family.

use candle_core::{Result, bail};
use candle_nn::Activation;
use serde::Deserialize;

use super::rotary::RopeSettings;
use crate::config::{number, present, require_multiple, require_positive};

/// The `model_type` of a checkpoint.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Family {
    /// Llama 1 to 3, SmolLM and their kin.
    #[default]
    Llama,
    /// Llama with a sliding window.
    Mistral,
    /// Llama with biases on the query, key and value, and optionally a window in the upper layers.
    Qwen2,
    /// Mistral with fused projections.
    Phi3,
}

/// The contents of `config.json`.
#[derive(Debug, Clone, Deserialize)]
#[non_exhaustive]
pub struct Config {
    /// Which member of the family this is.
    #[serde(default)]
    pub model_type: Family,
    /// The number of tokens.
    pub vocab_size: usize,
    /// The width of the residual stream.
    pub hidden_size: usize,
    /// The width of the MLP.
    pub intermediate_size: usize,
    /// The number of layers.
    pub num_hidden_layers: usize,
    /// The number of query heads.
    pub num_attention_heads: usize,
    /// Whether the head shares the embedding's weight.
    #[serde(default)]
    pub tie_word_embeddings: bool,

    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    hidden_act: Option<Activation>,
    rms_norm_eps: Option<f64>,
    #[serde(default)]
    attention_bias: bool,
    #[serde(default)]
    pub(super) mlp_bias: bool,

    /// `Some(None)` is a window that is switched off, and `None` one that is left to its default.
    #[serde(default, deserialize_with = "present")]
    sliding_window: Option<Option<usize>>,
    #[serde(default)]
    use_sliding_window: bool,
    #[serde(default = "number::<28>")]
    max_window_layers: usize,
    layer_types: Option<Vec<LayerType>>,

    #[serde(default = "number::<2048>")]
    pub(super) max_position_embeddings: usize,
    pub(super) original_max_position_embeddings: Option<usize>,
    pub(super) partial_rotary_factor: Option<f64>,
    pub(super) rope_theta: Option<f64>,
    pub(super) rope_scaling: Option<RopeSettings>,
    /// Where transformers 5 writes the four settings above.
    pub(super) rope_parameters: Option<RopeSettings>,

    #[serde(skip)]
    pub(super) gguf: Option<super::gguf::Layout>,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum LayerType {
    FullAttention,
    SlidingAttention,
}

/// What transformers gives Mistral and Qwen2.
const DEFAULT_WINDOW: usize = 4096;

impl Config {
    pub(super) fn validate(&self) -> Result<()> {
        require_multiple(
            ("num_attention_heads", self.num_attention_heads),
            ("num_key_value_heads", self.kv_heads()),
        )?;
        require_positive(&[
            ("vocab_size", self.vocab_size),
            ("hidden_size", self.hidden_size),
            ("intermediate_size", self.intermediate_size),
            ("num_hidden_layers", self.num_hidden_layers),
            ("head_dim", self.head_dim()),
            ("sliding_window", self.window().unwrap_or(1)),
        ])?;
        match &self.layer_types {
            Some(types) if types.len() != self.num_hidden_layers => bail!(
                "config.json: `layer_types` has {} entries for {} layers",
                types.len(),
                self.num_hidden_layers
            ),
            _ => Ok(()),
        }
    }

    pub(super) fn kv_heads(&self) -> usize {
        self.num_key_value_heads.unwrap_or(self.num_attention_heads)
    }

    pub(super) fn head_dim(&self) -> usize {
        self.head_dim
            .unwrap_or(self.hidden_size / self.num_attention_heads)
    }

    pub(super) fn activation(&self) -> Activation {
        self.hidden_act.unwrap_or(Activation::Silu)
    }

    pub(super) fn eps(&self) -> f64 {
        self.rms_norm_eps
            .unwrap_or(if self.fused() { 1e-5 } else { 1e-6 })
    }

    pub(super) fn fused(&self) -> bool {
        self.model_type == Family::Phi3
    }

    pub(super) fn qkv_bias(&self) -> bool {
        self.model_type == Family::Qwen2 || self.output_bias()
    }

    pub(super) fn output_bias(&self) -> bool {
        self.model_type == Family::Llama && self.attention_bias
    }

    /// The window of the layers that slide.
    pub(super) fn window(&self) -> Option<usize> {
        match self.model_type {
            Family::Llama => None,
            Family::Mistral => self.sliding_window.unwrap_or(Some(DEFAULT_WINDOW)),
            Family::Phi3 => self.sliding_window.flatten(),
            Family::Qwen2 if self.use_sliding_window => {
                self.sliding_window.unwrap_or(Some(DEFAULT_WINDOW))
            }
            Family::Qwen2 => None,
        }
    }

    pub(super) fn window_of(&self, layer: usize) -> Option<usize> {
        self.window().filter(|_| match &self.layer_types {
            Some(types) => types[layer] == LayerType::SlidingAttention,
            None => self.model_type != Family::Qwen2 || layer >= self.max_window_layers,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_window_that_is_left_out_is_not_one_that_is_null() {
        let mut config = json!({
            "model_type": "mistral", "vocab_size": 1, "hidden_size": 1, "intermediate_size": 1,
            "num_hidden_layers": 1, "num_attention_heads": 1,
        });
        assert_eq!(
            Config::deserialize(&config).unwrap().window_of(0),
            Some(4096)
        );
        config["sliding_window"] = json!(null);
        assert_eq!(Config::deserialize(&config).unwrap().window_of(0), None);
    }
}
