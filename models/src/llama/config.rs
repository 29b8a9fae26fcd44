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
    /// Llama with a norm on each head of the queries and keys, and optionally a window in the upper layers.
    Qwen3,
    /// Qwen3 with a mixture of experts in place of the MLP.
    #[serde(rename = "qwen3_moe", alias = "qwen3moe")]
    Qwen3Moe,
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

    num_experts: Option<usize>,
    /// What transformers 5 calls the setting above.
    num_local_experts: Option<usize>,
    num_experts_per_tok: Option<usize>,
    moe_intermediate_size: Option<usize>,
    norm_topk_prob: Option<bool>,
    decoder_sparse_step: Option<usize>,
    mlp_only_layers: Option<Vec<usize>>,
    output_router_logits: Option<bool>,

    #[serde(skip)]
    pub(super) gguf: Option<super::gguf::Layout>,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum LayerType {
    FullAttention,
    SlidingAttention,
}

/// The settings of a mixture of experts.
#[derive(Debug, Clone, Copy)]
pub(super) struct Mixture {
    pub experts: usize,
    /// How many of them each token goes to.
    pub top: usize,
    /// The width of each.
    pub inner: usize,
    /// Whether the shares of a token's experts add up to 1.
    pub normalizes: bool,
}

/// What transformers gives Mistral and Qwen.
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
        self.validate_mixture()?;
        match &self.layer_types {
            Some(types) if types.len() != self.num_hidden_layers => bail!(
                "config.json: `layer_types` has {} entries for {} layers",
                types.len(),
                self.num_hidden_layers
            ),
            _ => Ok(()),
        }
    }

    fn validate_mixture(&self) -> Result<()> {
        let Some(Mixture {
            experts,
            top,
            inner,
            ..
        }) = self.mixture()
        else {
            return Ok(());
        };
        require_positive(&[
            ("num_experts_per_tok", top),
            ("moe_intermediate_size", inner),
            ("decoder_sparse_step", self.sparse_step()),
        ])?;
        if let Some(other) = self.num_local_experts.filter(|count| *count != experts) {
            bail!(
                "config.json: `num_experts` is {experts} and `num_local_experts` is {other}; keep only one of them"
            );
        }
        if top > experts {
            bail!(
                "config.json: `num_experts_per_tok` ({top}) must be at most `num_experts` ({experts})"
            );
        }
        Ok(())
    }

    /// The defaults are those of transformers.
    pub(super) fn mixture(&self) -> Option<Mixture> {
        let experts = self.num_experts.or(self.num_local_experts).unwrap_or(128);
        (self.model_type == Family::Qwen3Moe && experts > 0).then_some(Mixture {
            experts,
            top: self.num_experts_per_tok.unwrap_or(8),
            inner: self.moe_intermediate_size.unwrap_or(768),
            normalizes: self.norm_topk_prob == Some(true),
        })
    }

    /// Nothing if the layer has a plain MLP.
    pub(super) fn mixture_of(&self, layer: usize) -> Option<Mixture> {
        let is_plain = self.mlp_only_layers.iter().flatten().any(|it| *it == layer);
        (self.mixture()).filter(|_| !is_plain && (layer + 1).is_multiple_of(self.sparse_step()))
    }

    fn sparse_step(&self) -> usize {
        self.decoder_sparse_step.unwrap_or(1)
    }

    /// Whether transformers would add a term to the loss that spreads the tokens over the experts.
    pub(super) fn balances_experts(&self) -> bool {
        self.mixture().is_some() && self.output_router_logits == Some(true)
    }

    pub(super) fn has_head_norms(&self) -> bool {
        matches!(self.model_type, Family::Qwen3 | Family::Qwen3Moe)
    }

    pub(super) fn kv_heads(&self) -> usize {
        self.num_key_value_heads.unwrap_or(self.num_attention_heads)
    }

    pub(super) fn head_dim(&self) -> usize {
        match self.model_type {
            Family::Qwen3 => self.head_dim.unwrap_or(128),
            _ => self
                .head_dim
                .unwrap_or(self.hidden_size / self.num_attention_heads),
        }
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
        matches!(
            self.model_type,
            Family::Llama | Family::Qwen3 | Family::Qwen3Moe
        ) && self.attention_bias
    }

    /// The window of the layers that slide.
    pub(super) fn window(&self) -> Option<usize> {
        match self.model_type {
            Family::Llama => None,
            Family::Mistral => self.sliding_window.unwrap_or(Some(DEFAULT_WINDOW)),
            Family::Phi3 => self.sliding_window.flatten(),
            Family::Qwen2 | Family::Qwen3 | Family::Qwen3Moe => {
                let window = self.sliding_window.unwrap_or(Some(DEFAULT_WINDOW));
                window.filter(|_| self.use_sliding_window)
            }
        }
    }

    pub(super) fn window_of(&self, layer: usize) -> Option<usize> {
        self.window().filter(|_| match &self.layer_types {
            Some(types) => types[layer] == LayerType::SlidingAttention,
            None => {
                !matches!(self.model_type, Family::Qwen2 | Family::Qwen3)
                    || layer >= self.max_window_layers
            }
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
