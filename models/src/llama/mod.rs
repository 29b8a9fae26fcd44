//! Llama, Mistral, Qwen2, Qwen3 and Phi-3: one decoder, with the differences read from `config.json`.

mod config;
#[cfg(all(test, feature = "cuda"))]
mod control;
mod experts;
mod gguf;
mod mlp;
mod rotary;
mod router;

use candle_core::{Device, IndexOp, Module, Result, Tensor, bail};
use candle_nn::{Embedding, VarBuilder, embedding};
use shardable::nn::{self, Linear, has_own_weight, linear_b, linear_no_bias};
use shardable::{Shardable, shardable};

pub use self::config::{Config, Family};
use self::experts::FeedForward;
use self::gguf::ExpertFile;
use self::mlp::Projections;
use self::rotary::{Rotary, Rotation};
use crate::generation::LanguageModel;
use crate::layers::{History, KvCache, RmsNorm, attend, check_mask, merge_heads, split_heads};

#[derive(Debug, Shardable)]
#[shard(attention)]
struct Attention {
    qkv: Projections,
    q_norm: Option<RmsNorm>,
    k_norm: Option<RmsNorm>,
    o_proj: Linear,
    heads: usize,
    kv_heads: usize,
    scale: f64,
    window: Option<usize>,
}

impl Attention {
    fn new(config: &Config, layer: usize, vb: VarBuilder) -> Result<Self> {
        let (heads, kv_heads) = (config.num_attention_heads, config.kv_heads());
        let (width, kv_width) = (heads * config.head_dim(), kv_heads * config.head_dim());
        let parts = [
            ("q_proj", width),
            ("k_proj", kv_width),
            ("v_proj", kv_width),
        ];
        let norm = |name| {
            let norm = || RmsNorm::new(config.head_dim(), config.eps(), vb.pp(name));
            config.has_head_norms().then(norm).transpose()
        };
        Ok(Self {
            qkv: Projections::new(config, &parts, "qkv_proj", config.qkv_bias(), &vb)?,
            q_norm: norm("q_norm")?,
            k_norm: norm("k_norm")?,
            o_proj: linear_b(
                width,
                config.hidden_size,
                config.output_bias(),
                vb.pp("o_proj"),
            )?,
            heads,
            kv_heads,
            scale: (config.head_dim() as f64).powf(-0.5),
            window: config.window_of(layer),
        })
    }

    /// The queries, keys and values.
    fn project(&self, xs: &Tensor, rotation: &Rotation) -> Result<(Tensor, Tensor, Tensor)> {
        let qkv = self.qkv.forward(xs)?;
        let q = split_heads(&qkv[0], self.heads)?.apply(&self.q_norm.as_ref())?;
        let q = rotation.rotate(&q)?;
        let k = split_heads(&qkv[1], self.kv_heads)?.apply(&self.k_norm.as_ref())?;
        let k = rotation.rotate(&k)?;
        Ok((q, k, split_heads(&qkv[2], self.kv_heads)?))
    }

    fn forward(
        &self,
        xs: &Tensor,
        rotation: &Rotation,
        bias: Option<&Tensor>,
        cache: &mut KvCache,
    ) -> Result<Tensor> {
        let (q, k, v) = self.project(xs, rotation)?;
        let (k, v) = cache.append(k, v)?;
        if let Some(window) = self.window {
            cache.keep_last(window - 1)?;
        }
        self.o_proj
            .forward(&merge_heads(&attend(&q, &k, &v, self.scale, bias)?)?)
    }

    /// Whole sequences need no cache, and no mask with a row for each query.
    fn forward_whole(
        &self,
        xs: &Tensor,
        rotation: &Rotation,
        mask: Option<&Tensor>,
    ) -> Result<Tensor> {
        let (q, k, v) = self.project(xs, rotation)?;
        let attention = nn::Attention::new(self.scale)
            .causal(true)
            .window(self.window)
            .padding(mask);
        self.o_proj
            .forward(&merge_heads(&attention.forward(&q, &k, &v)?)?)
    }
}

#[derive(Debug, Shardable)]
#[shard(residual)]
struct DecoderLayer {
    input_layernorm: RmsNorm,
    self_attn: Attention,
    post_attention_layernorm: RmsNorm,
    mlp: FeedForward,
}

impl DecoderLayer {
    fn new(
        config: &Config,
        layer: usize,
        file: Option<&mut ExpertFile>,
        vb: VarBuilder,
    ) -> Result<Self> {
        let norm = |name| RmsNorm::new(config.hidden_size, config.eps(), vb.pp(name));
        Ok(Self {
            input_layernorm: norm("input_layernorm")?,
            self_attn: Attention::new(config, layer, vb.pp("self_attn"))?,
            post_attention_layernorm: norm("post_attention_layernorm")?,
            mlp: FeedForward::new(config, layer, file, vb.pp("mlp"))?,
        })
    }

    fn forward(
        &self,
        xs: &Tensor,
        rotation: &Rotation,
        bias: Option<&Tensor>,
        cache: &mut KvCache,
    ) -> Result<Tensor> {
        let normed = self.input_layernorm.forward(xs)?;
        self.feed_forward((xs + self.self_attn.forward(&normed, rotation, bias, cache)?)?)
    }

    fn forward_whole(
        &self,
        xs: &Tensor,
        rotation: &Rotation,
        mask: Option<&Tensor>,
    ) -> Result<Tensor> {
        let normed = self.input_layernorm.forward(xs)?;
        self.feed_forward((xs + self.self_attn.forward_whole(&normed, rotation, mask)?)?)
    }

    fn feed_forward(&self, xs: Tensor) -> Result<Tensor> {
        let normed = self.post_attention_layernorm.forward(&xs)?;
        xs + self.mlp.forward(&normed)?
    }
}

/// What a [`Llama`] remembers of a batch. Start each batch with `Cache::default()`.
#[derive(Debug, Clone, Default, Shardable)]
pub struct Cache {
    #[shard(stay)]
    layers: Vec<KvCache>,
    #[shard(skip)]
    history: History,
}

/// A decoder with its language-model head.
#[derive(Debug, Shardable)]
#[shard(split)]
pub struct Llama {
    embed_tokens: Embedding,
    layers: Vec<DecoderLayer>,
    norm: RmsNorm,
    lm_head: Linear,
    rotary: Rotary,
    /// Each layer's sliding window. Those that have one have the same.
    windows: Vec<Option<usize>>,
    balances_experts: bool,
}

#[shardable]
impl Llama {
    /// Builds the model from the root of a checkpoint.
    pub fn new(config: &Config, vb: VarBuilder) -> Result<Self> {
        config.validate()?;
        let vb = config.with_own_names(vb);
        let (vocab, hidden) = (config.vocab_size, config.hidden_size);
        let rotary = Rotary::new(config)?;
        let embed_tokens = embedding(vocab, hidden, vb.pp("model.embed_tokens"))?;
        let mut file = ExpertFile::open(config, &vb)?;
        let layers = (0..config.num_hidden_layers)
            .map(|i| DecoderLayer::new(config, i, file.as_mut(), vb.pp("model.layers").pp(i)))
            .collect::<Result<Vec<_>>>()?;
        let norm = RmsNorm::new(hidden, config.eps(), vb.pp("model.norm"))?;
        // The head of a GGUF file stays quantized, while its embedding is expanded.
        let is_tied = config.tie_word_embeddings
            && config.gguf.is_none()
            && !has_own_weight(
                (vocab, hidden),
                &vb.pp("lm_head"),
                &vb.pp("model.embed_tokens"),
            )?;
        let lm_head = if is_tied {
            Linear::new(embed_tokens.embeddings().clone(), None)
        } else {
            linear_no_bias(hidden, vocab, vb.pp("lm_head"))?
        };
        Ok(Self {
            windows: (0..layers.len()).map(|i| config.window_of(i)).collect(),
            balances_experts: config.balances_experts(),
            embed_tokens,
            layers,
            norm,
            lm_head,
            rotary,
        })
    }

    /// The `(batch, length, hidden)` states after the last norm.
    ///
    /// `ids` continue what `cache` has seen. `mask` covers `ids` alone, with 0 for padding: the
    /// cache remembers the padding of earlier steps.
    pub fn hidden_states(
        &self,
        ids: &Tensor,
        mask: Option<&Tensor>,
        cache: &mut Cache,
    ) -> Result<Tensor> {
        let (batch, length) = ids.dims2()?;
        let start = cache.history.advance((batch, length), mask)?;
        cache
            .layers
            .resize_with(self.layers.len(), KvCache::default);

        let mut xs = self.embed_tokens.forward(ids)?;
        let rotation = self.rotary.at(start, length, xs.dtype())?;
        let mut bias = None;
        for (i, (layer, kv)) in self.layers.iter().zip(&mut cache.layers).enumerate() {
            if i == 0 || self.windows[i] != self.windows[i - 1] {
                bias = cache.history.causal_bias(self.windows[i], xs.dtype())?;
            }
            xs = layer.forward(&xs, &rotation, bias.as_ref(), kv)?;
        }
        self.norm.forward(&xs)
    }

    /// The `(batch, length, vocabulary)` logits. The arguments are those of [`Self::hidden_states`].
    pub fn forward(
        &self,
        ids: &Tensor,
        mask: Option<&Tensor>,
        cache: &mut Cache,
    ) -> Result<Tensor> {
        self.lm_head.forward(&self.hidden_states(ids, mask, cache)?)
    }

    /// The logits of the last position alone, which spares the largest activation of a prefill.
    fn last_logits(
        &self,
        ids: &Tensor,
        mask: Option<&Tensor>,
        cache: &mut Cache,
    ) -> Result<Tensor> {
        let xs = self.hidden_states(ids, mask, cache)?;
        self.lm_head
            .forward(&xs.i((.., xs.dim(1)? - 1))?.contiguous()?)
    }
}

#[shardable]
impl LanguageModel for Llama {
    type State = Cache;

    fn prefill(&self, ids: &Tensor, mask: Option<&Tensor>) -> Result<(Tensor, Cache)> {
        let mut cache = Cache::default();
        Ok((self.last_logits(ids, mask, &mut cache)?, cache))
    }

    fn prefill_in_chunks(
        &self,
        ids: &Tensor,
        mask: Option<&Tensor>,
        size: usize,
    ) -> Result<(Tensor, Cache)> {
        let length = ids.dim(1)?;
        if length <= size || self.rotary.changes_within(length) {
            return self.prefill(ids, mask);
        }
        check_mask(ids.dims2()?, mask)?;
        // To read a mask from a GPU would wait for the chunks before.
        let mask = mask.map(|mask| mask.to_device(&Device::Cpu)).transpose()?;
        let mut cache = Cache::default();
        let xs = shardable::in_chunks(ids, size, |chunk, offset| {
            let mask = (mask.as_ref()).map(|mask| mask.narrow(1, offset, chunk.dim(1)?));
            self.hidden_states(chunk, mask.transpose()?.as_ref(), &mut cache)
        })?;
        let last = xs.i((.., xs.dim(1)? - 1))?.contiguous()?;
        Ok((self.lm_head.forward(&last)?, cache))
    }

    fn step(&self, ids: &Tensor, cache: &mut Cache) -> Result<Tensor> {
        self.last_logits(ids, None, cache)
    }

    fn loss(&self, ids: &Tensor, mask: Option<&Tensor>, labels: &Tensor) -> Result<Tensor> {
        let length = ids.dim(1)?;
        if length < 2 {
            bail!("the loss needs at least two tokens a row: one to read and one to predict");
        }
        if self.balances_experts {
            bail!(
                "config.json: `output_router_logits` adds a term to the loss that is not supported; set it to false"
            );
        }
        check_mask(ids.dims2()?, mask)?;
        let mut xs = self.embed_tokens.forward(ids)?;
        let rotation = self.rotary.at(0, length, xs.dtype())?;
        for layer in &self.layers {
            xs = layer.forward_whole(&xs, &rotation, mask)?;
        }
        let xs = self
            .norm
            .forward(&xs)?
            .i((.., ..length - 1))?
            .contiguous()?;
        self.lm_head.cross_entropy(&xs, &labels.i((.., 1..))?)
    }
}
