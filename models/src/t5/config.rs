//! The settings of T5.

use candle_core::{Result, bail};
use candle_nn::Activation;
use serde::Deserialize;

use crate::config::{number, require_positive, yes};

/// The contents of `config.json`.
#[derive(Debug, Clone, Deserialize)]
#[non_exhaustive]
pub struct Config {
    /// The number of tokens.
    pub vocab_size: usize,
    /// The width of the residual stream.
    pub d_model: usize,
    /// The size of a head.
    pub d_kv: usize,
    /// The width of the feed-forward layers.
    pub d_ff: usize,
    /// The number of encoder blocks.
    pub num_layers: usize,
    /// The number of decoder blocks, where it differs.
    pub num_decoder_layers: Option<usize>,
    /// The number of heads.
    pub num_heads: usize,

    #[serde(default = "number::<32>")]
    pub(super) relative_attention_num_buckets: usize,
    #[serde(default = "number::<128>")]
    pub(super) relative_attention_max_distance: usize,
    layer_norm_epsilon: Option<f64>,
    feed_forward_proj: Option<String>,
    #[serde(default = "yes")]
    pub(super) tie_word_embeddings: bool,
    scale_decoder_outputs: Option<bool>,
    pub(super) decoder_start_token_id: Option<u32>,
}

impl Config {
    pub(super) fn validate(&self) -> Result<()> {
        require_positive(&[
            ("vocab_size", self.vocab_size),
            ("d_model", self.d_model),
            ("d_kv", self.d_kv),
            ("d_ff", self.d_ff),
            ("num_layers", self.num_layers),
            ("num_decoder_layers", self.decoder_layers()),
            ("num_heads", self.num_heads),
        ])?;
        let buckets = self.relative_attention_num_buckets;
        if buckets < 4 || self.relative_attention_max_distance <= buckets / 2 {
            bail!(
                "config.json: `relative_attention_num_buckets` must be at least 4, \
                 and less than twice `relative_attention_max_distance`"
            );
        }
        Ok(())
    }

    pub(super) fn decoder_layers(&self) -> usize {
        self.num_decoder_layers.unwrap_or(self.num_layers)
    }

    pub(super) fn eps(&self) -> f64 {
        self.layer_norm_epsilon.unwrap_or(1e-6)
    }

    /// Whether the decoder's output is scaled down before the head, as in the first T5.
    pub(super) fn scales_output(&self) -> bool {
        self.scale_decoder_outputs
            .unwrap_or(self.tie_word_embeddings)
    }

    /// The activation, and whether it gates a second projection.
    pub(super) fn feed_forward(&self) -> Result<(Activation, bool)> {
        Ok(match self.feed_forward_proj.as_deref().unwrap_or("relu") {
            "relu" => (Activation::Relu, false),
            "gelu" => (Activation::Gelu, false),
            "gated-relu" => (Activation::Relu, true),
            "gated-gelu" | "gated-gelu_new" => (Activation::NewGelu, true),
            "gated-silu" => (Activation::Silu, true),
            other => bail!(
                "config.json: `feed_forward_proj` {other:?} is not supported; \
                 the supported ones are relu, gelu, gated-relu, gated-gelu and gated-silu"
            ),
        })
    }
}
