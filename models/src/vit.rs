//! The vision transformer layer that VideoMAE and DPT share.

use candle_core::{Module, Result, Tensor};
use candle_nn::{Activation, VarBuilder};
use serde::Deserialize;
use shardable::Shardable;
use shardable::nn::{Linear, linear, linear_b};

use crate::config::{number, require_multiple, require_positive, yes};
use crate::layers::{LayerNorm, attend, merge_heads, split_heads};

/// The settings that both models' `config.json` have.
#[derive(Debug, Clone, Deserialize)]
pub(crate) struct Config {
    pub(crate) hidden_size: usize,
    pub(crate) num_hidden_layers: usize,
    num_attention_heads: usize,
    intermediate_size: usize,
    pub(crate) image_size: usize,
    pub(crate) patch_size: usize,
    #[serde(default = "number::<3>")]
    pub(crate) num_channels: usize,
    #[serde(default)]
    pub(crate) hidden_act: Activation,
    layer_norm_eps: Option<f64>,
    #[serde(default = "yes")]
    qkv_bias: bool,
}

impl Config {
    pub(crate) fn validate(&self) -> Result<()> {
        require_multiple(
            ("hidden_size", self.hidden_size),
            ("num_attention_heads", self.num_attention_heads),
        )?;
        require_multiple(
            ("image_size", self.image_size),
            ("patch_size", self.patch_size),
        )?;
        require_positive(&[
            ("num_hidden_layers", self.num_hidden_layers),
            ("intermediate_size", self.intermediate_size),
            ("num_channels", self.num_channels),
        ])
    }

    pub(crate) fn norm(&self, vb: VarBuilder) -> Result<LayerNorm> {
        LayerNorm::new(self.hidden_size, self.layer_norm_eps.unwrap_or(1e-12), vb)
    }

    pub(crate) fn layers(&self, vb: VarBuilder) -> Result<Vec<VitLayer>> {
        (0..self.num_hidden_layers)
            .map(|i| VitLayer::new(self, vb.pp(i)))
            .collect()
    }
}

#[derive(Debug, Shardable)]
#[shard(attention, no_split)]
struct Attention {
    query: Linear,
    key: Linear,
    value: Linear,
    /// VideoMAE stores the biases of the query and the value apart from their weights.
    biases: Option<(Tensor, Tensor)>,
    output: Linear,
    heads: usize,
}

impl Attention {
    fn new(config: &Config, vb: VarBuilder) -> Result<Self> {
        let (width, inner) = (config.hidden_size, vb.pp("attention"));
        let apart = inner.contains_tensor("q_bias");
        let bias = config.qkv_bias && !apart;
        Ok(Self {
            query: linear_b(width, width, bias, inner.pp("query"))?,
            key: linear_b(
                width,
                width,
                inner.contains_tensor("key.bias"),
                inner.pp("key"),
            )?,
            value: linear_b(width, width, bias, inner.pp("value"))?,
            biases: if apart {
                Some((inner.get(width, "q_bias")?, inner.get(width, "v_bias")?))
            } else {
                None
            },
            output: linear(width, width, vb.pp("output.dense"))?,
            heads: config.num_attention_heads,
        })
    }

    fn forward(&self, xs: &Tensor) -> Result<Tensor> {
        let (mut q, mut v) = (self.query.forward(xs)?, self.value.forward(xs)?);
        if let Some((q_bias, v_bias)) = &self.biases {
            (q, v) = (q.broadcast_add(q_bias)?, v.broadcast_add(v_bias)?);
        }
        let q = split_heads(&q, self.heads)?;
        let k = split_heads(&self.key.forward(xs)?, self.heads)?;
        let v = split_heads(&v, self.heads)?;
        let scale = (q.dim(3)? as f64).powf(-0.5);
        self.output
            .forward(&merge_heads(&attend(&q, &k, &v, scale, None)?)?)
    }
}

#[derive(Debug, Shardable)]
#[shard(residual)]
pub(crate) struct VitLayer {
    layernorm_before: LayerNorm,
    attention: Attention,
    layernorm_after: LayerNorm,
    intermediate: Linear,
    output: Linear,
    activation: Activation,
}

impl VitLayer {
    fn new(config: &Config, vb: VarBuilder) -> Result<Self> {
        let (width, inner) = (config.hidden_size, config.intermediate_size);
        Ok(Self {
            layernorm_before: config.norm(vb.pp("layernorm_before"))?,
            attention: Attention::new(config, vb.pp("attention"))?,
            layernorm_after: config.norm(vb.pp("layernorm_after"))?,
            intermediate: linear(width, inner, vb.pp("intermediate.dense"))?,
            output: linear(inner, width, vb.pp("output.dense"))?,
            activation: config.hidden_act,
        })
    }
}

impl Module for VitLayer {
    fn forward(&self, xs: &Tensor) -> Result<Tensor> {
        let xs = (xs
            + self
                .attention
                .forward(&self.layernorm_before.forward(xs)?)?)?;
        let inner = self
            .intermediate
            .forward(&self.layernorm_after.forward(&xs)?)?;
        xs + self.output.forward(&self.activation.forward(&inner)?)?
    }
}
