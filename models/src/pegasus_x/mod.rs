//! PegasusX: an encoder-decoder for long inputs, with block-local attention and global tokens.

mod config;
mod layers;

use candle_core::{Device, Module, Result, Tensor};
use candle_nn::{Embedding, VarBuilder, embedding};
use shardable::nn::{Linear, has_own_weight, linear_no_bias};
use shardable::{Shardable, shardable};

pub use self::config::Config;
use self::layers::{DecoderLayer, EncoderLayer, layer_norm};
use crate::layers::{LayerNorm, check_mask, padding_bias};
use crate::seq2seq::{Cache, Seq2Seq};

/// Adds sinusoids to `(batch, length, width)` tokens that begin at position `start`: sines in the
/// first half of the channels, cosines in the second.
fn add_positions(xs: &Tensor, start: usize) -> Result<Tensor> {
    let (_, length, width) = xs.dims3()?;
    let half = width / 2;
    let frequencies = (0..half).map(|i| 1e4f32.powf(-(i as f32) / (half - 1) as f32));
    let frequencies = Tensor::from_iter(frequencies, xs.device())?;
    let positions = Tensor::arange(start as f32, (start + length) as f32, xs.device())?;
    let angles = positions.unsqueeze(1)?.broadcast_mul(&frequencies)?;
    let waves = Tensor::cat(&[angles.sin()?, angles.cos()?], 1)?;
    xs.broadcast_add(&waves.to_dtype(xs.dtype())?)
}

#[derive(Debug, Shardable)]
#[shard(split)]
struct Encoder {
    embed_global: Embedding,
    layers: Vec<EncoderLayer>,
    layer_norm: LayerNorm,
    global_count: u32,
}

#[shardable]
impl Encoder {
    fn new(config: &Config, vb: VarBuilder) -> Result<Self> {
        Ok(Self {
            embed_global: embedding(
                config.num_global_tokens,
                config.d_model,
                vb.pp("embed_global"),
            )?,
            layers: (0..config.encoder_layers)
                .map(|i| EncoderLayer::new(config, i, vb.pp("layers").pp(i)))
                .collect::<Result<_>>()?,
            layer_norm: layer_norm(config, vb.pp("layer_norm"))?,
            global_count: config.num_global_tokens as u32,
        })
    }

    fn forward(&self, xs: &Tensor, mask: Option<&Tensor>) -> Result<Tensor> {
        let (batch, length, _) = xs.dims3()?;
        let bias = match mask {
            Some(mask) => padding_bias(mask, xs.dtype())?,
            None => Tensor::zeros((batch, 1, 1, length), xs.dtype(), &Device::Cpu)?,
        };
        let global_ids = Tensor::arange(0, self.global_count, &Device::Cpu)?.repeat((batch, 1))?;
        let mut globals = self.embed_global.forward(&global_ids)?;
        let mut tokens = add_positions(xs, 0)?;
        for layer in &self.layers {
            (tokens, globals) = layer.forward(&tokens, &globals, &bias)?;
        }
        self.layer_norm.forward(&tokens)
    }
}

#[derive(Debug, Shardable)]
#[shard(split)]
struct Decoder {
    layers: Vec<DecoderLayer>,
    layer_norm: LayerNorm,
}

#[shardable]
impl Decoder {
    fn new(config: &Config, vb: VarBuilder) -> Result<Self> {
        Ok(Self {
            layers: (0..config.decoder_layers)
                .map(|i| DecoderLayer::new(config, vb.pp("layers").pp(i)))
                .collect::<Result<_>>()?,
            layer_norm: layer_norm(config, vb.pp("layer_norm"))?,
        })
    }

    fn forward(&self, xs: &Tensor, cache: &mut Cache) -> Result<Tensor> {
        let (batch, length, _) = xs.dims3()?;
        let start = cache.history.advance((batch, length), None)?;
        cache
            .layers
            .resize_with(self.layers.len(), Default::default);

        let causal = cache.history.causal_bias(None, xs.dtype())?;
        let mut xs = add_positions(xs, start)?;
        for (layer, kv) in self.layers.iter().zip(&mut cache.layers) {
            xs = layer.forward(
                &xs,
                causal.as_ref(),
                &cache.encoded,
                cache.encoded_bias.as_ref(),
                kv,
            )?;
        }
        self.layer_norm.forward(&xs)
    }
}

/// PegasusX for conditional generation. Run it through [`Seq2Seq`].
#[derive(Debug, Shardable)]
#[shard(split)]
pub struct PegasusX {
    shared: Embedding,
    encoder: Encoder,
    decoder: Decoder,
    lm_head: Linear,
    embedding_scale: f64,
    start_token: u32,
}

#[shardable]
impl PegasusX {
    /// Builds the model from the root of a checkpoint.
    pub fn new(config: &Config, vb: VarBuilder) -> Result<Self> {
        config.validate()?;
        let shared = embedding(config.vocab_size, config.d_model, vb.pp("model.shared"))?;
        let encoder = Encoder::new(config, vb.pp("model.encoder"))?;
        let decoder = Decoder::new(config, vb.pp("model.decoder"))?;
        let lm_head = if config.tie_word_embeddings
            && !has_own_weight(
                (config.vocab_size, config.d_model),
                &vb.pp("lm_head"),
                &vb.pp("model.shared"),
            )? {
            Linear::new(shared.embeddings().clone(), None)
        } else {
            linear_no_bias(config.d_model, config.vocab_size, vb.pp("lm_head"))?
        };
        let scale = (config.d_model as f64).sqrt();
        Ok(Self {
            shared,
            encoder,
            decoder,
            lm_head,
            embedding_scale: if config.scale_embedding { scale } else { 1. },
            start_token: config.decoder_start_token_id.unwrap_or(0),
        })
    }

    fn embed(&self, ids: &Tensor) -> Result<Tensor> {
        self.shared.forward(ids)? * self.embedding_scale
    }
}

#[shardable]
impl Seq2Seq for PegasusX {
    fn encode(&self, ids: &Tensor, mask: Option<&Tensor>) -> Result<Tensor> {
        check_mask(ids.dims2()?, mask)?;
        self.encoder.forward(&self.embed(ids)?, mask)
    }

    fn decode(&self, ids: &Tensor, cache: &mut Cache) -> Result<Tensor> {
        self.lm_head
            .forward(&self.decoder.forward(&self.embed(ids)?, cache)?)
    }

    fn decoder_loss(&self, ids: &Tensor, cache: &mut Cache, labels: &Tensor) -> Result<Tensor> {
        let xs = self.decoder.forward(&self.embed(ids)?, cache)?;
        self.lm_head.cross_entropy(&xs, labels)
    }

    fn start_token(&self) -> u32 {
        self.start_token
    }
}
