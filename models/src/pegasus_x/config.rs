//! The settings of PegasusX.

use candle_core::{Result, bail};
use candle_nn::Activation;
use serde::Deserialize;

use crate::config::{number, require_multiple, require_positive, yes};

/// The contents of `config.json`.
#[derive(Debug, Clone, Deserialize)]
#[non_exhaustive]
pub struct Config {
    /// The number of tokens.
    pub vocab_size: usize,
    /// The width of the residual stream.
    pub d_model: usize,
    /// The number of encoder layers.
    pub encoder_layers: usize,
    /// The number of decoder layers.
    pub decoder_layers: usize,
    /// The number of tokens in a block of local attention.
    #[serde(default = "number::<512>")]
    pub block_size: usize,
    /// The number of learned tokens that see, and are seen by, every block.
    #[serde(default = "number::<32>")]
    pub num_global_tokens: usize,

    pub(super) encoder_attention_heads: usize,
    pub(super) decoder_attention_heads: usize,
    pub(super) encoder_ffn_dim: usize,
    pub(super) decoder_ffn_dim: usize,
    #[serde(default)]
    pub(super) activation_function: Activation,
    #[serde(default = "yes")]
    pub(super) stagger_local_blocks: bool,
    #[serde(default = "yes")]
    pub(super) scale_embedding: bool,
    #[serde(default = "yes")]
    pub(super) tie_word_embeddings: bool,
    pub(super) decoder_start_token_id: Option<u32>,
}

impl Config {
    pub(super) fn validate(&self) -> Result<()> {
        let width = ("d_model", self.d_model);
        require_multiple(
            width,
            ("encoder_attention_heads", self.encoder_attention_heads),
        )?;
        require_multiple(
            width,
            ("decoder_attention_heads", self.decoder_attention_heads),
        )?;
        if self.d_model < 4 || !self.d_model.is_multiple_of(2) {
            bail!("config.json: `d_model` must be even and at least 4");
        }
        require_positive(&[
            ("vocab_size", self.vocab_size),
            ("encoder_layers", self.encoder_layers),
            ("decoder_layers", self.decoder_layers),
            ("encoder_ffn_dim", self.encoder_ffn_dim),
            ("decoder_ffn_dim", self.decoder_ffn_dim),
            ("block_size", self.block_size),
            ("num_global_tokens", self.num_global_tokens),
        ])
    }
}
