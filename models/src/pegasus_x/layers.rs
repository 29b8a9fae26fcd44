//! PegasusX's encoder and decoder layers.

use candle_core::{Module, Result, Tensor};
use candle_nn::{Activation, VarBuilder};
use shardable::Shardable;
use shardable::nn::{Linear, linear, linear_no_bias};

use super::Config;
use crate::layers::{KvCache, LayerNorm, attend, merge_heads, split_heads};

pub(super) fn layer_norm(config: &Config, vb: VarBuilder) -> Result<LayerNorm> {
    LayerNorm::new(config.d_model, LayerNorm::DEFAULT_EPS, vb)
}

#[derive(Debug, Shardable)]
#[shard(residual)]
struct FeedForward {
    norm: LayerNorm,
    fc1: Linear,
    fc2: Linear,
    activation: Activation,
}

impl FeedForward {
    fn new(config: &Config, inner: usize, vb: &VarBuilder) -> Result<Self> {
        Ok(Self {
            norm: layer_norm(config, vb.pp("final_layer_norm"))?,
            fc1: linear(config.d_model, inner, vb.pp("fc1"))?,
            fc2: linear(inner, config.d_model, vb.pp("fc2"))?,
            activation: config.activation_function,
        })
    }

    fn forward(&self, xs: &Tensor) -> Result<Tensor> {
        let inner = self.fc1.forward(&self.norm.forward(xs)?)?;
        xs + self.fc2.forward(&self.activation.forward(&inner)?)?
    }
}

#[derive(Debug, Shardable)]
#[shard(no_split)]
struct Attention {
    q_proj: Linear,
    k_proj: Linear,
    v_proj: Linear,
    out_proj: Linear,
    heads: usize,
    scale: f64,
}

impl Attention {
    fn new(config: &Config, heads: usize, vb: VarBuilder) -> Result<Self> {
        let project = |name| linear_no_bias(config.d_model, config.d_model, vb.pp(name));
        Ok(Self {
            q_proj: project("q_proj")?,
            k_proj: project("k_proj")?,
            v_proj: project("v_proj")?,
            out_proj: project("out_proj")?,
            heads,
            scale: ((config.d_model / heads) as f64).powf(-0.5),
        })
    }

    fn keys_and_values(&self, xs: &Tensor) -> Result<(Tensor, Tensor)> {
        Ok((
            split_heads(&self.k_proj.forward(xs)?, self.heads)?,
            split_heads(&self.v_proj.forward(xs)?, self.heads)?,
        ))
    }

    fn forward(
        &self,
        xs: &Tensor,
        k: &Tensor,
        v: &Tensor,
        bias: Option<&Tensor>,
    ) -> Result<Tensor> {
        let q = split_heads(&self.q_proj.forward(xs)?, self.heads)?;
        self.out_proj
            .forward(&merge_heads(&attend(&q, k, v, self.scale, bias)?)?)
    }
}

/// Each token attends to its own block and to the global tokens. These attend to everything.
#[derive(Debug, Shardable)]
#[shard(residual)]
pub(super) struct EncoderLayer {
    token_norm: LayerNorm,
    global_norm: LayerNorm,
    self_attn: Attention,
    feed_forward: FeedForward,
    block_size: usize,
    /// Every other layer shifts its blocks by half, so that context crosses their edges.
    staggered: bool,
}

impl EncoderLayer {
    pub(super) fn new(config: &Config, index: usize, vb: VarBuilder) -> Result<Self> {
        Ok(Self {
            token_norm: layer_norm(config, vb.pp("self_attn_layer_norm"))?,
            global_norm: layer_norm(config, vb.pp("global_self_attn_layer_norm"))?,
            self_attn: Attention::new(config, config.encoder_attention_heads, vb.pp("self_attn"))?,
            feed_forward: FeedForward::new(config, config.encoder_ffn_dim, &vb)?,
            block_size: config.block_size,
            staggered: config.stagger_local_blocks && index % 2 == 1,
        })
    }

    /// `bias` is `(batch, 1, 1, length)`. Returns the new tokens and the new global tokens.
    pub(super) fn forward(
        &self,
        tokens: &Tensor,
        globals: &Tensor,
        bias: &Tensor,
    ) -> Result<(Tensor, Tensor)> {
        let (batch, length, width) = tokens.dims3()?;
        let global_count = globals.dim(1)?;
        let (normed, global_normed) = (
            self.token_norm.forward(tokens)?,
            self.global_norm.forward(globals)?,
        );
        let (k, v) = self.self_attn.keys_and_values(&normed)?;
        let (global_k, global_v) = self.self_attn.keys_and_values(&global_normed)?;

        let global_update = self.self_attn.forward(
            &global_normed,
            &Tensor::cat(&[&global_k, &k], 2)?,
            &Tensor::cat(&[&global_v, &v], 2)?,
            Some(&bias.pad_with_zeros(3, global_count, 0)?),
        )?;

        let blocks = Blocks::new(length, self.block_size, self.staggered);
        let queries = blocks.pad(&normed, 1)?.reshape(((), blocks.size, width))?;
        let update = self.self_attn.forward(
            &queries,
            &blocks.keys(&global_k, &k)?,
            &blocks.keys(&global_v, &v)?,
            Some(&blocks.bias(bias)?.pad_with_zeros(3, global_count, 0)?),
        )?;
        let update = update
            .reshape((batch, (), width))?
            .narrow(1, blocks.before, length)?;

        Ok((
            self.feed_forward.forward(&(tokens + update)?)?,
            self.feed_forward.forward(&(globals + global_update)?)?,
        ))
    }
}

/// A sequence padded to whole blocks, each of which becomes a row of the batch.
struct Blocks {
    size: usize,
    count: usize,
    before: usize,
    after: usize,
}

impl Blocks {
    fn new(length: usize, size: usize, staggered: bool) -> Self {
        let before = if staggered { size / 2 } else { 0 };
        let count = (before + length).div_ceil(size);
        Self {
            size,
            count,
            before,
            after: count * size - before - length,
        }
    }

    fn pad(&self, xs: &Tensor, axis: usize) -> Result<Tensor> {
        xs.pad_with_zeros(axis, self.before, self.after)
    }

    /// For each block, the global keys (or values) and then its own.
    fn keys(&self, global: &Tensor, local: &Tensor) -> Result<Tensor> {
        let (batch, heads, global_count, head_size) = global.dims4()?;
        let global = global.unsqueeze(1)?;
        let global = global.broadcast_as((batch, self.count, heads, global_count, head_size))?;
        let local = self.pad(local, 2)?;
        let local = local.reshape((batch, heads, self.count, self.size, head_size))?;
        let keys = Tensor::cat(
            &[global.contiguous()?, local.transpose(1, 2)?.contiguous()?],
            3,
        )?;
        keys.flatten_to(1)
    }

    /// Each block's part of `bias`, with the added positions hidden.
    fn bias(&self, bias: &Tensor) -> Result<Tensor> {
        self.pad(&bias.exp()?, 3)?
            .log()?
            .reshape(((), 1, 1, self.size))
    }
}

#[derive(Debug, Shardable)]
#[shard(residual)]
pub(super) struct DecoderLayer {
    self_attn_norm: LayerNorm,
    self_attn: Attention,
    encoder_attn_norm: LayerNorm,
    encoder_attn: Attention,
    feed_forward: FeedForward,
}

impl DecoderLayer {
    pub(super) fn new(config: &Config, vb: VarBuilder) -> Result<Self> {
        let heads = config.decoder_attention_heads;
        Ok(Self {
            self_attn_norm: layer_norm(config, vb.pp("self_attn_layer_norm"))?,
            self_attn: Attention::new(config, heads, vb.pp("self_attn"))?,
            encoder_attn_norm: layer_norm(config, vb.pp("encoder_attn_layer_norm"))?,
            encoder_attn: Attention::new(config, heads, vb.pp("encoder_attn"))?,
            feed_forward: FeedForward::new(config, config.decoder_ffn_dim, &vb)?,
        })
    }

    /// `cache` holds self-attention's part, then cross-attention's.
    pub(super) fn forward(
        &self,
        xs: &Tensor,
        causal_bias: Option<&Tensor>,
        encoded: &Tensor,
        encoded_bias: Option<&Tensor>,
        cache: &mut (KvCache, KvCache),
    ) -> Result<Tensor> {
        let normed = self.self_attn_norm.forward(xs)?;
        let (k, v) = self.self_attn.keys_and_values(&normed)?;
        let (k, v) = cache.0.append(k, v)?;
        let xs = (xs + self.self_attn.forward(&normed, &k, &v, causal_bias)?)?;

        let normed = self.encoder_attn_norm.forward(&xs)?;
        let (k, v) = match cache.1.get() {
            Some(projected) => projected,
            None => {
                let (k, v) = self.encoder_attn.keys_and_values(encoded)?;
                cache.1.append(k, v)?
            }
        };
        let xs = (xs + self.encoder_attn.forward(&normed, &k, &v, encoded_bias)?)?;
        self.feed_forward.forward(&xs)
    }
}
