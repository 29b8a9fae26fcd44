//! T5 and its later versions (v1.1, Flan): ReLU or gated, with a tied or an untied head.

mod config;
mod position;

use candle_core::{Module, Result, Tensor};
use candle_nn::{Activation, Embedding, VarBuilder, embedding};
use shardable::nn::{Linear, has_own_weight, linear_no_bias};
use shardable::{Shardable, shardable};

pub use self::config::Config;
use self::position::RelativeBias;
use crate::layers::{KvCache, RmsNorm, attend, check_mask, merge_heads, padding_bias, split_heads};
use crate::seq2seq::{Cache, Seq2Seq};

#[derive(Debug, Shardable)]
#[shard(residual, no_split)]
struct FeedForward {
    norm: RmsNorm,
    wi: Linear,
    /// In a gated layer, the projection that the activation multiplies.
    gated: Option<Linear>,
    wo: Linear,
    activation: Activation,
}

impl FeedForward {
    fn new(config: &Config, vb: VarBuilder) -> Result<Self> {
        let (activation, gated) = config.feed_forward()?;
        let dense = vb.pp("DenseReluDense");
        let widen = |name| linear_no_bias(config.d_model, config.d_ff, dense.pp(name));
        Ok(Self {
            norm: RmsNorm::new(config.d_model, config.eps(), vb.pp("layer_norm"))?,
            wi: widen(if gated { "wi_0" } else { "wi" })?,
            gated: gated.then(|| widen("wi_1")).transpose()?,
            wo: linear_no_bias(config.d_ff, config.d_model, dense.pp("wo"))?,
            activation,
        })
    }

    fn forward(&self, xs: &Tensor) -> Result<Tensor> {
        let normed = self.norm.forward(xs)?;
        let mut inner = self.activation.forward(&self.wi.forward(&normed)?)?;
        if let Some(gated) = &self.gated {
            inner = (inner * gated.forward(&normed)?)?;
        }
        xs + self.wo.forward(&inner)?
    }
}

#[derive(Debug, Shardable)]
#[shard(residual, attention)]
struct Attention {
    norm: RmsNorm,
    q: Linear,
    k: Linear,
    v: Linear,
    o: Linear,
    heads: usize,
}

impl Attention {
    fn new(config: &Config, name: &str, vb: VarBuilder) -> Result<Self> {
        let width = config.num_heads * config.d_kv;
        let project = |part| linear_no_bias(config.d_model, width, vb.pp(name).pp(part));
        Ok(Self {
            norm: RmsNorm::new(config.d_model, config.eps(), vb.pp("layer_norm"))?,
            q: project("q")?,
            k: project("k")?,
            v: project("v")?,
            o: linear_no_bias(width, config.d_model, vb.pp(name).pp("o"))?,
            heads: config.num_heads,
        })
    }

    /// Attends to `encoded`, which is projected only once, or else to `xs` and its past.
    fn forward(
        &self,
        xs: &Tensor,
        encoded: Option<&Tensor>,
        bias: Option<&Tensor>,
        cache: &mut KvCache,
    ) -> Result<Tensor> {
        let normed = self.norm.forward(xs)?;
        let q = split_heads(&self.q.forward(&normed)?, self.heads)?;
        let (k, v) = match cache.get() {
            Some(projected) if encoded.is_some() => projected,
            _ => {
                let source = encoded.unwrap_or(&normed);
                let k = split_heads(&self.k.forward(source)?, self.heads)?;
                cache.append(k, split_heads(&self.v.forward(source)?, self.heads)?)?
            }
        };
        // T5 does not scale its scores.
        xs + self
            .o
            .forward(&merge_heads(&attend(&q, &k, &v, 1., bias)?)?)?
    }
}

#[derive(Debug, Shardable)]
#[shard(no_split)]
struct Block {
    /// The first block of a stack holds the position bias for all of them.
    relative_bias: Option<RelativeBias>,
    self_attention: Attention,
    cross_attention: Option<Attention>,
    feed_forward: FeedForward,
}

impl Block {
    fn new(config: &Config, decoder: bool, first: bool, vb: VarBuilder) -> Result<Self> {
        let vb = vb.pp("layer");
        let table = vb.pp("0.SelfAttention.relative_attention_bias");
        Ok(Self {
            relative_bias: first
                .then(|| RelativeBias::new(config, decoder, table))
                .transpose()?,
            self_attention: Attention::new(config, "SelfAttention", vb.pp(0))?,
            cross_attention: decoder
                .then(|| Attention::new(config, "EncDecAttention", vb.pp(1)))
                .transpose()?,
            feed_forward: FeedForward::new(config, vb.pp(if decoder { 2 } else { 1 }))?,
        })
    }

    /// The self-attention bias of the whole stack: this block's position bias, plus `mask`.
    fn bias(&self, start: usize, length: usize, mask: Option<&Tensor>) -> Result<Option<Tensor>> {
        let Some(relative_bias) = &self.relative_bias else {
            return Ok(mask.cloned());
        };
        let bias = relative_bias.forward(start, length)?;
        match mask {
            Some(mask) => bias.broadcast_add(mask).map(Some),
            None => Ok(Some(bias)),
        }
    }

    /// `biases` and `cache` each hold self-attention's part, then cross-attention's.
    fn forward(
        &self,
        xs: &Tensor,
        encoded: Option<&Tensor>,
        biases: &[Option<Tensor>; 2],
        cache: &mut (KvCache, KvCache),
    ) -> Result<Tensor> {
        let mut xs = self
            .self_attention
            .forward(xs, None, biases[0].as_ref(), &mut cache.0)?;
        if let Some(attention) = &self.cross_attention {
            xs = attention.forward(&xs, encoded, biases[1].as_ref(), &mut cache.1)?;
        }
        self.feed_forward.forward(&xs)
    }
}

/// The encoder or the decoder.
#[derive(Debug, Shardable)]
#[shard(split)]
struct Stack {
    block: Vec<Block>,
    final_layer_norm: RmsNorm,
}

#[shardable]
impl Stack {
    fn new(config: &Config, decoder: bool, vb: VarBuilder) -> Result<Self> {
        let count = if decoder {
            config.decoder_layers()
        } else {
            config.num_layers
        };
        Ok(Self {
            block: (0..count)
                .map(|i| Block::new(config, decoder, i == 0, vb.pp("block").pp(i)))
                .collect::<Result<_>>()?,
            final_layer_norm: RmsNorm::new(
                config.d_model,
                config.eps(),
                vb.pp("final_layer_norm"),
            )?,
        })
    }

    fn encode(&self, mut xs: Tensor, mask: Option<&Tensor>) -> Result<Tensor> {
        let dtype = xs.dtype();
        let padding = mask.map(|mask| padding_bias(mask, dtype)).transpose()?;
        let biases = [self.block[0].bias(0, xs.dim(1)?, padding.as_ref())?, None];
        for block in &self.block {
            xs = block.forward(&xs, None, &biases, &mut <(KvCache, KvCache)>::default())?;
        }
        self.final_layer_norm.forward(&xs)
    }

    fn decode(&self, mut xs: Tensor, cache: &mut Cache) -> Result<Tensor> {
        let (batch, length, _) = xs.dims3()?;
        let start = cache.history.advance((batch, length), None)?;
        cache.layers.resize_with(self.block.len(), Default::default);

        let causal = cache.history.causal_bias(None, xs.dtype())?;
        let biases = [
            self.block[0].bias(start, length, causal.as_ref())?,
            cache.encoded_bias.clone(),
        ];
        for (block, kv) in self.block.iter().zip(&mut cache.layers) {
            xs = block.forward(&xs, Some(&cache.encoded), &biases, kv)?;
        }
        self.final_layer_norm.forward(&xs)
    }
}

/// T5 for conditional generation. Run it through [`Seq2Seq`].
#[derive(Debug, Shardable)]
#[shard(split)]
pub struct T5 {
    shared: Embedding,
    encoder: Stack,
    decoder: Stack,
    lm_head: Linear,
    output_scale: f64,
    start_token: u32,
}

#[shardable]
impl T5 {
    /// Builds the model from the root of a checkpoint.
    pub fn new(config: &Config, vb: VarBuilder) -> Result<Self> {
        config.validate()?;
        let shared = embedding(config.vocab_size, config.d_model, vb.pp("shared"))?;
        let encoder = Stack::new(config, false, vb.pp("encoder"))?;
        let decoder = Stack::new(config, true, vb.pp("decoder"))?;
        // transformers 5 saves every T5 as tied, and keeps an untied head in the file all the same.
        let untied = !config.tie_word_embeddings
            || has_own_weight(
                (config.vocab_size, config.d_model),
                &vb.pp("lm_head"),
                &vb.pp("shared"),
            )?;
        let lm_head = if untied {
            linear_no_bias(config.d_model, config.vocab_size, vb.pp("lm_head"))?
        } else {
            Linear::new(shared.embeddings().clone(), None)
        };
        let scale = (config.d_model as f64).powf(-0.5);
        Ok(Self {
            shared,
            encoder,
            decoder,
            lm_head,
            output_scale: if config.scales_output() { scale } else { 1. },
            start_token: config.decoder_start_token_id.unwrap_or(0),
        })
    }
}

#[shardable]
impl Seq2Seq for T5 {
    fn encode(&self, ids: &Tensor, mask: Option<&Tensor>) -> Result<Tensor> {
        check_mask(ids.dims2()?, mask)?;
        self.encoder.encode(self.shared.forward(ids)?, mask)
    }

    fn decode(&self, ids: &Tensor, cache: &mut Cache) -> Result<Tensor> {
        let xs = self.decoder.decode(self.shared.forward(ids)?, cache)?;
        self.lm_head.forward(&(xs * self.output_scale)?)
    }

    fn decoder_loss(&self, ids: &Tensor, cache: &mut Cache, labels: &Tensor) -> Result<Tensor> {
        let xs = self.decoder.decode(self.shared.forward(ids)?, cache)?;
        self.lm_head
            .cross_entropy(&(xs * self.output_scale)?, labels)
    }

    fn start_token(&self) -> u32 {
        self.start_token
    }
}
