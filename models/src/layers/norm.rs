//! Norms that are fused for inference and differentiable for training.

use candle_core::{Module, Result, Tensor};
use candle_nn::{Init, VarBuilder, ops};
use shardable::Shardable;

#[derive(Debug, Shardable)]
pub(crate) struct RmsNorm(candle_nn::RmsNorm);

impl RmsNorm {
    pub(crate) fn new(size: usize, eps: f64, vb: VarBuilder) -> Result<Self> {
        candle_nn::rms_norm(size, eps, vb).map(Self)
    }
}

impl Module for RmsNorm {
    fn forward(&self, xs: &Tensor) -> Result<Tensor> {
        if xs.track_op() || self.0.weight().track_op() {
            self.0.forward_diff(xs)
        } else {
            self.0.forward(&xs.contiguous()?)
        }
    }
}

#[derive(Debug, Shardable)]
#[shard(no_split)]
pub(crate) struct LayerNorm {
    weight: Tensor,
    bias: Tensor,
    eps: f32,
}

impl LayerNorm {
    /// What PyTorch uses where a model does not say.
    pub(crate) const DEFAULT_EPS: f64 = 1e-5;

    pub(crate) fn new(size: usize, eps: f64, vb: VarBuilder) -> Result<Self> {
        Ok(Self {
            weight: vb.get_with_hints(size, "weight", Init::Const(1.))?,
            bias: vb.get_with_hints(size, "bias", Init::Const(0.))?,
            eps: eps as f32,
        })
    }
}

impl Module for LayerNorm {
    fn forward(&self, xs: &Tensor) -> Result<Tensor> {
        if xs.track_op() || self.weight.track_op() || self.bias.track_op() {
            ops::layer_norm_slow(xs, &self.weight, &self.bias, self.eps)
        } else {
            ops::layer_norm(&xs.contiguous()?, &self.weight, &self.bias, self.eps)
        }
    }
}
