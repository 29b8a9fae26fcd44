//! A decoder with the weights of a Qwen3 mixture of experts, whose routers choose at random.
//!
//! GPUs that only keep accounts compute no scores, so a true router would choose the same experts for every token.

use std::path::Path;

use candle_core::{D, DType, Module, Result, Tensor};
use candle_nn::kv_cache::ConcatKvCache;
use candle_nn::{Embedding, Linear, RmsNorm, VarBuilder, embedding, linear_no_bias, rms_norm};
use serde_json::Value;
use shardable::{Loaded, Loader, Place, Shardable, shardable};

use crate::speed::{seconds, timed_machine};
use crate::toy::list;

fn size(config: &Value, key: &str) -> usize {
    config[key].as_u64().unwrap() as usize
}

#[derive(Shardable)]
#[shard(no_split)]
struct Expert {
    gate: Linear,
    up: Linear,
    down: Linear,
}

impl Module for Expert {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        (x.apply(&self.gate)?.silu()? * x.apply(&self.up)?)?.apply(&self.down)
    }
}

#[derive(Shardable)]
#[shard(residual, attention)]
struct Layer {
    norms: [RmsNorm; 2],
    /// Queries, keys, values and the output.
    attention: [Linear; 4],
    cache: ConcatKvCache,
    router: Linear,
    #[shard(apart)]
    experts: Vec<Expert>,
    /// The heads of keys and values, their width, and the experts of a token.
    sizes: [usize; 3],
}

#[shardable]
impl Layer {
    fn new(config: &Value, vb: VarBuilder) -> Result<Self> {
        let [width, inner, heads, groups, head, experts, top] = [
            "hidden_size",
            "moe_intermediate_size",
            "num_attention_heads",
            "num_key_value_heads",
            "head_dim",
            "num_experts",
            "num_experts_per_tok",
        ]
        .map(|key| size(config, key));
        let project =
            |inputs, outputs, name| linear_no_bias(inputs, outputs, vb.pp("self_attn").pp(name));
        let norm = |name| rms_norm(width, 1e-6, vb.pp(name));
        let expert = |vb: VarBuilder| {
            Ok(Expert {
                gate: linear_no_bias(width, inner, vb.pp("gate_proj"))?,
                up: linear_no_bias(width, inner, vb.pp("up_proj"))?,
                down: linear_no_bias(inner, width, vb.pp("down_proj"))?,
            })
        };
        Ok(Self {
            norms: [norm("input_layernorm")?, norm("post_attention_layernorm")?],
            attention: [
                project(width, heads * head, "q_proj")?,
                project(width, groups * head, "k_proj")?,
                project(width, groups * head, "v_proj")?,
                project(heads * head, width, "o_proj")?,
            ],
            cache: ConcatKvCache::new(1),
            router: linear_no_bias(width, experts, vb.pp("mlp.gate"))?,
            experts: list(experts, vb.pp("mlp.experts"), expert)?,
            sizes: [groups, head, top],
        })
    }

    /// For one token.
    fn forward(&mut self, x: &Tensor) -> Result<Tensor> {
        let ([groups, head, top], normed) = (self.sizes, self.norms[0].forward(x)?);
        let project = |at: usize| {
            self.attention[at]
                .forward(&normed)?
                .reshape((groups, (), head))
        };
        let (queries, keys, values) = (project(0)?, project(1)?, project(2)?);
        let (keys, values) = self.cache.append(&keys, &values)?;
        let mixed =
            candle_nn::ops::softmax_last_dim(&queries.matmul(&keys.t()?)?)?.matmul(&values)?;
        let mut x = (x + self.attention[3].forward(&mixed.reshape((1, ()))?)?)?;

        let normed = self.norms[1].forward(&x)?;
        // The host waits for the scores, as it does for a true router's.
        self.router
            .forward(&normed)?
            .to_dtype(DType::F32)?
            .to_vec2::<f32>()?;
        for expert in fastrand::choose_multiple(0..self.experts.len(), top) {
            x = (x + (self.experts[expert].forward(&normed)? / top as f64)?)?;
        }
        Ok(x)
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Decoder {
    tokens: Embedding,
    layers: Vec<Layer>,
    norm: RmsNorm,
    head: Linear,
}

#[shardable]
impl Decoder {
    fn new(config: &Value, vb: VarBuilder) -> Result<Self> {
        let [width, tokens, layers] =
            ["hidden_size", "vocab_size", "num_hidden_layers"].map(|key| size(config, key));
        Ok(Self {
            tokens: embedding(tokens, width, vb.pp("model.embed_tokens"))?,
            layers: list(layers, vb.pp("model.layers"), |vb| Layer::new(config, vb))?,
            norm: rms_norm(width, 1e-6, vb.pp("model.norm"))?,
            head: linear_no_bias(width, tokens, vb.pp("lm_head"))?,
        })
    }

    fn forward(&mut self, token: &Tensor) -> Result<Tensor> {
        let mut x = self.tokens.forward(token)?;
        for layer in &mut self.layers {
            x = layer.forward(&x)?;
        }
        x.apply(&self.norm)?.apply(&self.head)
    }
}

/// One way to run the model on a card and host memory.
pub struct Decoding {
    /// The layers whose attention is kept on the GPU.
    pub attentions: usize,
    /// The virtual seconds of a token.
    pub seconds: f64,
    /// The bytes that a token uploads.
    pub uploaded: u64,
    /// The seconds that the plan expects.
    pub estimated: f64,
}

/// Times so many tokens under the default plan, and then with whole layers offloaded.
pub fn decode_both_ways(checkpoint: &Path, card: &str, tokens: usize) -> [Decoding; 2] {
    let config: Value =
        serde_json::from_slice(&std::fs::read(checkpoint.join("config.json")).unwrap()).unwrap();
    let construct = |vb: VarBuilder| Decoder::new(&config, vb);
    let loader = Loader::open(checkpoint)
        .unwrap()
        .max_memory(format!("{card},cpu=128GiB").parse().unwrap());
    let time = |loader: Loader| {
        let gpus = timed_machine(card);
        let mut model: Loaded<Decoder> = loader.max_pinned(0).load(construct).unwrap();
        let token = Tensor::new(&[0u32], model.input_device()).unwrap();
        let mut step = || {
            model
                .forward(&token)?
                .argmax(D::Minus1)?
                .to_vec1::<u32>()
                .map(drop)
        };
        fastrand::seed(1);
        step().unwrap();
        let seconds = seconds(&gpus, || (0..tokens).try_for_each(|_| step()));
        let stack = model
            .plan()
            .units()
            .iter()
            .filter(|unit| unit.name.contains("layers"));
        Decoding {
            attentions: stack.filter(|unit| unit.stored == Place::Gpu(0)).count(),
            seconds: seconds / tokens as f64,
            uploaded: gpus.report().uploads().bytes / tokens as u64,
            estimated: model
                .plan()
                .speed()
                .expect("the card is known")
                .decode
                .recip(),
        }
    };
    [false, true].map(|is_whole| time(loader.clone().whole_layers(is_whole)))
}
