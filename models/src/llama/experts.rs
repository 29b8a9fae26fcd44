//! A layer's MLP, or the mixture of experts in its place, in each form that checkpoints store one.
//!
//! The experts are declared `apart`, so a plan can take them off the GPU that has their layer's attention.

use std::sync::Arc;

use candle_core::quantized::QTensor;
use candle_core::{DType, Device, Module, Result, Tensor, bail};
use candle_nn::{Activation, VarBuilder};
use shardable::nn::{placed_moe_gemm, placed_moe_gemm_gguf};
use shardable::{Shardable, shardable, transfer};

use super::Config;
use super::config::Mixture;
use super::gguf::ExpertFile;
use super::mlp::Mlp;
use super::router::{Choice, Router};

#[derive(Debug, Shardable)]
#[shard(no_split)]
pub(super) enum FeedForward {
    Plain(Mlp),
    Listed(ListedExperts),
    Fused(FusedExperts),
    Quantized(QuantizedExperts),
}

impl FeedForward {
    pub fn new(
        config: &Config,
        layer: usize,
        file: Option<&mut ExpertFile>,
        vb: VarBuilder,
    ) -> Result<Self> {
        let Some(mixture @ Mixture { experts, inner, .. }) = config.mixture_of(layer) else {
            return Mlp::new(config, config.intermediate_size, vb).map(Self::Plain);
        };
        let (hidden, activation) = (config.hidden_size, config.activation());
        let gate = Router::new(hidden, mixture, vb.pp("gate"))?;
        let vb = vb.pp("experts");
        Ok(if let Some(file) = file {
            let [gate_exps, up_exps, down_exps] = file.read(layer, hidden, mixture, &vb)?;
            Self::Quantized(QuantizedExperts {
                gate,
                gate_exps,
                up_exps,
                down_exps,
                activation,
            })
        } else if vb.contains_tensor("gate_up_proj") {
            Self::Fused(FusedExperts {
                gate,
                gate_up_proj: vb.get((experts, inner.saturating_mul(2), hidden), "gate_up_proj")?,
                down_proj: vb.get((experts, hidden, inner), "down_proj")?,
                activation,
            })
        } else {
            let experts = (0..experts).map(|i| Mlp::new(config, inner, vb.pp(i)));
            Self::Listed(ListedExperts {
                gate,
                experts: experts.collect::<Result<_>>()?,
            })
        })
    }

    pub fn forward(&self, xs: &Tensor) -> Result<Tensor> {
        let rows = match self {
            Self::Plain(mlp) => return mlp.forward(xs),
            Self::Listed(experts) => experts.forward(&xs.flatten_to(1)?),
            Self::Fused(experts) => experts.forward(&xs.flatten_to(1)?),
            Self::Quantized(experts) => experts.forward(&xs.flatten_to(1)?),
        };
        rows?.reshape(xs.shape())
    }
}

/// An MLP for each expert, as Qwen publishes them.
#[derive(Debug, Shardable)]
#[shard(no_split)]
pub(super) struct ListedExperts {
    gate: Router,
    #[shard(apart)]
    experts: Vec<Mlp>,
}

#[shardable]
impl ListedExperts {
    fn forward(&self, xs: &Tensor) -> Result<Tensor> {
        let (choice, (tokens, hidden)) = (self.gate.choose(xs)?, xs.dims2()?);
        // A single token is each expert's whole input, and its routes are in order already.
        let indices = (tokens > 1)
            .then(|| Tensor::new(indices(&choice), xs.device()))
            .transpose()?;
        let (mut outputs, mut start) = (Vec::new(), 0);
        for same in choice.experts.chunk_by(u32::eq) {
            let rows = match &indices {
                Some(indices) => xs.index_select(&indices.narrow(0, start, same.len())?, 0)?,
                None => xs.clone(),
            };
            outputs.push(self.experts[same[0] as usize].forward(&rows)?);
            start += same.len();
        }
        let mut outputs = Tensor::cat(&outputs, 0)?;
        if let Some(indices) = &indices {
            outputs = outputs.index_select(&indices.narrow(0, start, start)?, 0)?;
        }
        let shares = transfer(&choice.shares.to_dtype(xs.dtype())?, xs.device())?;
        let outputs = outputs.reshape((tokens, choice.top, hidden))?;
        shares.unsqueeze(1)?.matmul(&outputs)?.squeeze(1)
    }
}

/// The token of each of the ordered routes, and then each route's place in that order. One upload serves for both.
fn indices(choice: &Choice) -> Vec<u32> {
    let mut places = vec![0; choice.routes.len()];
    for (route, place) in choice.routes.iter().zip(0..) {
        places[*route as usize] = place;
    }
    let tokens = choice.routes.iter().map(|route| route / choice.top as u32);
    tokens.chain(places).collect()
}

/// Two weights for all the experts, as transformers 5 holds them.
#[derive(Debug, Shardable)]
#[shard(no_split)]
pub(super) struct FusedExperts {
    gate: Router,
    #[shard(apart)]
    gate_up_proj: Tensor,
    #[shard(apart)]
    down_proj: Tensor,
    activation: Activation,
}

#[shardable]
impl FusedExperts {
    fn forward(&self, xs: &Tensor) -> Result<Tensor> {
        let choice = self.gate.choose(xs)?;
        let (routes, experts) = fused_arguments(&choice)?;
        let (tokens, top, shares) = (xs.dim(0)?, choice.top, Some(choice.shares));
        let gate_up = placed_moe_gemm(
            xs,
            &self.gate_up_proj,
            &None,
            &routes,
            &experts,
            top,
            tokens > 1,
        )?
        .chunk(2, 1)?;
        let gated = (self.activation.forward(&gate_up[0])? * &gate_up[1])?;
        let outputs = placed_moe_gemm(
            &gated,
            &self.down_proj,
            &shares,
            &routes,
            &experts,
            top,
            tokens > 1,
        )?;
        outputs.reshape((tokens, top, ()))?.sum(1)
    }
}

/// Three weights for all the experts, as a GGUF file holds them.
#[derive(Debug, Shardable)]
#[shard(no_split)]
pub(super) struct QuantizedExperts {
    gate: Router,
    #[shard(apart)]
    gate_exps: Arc<QTensor>,
    #[shard(apart)]
    up_exps: Arc<QTensor>,
    #[shard(apart)]
    down_exps: Arc<QTensor>,
    activation: Activation,
}

#[shardable]
impl QuantizedExperts {
    fn forward(&self, xs: &Tensor) -> Result<Tensor> {
        let choice = self.gate.choose(xs)?;
        let (routes, experts) = fused_arguments(&choice)?;
        let (tokens, top, shares) = (xs.dim(0)?, choice.top, Some(choice.shares));
        // The kernel takes f32, and on a GPU it computes a prompt in 16 bits.
        let (rows, is_prompt) = (xs.to_dtype(DType::F32)?, tokens > 1);
        let half = if xs.dtype() == DType::BF16 {
            DType::BF16
        } else {
            DType::F16
        };
        let gate = placed_moe_gemm_gguf(
            &rows,
            &self.gate_exps,
            &None,
            &routes,
            &experts,
            top,
            is_prompt,
            half,
        )?;
        let up = placed_moe_gemm_gguf(
            &rows,
            &self.up_exps,
            &None,
            &routes,
            &experts,
            top,
            is_prompt,
            half,
        )?;
        let gated = (self.activation.forward(&gate)? * up)?;
        let outputs = placed_moe_gemm_gguf(
            &gated,
            &self.down_exps,
            &shares,
            &routes,
            &experts,
            top,
            is_prompt,
            half,
        )?;
        outputs
            .reshape((tokens, top, ()))?
            .sum(1)?
            .to_dtype(xs.dtype())
    }
}

/// The ordered routes and their experts. They stay on the host, which reads them unless the weights are on a GPU.
fn fused_arguments(choice: &Choice) -> Result<(Tensor, Tensor)> {
    if choice.shares.track_op() {
        bail!(
            "fused experts have no backward pass, so this model cannot be trained; \
             use a safetensors checkpoint that stores each expert by itself, as in `mlp.experts.0.up_proj.weight`"
        );
    }
    Ok((
        Tensor::new(&*choice.routes, &Device::Cpu)?,
        Tensor::new(&*choice.experts, &Device::Cpu)?,
    ))
}
