//! The gated MLP, which is also what an expert is.

use candle_core::{D, Module, Result, Tensor};
use candle_nn::{Activation, VarBuilder};
use shardable::Shardable;
use shardable::nn::{Linear, linear_b};

use super::Config;

/// Several projections of one input. Phi-3 stores them as one matrix.
#[derive(Debug, Shardable)]
#[shard(no_split)]
pub(super) enum Projections {
    Separate(Vec<Linear>),
    Fused(Linear, Vec<usize>),
}

impl Projections {
    pub fn new(
        config: &Config,
        parts: &[(&str, usize)],
        fused_name: &str,
        bias: bool,
        vb: &VarBuilder,
    ) -> Result<Self> {
        let project = |name, width| linear_b(config.hidden_size, width, bias, vb.pp(name));
        if config.fused() {
            let widths: Vec<_> = parts.iter().map(|&(_, width)| width).collect();
            Ok(Self::Fused(
                project(fused_name, widths.iter().sum())?,
                widths,
            ))
        } else {
            let parts = parts.iter().map(|&(name, width)| project(name, width));
            parts.collect::<Result<_>>().map(Self::Separate)
        }
    }

    pub fn forward(&self, xs: &Tensor) -> Result<Vec<Tensor>> {
        match self {
            Self::Separate(parts) => parts.iter().map(|part| part.forward(xs)).collect(),
            Self::Fused(linear, widths) => {
                let all = linear.forward(xs)?;
                let start = |part: usize| widths[..part].iter().sum();
                (0..widths.len())
                    .map(|part| all.narrow(D::Minus1, start(part), widths[part]))
                    .collect()
            }
        }
    }
}

#[derive(Debug, Shardable)]
#[shard(no_split)]
pub(super) struct Mlp {
    gate_up: Projections,
    down_proj: Linear,
    activation: Activation,
}

impl Mlp {
    pub fn new(config: &Config, inner: usize, vb: VarBuilder) -> Result<Self> {
        let bias = config.mlp_bias;
        let parts = [("gate_proj", inner), ("up_proj", inner)];
        Ok(Self {
            gate_up: Projections::new(config, &parts, "gate_up_proj", bias, &vb)?,
            down_proj: linear_b(inner, config.hidden_size, bias, vb.pp("down_proj"))?,
            activation: config.activation(),
        })
    }

    pub fn forward(&self, xs: &Tensor) -> Result<Tensor> {
        let gate_up = self.gate_up.forward(xs)?;
        let gated = (self.activation.forward(&gate_up[0])? * &gate_up[1])?;
        self.down_proj.forward(&gated)
    }
}
