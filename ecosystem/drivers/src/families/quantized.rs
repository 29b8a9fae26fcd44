//! The families that read GGUF.

use candle_nn::VarBuilder;

use super::prelude::*;
use crate::checkpoint::{Shapes, shapes_of};
use crate::placed::{open_gguf, quantized};

const HEAD: usize = WIDTH / HEADS;
const KEYS: usize = WIDTH / 2;

/// A file as llama.cpp writes it, for a decoder with separate projections. A tensor with an empty shape is left out.
fn converted(architecture: &str, settings: serde_json::Value, layer: &[(&str, &[usize])],
    rest: &[(&str, &[usize])]) -> Case {
    let usual = json!({"block_count": LAYERS, "context_length": CONTEXT, "embedding_length": WIDTH,
        "feed_forward_length": INNER, "attention.head_count": HEADS, "attention.head_count_kv": HEADS / 2,
        "attention.key_length": HEAD, "attention.value_length": HEAD, "attention.sliding_window": CONTEXT,
        "attention.layer_norm_rms_epsilon": 1e-5, "attention.layer_norm_epsilon": 1e-5,
        "rope.dimension_count": HEAD, "rope.freq_base": 1e4});
    // With no such key, two of the families compute in f16.
    let mut metadata = json!({"general.architecture": architecture, "general.dtype": 0});
    for (key, value) in [usual, settings].iter().flat_map(|all| all.as_object().unwrap()) {
        metadata[format!("{architecture}.{key}")] = value.clone();
    }
    let usual_layer: &[(&str, &[usize])] = &[
        ("attn_norm.weight", &[WIDTH]),
        ("attn_q.weight", &[WIDTH, WIDTH]),
        ("attn_k.weight", &[KEYS, WIDTH]),
        ("attn_v.weight", &[KEYS, WIDTH]),
        ("attn_output.weight", &[WIDTH, WIDTH]),
        ("ffn_norm.weight", &[WIDTH]),
        ("ffn_gate.weight", &[INNER, WIDTH]),
        ("ffn_up.weight", &[INNER, WIDTH]),
        ("ffn_down.weight", &[WIDTH, INNER]),
    ];
    let usual_rest: &[(&str, &[usize])] = &[("token_embd.weight", &[VOCAB, WIDTH]), ("output_norm.weight", &[WIDTH])];
    let mut shapes = Shapes::new();
    for (name, shape) in usual_layer.iter().chain(layer) {
        shapes.extend((0..LAYERS).map(|at| (format!("blk.{at}.{name}"), shape.to_vec())));
    }
    shapes.extend(usual_rest.iter().chain(rest).map(|(name, shape)| ((*name).into(), shape.to_vec())));
    shapes.retain(|_, shape| !shape.is_empty());
    case("").gguf(metadata, shapes)
}

const UNTIED: &[(&str, &[usize])] = &[("output.weight", &[VOCAB, WIDTH])];
const HEAD_NORMS: &[(&str, &[usize])] = &[("attn_q_norm.weight", &[HEAD]), ("attn_k_norm.weight", &[HEAD])];
const POST_NORMS: &[(&str, &[usize])] = &[("post_attention_norm.weight", &[WIDTH]), ("post_ffw_norm.weight", &[WIDTH])];
const BIASES: &[(&str, &[usize])] = &[("attn_q.bias", &[WIDTH]), ("attn_k.bias", &[KEYS]), ("attn_v.bias", &[KEYS])];

/// A file as candle's tools write it: the tensors of the family's dense twin, and no metadata.
fn like<M>(dense: impl Fn(VarBuilder<'static>) -> Result<M>) -> Case {
    let shapes = shapes_of(Shapes::new(), |_, _| false, DType::F32, &|vb| dense(vb).map(drop));
    case("").gguf(json!({}), shapes.expect("the dense twin builds"))
}

/// Drives a decoder that is built by `from_gguf`, with any arguments that it has before and after the usual ones.
macro_rules! decoder {
    ($case:expr, $model:ty $(, before $before:expr)? $(, after $after:expr)?) => {
        $case.drive(
            |vb| {
                let (content, mut file) = open_gguf(&vb)?;
                <$model>::from_gguf($($before,)? content, &mut file, vb.device() $(, $after)?)
            },
            |model, on| on.generate(|ids, at| model.forward(ids, at)),
        )
    };
}

#[cfg(feature = "quantized_blip")]
pub fn quantized_blip() {
    let config = small!("text_config": nested!("is_decoder": true), "vision_config": nested!());
    like(|vb| models::blip::BlipForConditionalGeneration::new(&config, vb)).drive(
        |vb| models::quantized_blip::BlipForConditionalGeneration::new(&config, quantized(&vb)?),
        |model, on| {
            let image = on.image()?.apply(model.vision_model())?;
            on.generate(|ids, _| model.text_decoder().forward(ids, &image))
        },
    );
}

#[cfg(feature = "quantized_blip_text")]
pub fn quantized_blip_text() {
    let config = small!("is_decoder": true);
    like(|vb| models::blip_text::TextLMHeadModel::new(&config, vb)).drive(
        |vb| models::quantized_blip_text::TextLMHeadModel::new(&config, quantized(&vb)?),
        |model, on| {
            let image = on.floats((1, 4, WIDTH))?;
            on.generate(|ids, _| model.forward(ids, &image))
        },
    );
}

#[cfg(feature = "quantized_gemma3")]
pub fn quantized_gemma3() {
    let file = converted("gemma3", json!({}), &[HEAD_NORMS, POST_NORMS].concat(), &[]);
    decoder!(file, models::quantized_gemma3::ModelWeights);
}

#[cfg(feature = "quantized_glm4")]
pub fn quantized_glm4() {
    let fused: &[(&str, &[usize])] = &[("ffn_gate.weight", &[]), ("ffn_up.weight", &[2 * INNER, WIDTH])];
    let file = converted("glm4", json!({}), &[fused, BIASES, POST_NORMS].concat(), UNTIED);
    decoder!(file, models::quantized_glm4::ModelWeights, after DType::F32);
}

#[cfg(feature = "quantized_lfm2")]
pub fn quantized_lfm2() {
    let settings = json!({"attention.head_count_kv": [0, 2, 0, 0, 2, 0], "shortconv.l_cache": 3});
    let convolution: &[(&str, &[usize])] = &[
        ("shortconv.in_proj.weight", &[3 * WIDTH, WIDTH]),
        ("shortconv.out_proj.weight", &[WIDTH, WIDTH]),
        ("shortconv.conv.weight", &[WIDTH, 3]),
    ];
    let file = converted("lfm2", settings, &[convolution, HEAD_NORMS].concat(), &[]);
    decoder!(file, models::quantized_lfm2::ModelWeights);
}

#[cfg(feature = "quantized_llama")]
pub fn quantized_llama() {
    decoder!(converted("llama", json!({}), &[], &[]), models::quantized_llama::ModelWeights);
    let (up, down) = ([INNER, WIDTH], [WIDTH, INNER]);
    let matrices = [("gate", &up[..]), ("up", &up), ("down", &down)];
    let names = (0..4).flat_map(|at| matrices.map(|(name, shape)| (format!("ffn_{name}.{at}.weight"), shape)));
    let names: Vec<_> = names.collect();
    let mut layer: Vec<_> = names.iter().map(|(name, shape)| (name.as_str(), *shape)).collect();
    layer.push(("ffn_gate_inp.weight", &[4, WIDTH]));
    let file = converted("llama", json!({"expert_count": 4, "expert_used_count": 2}), &layer, &[]);
    decoder!(file.named("mixture"), models::quantized_llama::ModelWeights);
}

#[cfg(feature = "quantized_llama2_c")]
pub fn quantized_llama2_c() {
    use models::llama2_c::{Cache, Config, Llama};
    let config = Config::tiny_260k();
    like(|vb| Llama::load(vb, config.clone())).drive(
        |vb| models::quantized_llama2_c::QLlama::load(quantized(&vb)?, config.clone()),
        |model, on| {
            let no_tables = VarBuilder::from_tensors(Default::default(), DType::F32, &on.device);
            let mut cache = Cache::new(true, &config, no_tables)?;
            on.generate(|ids, at| model.forward(ids, at, &mut cache))
        },
    );
}

#[cfg(feature = "quantized_metavoice")]
pub fn quantized_metavoice() {
    let config = super::audio::metavoice_first_stage();
    like(|vb| models::metavoice::transformer::Model::new(&config, vb)).drive(
        |vb| models::quantized_metavoice::transformer::Model::new(&config, quantized(&vb)?),
        |model, on| {
            let speaker = on.floats((1, 1, 8))?;
            on.generate(|ids, at| model.forward(&ids.repeat((2, 1))?, &speaker, at))
        },
    );
}

#[cfg(feature = "quantized_mistral")]
pub fn quantized_mistral() {
    like(|vb| models::mistral::Model::new(&small!(), vb)).drive(
        |vb| models::quantized_mistral::Model::new(&small!(), quantized(&vb)?),
        |model, on| on.generate(|ids, at| model.forward(ids, at)),
    );
}

#[cfg(feature = "quantized_mixformer")]
pub fn quantized_mixformer() {
    let config = small!("rotary_dim": 4);
    like(|vb| models::mixformer::MixFormerSequentialForCausalLM::new(&config, vb)).drive(
        |vb| models::quantized_mixformer::MixFormerSequentialForCausalLM::new(&config, quantized(&vb)?),
        |model, on| on.generate(|ids, _| model.forward(ids)),
    );
}

#[cfg(feature = "quantized_moondream")]
pub fn quantized_moondream() {
    let config = super::multimodal::moondream_config();
    like(|vb| models::moondream::Model::new(&config, vb)).drive(
        |vb| models::quantized_moondream::Model::new(&config, quantized(&vb)?),
        |model, on| {
            let image = on.image_of(28)?.apply(model.vision_encoder())?;
            let start = on.ids((1, 1))?;
            on.keep(model.text_model().forward_with_img(&start, &on.prompt()?, &image)?)?;
            on.decode(0, |ids, _| model.text_model().forward(ids))
        },
    );
}

#[cfg(feature = "quantized_mpt")]
pub fn quantized_mpt() {
    let config = models::mpt::Config::replit_code_v1_5_3b();
    like(|vb| models::mpt::Model::new(&config, vb)).drive(
        |vb| models::quantized_mpt::Model::new(&config, quantized(&vb)?),
        |model, on| on.generate(|ids, _| model.forward(ids)),
    );
}

#[cfg(feature = "quantized_phi")]
pub fn quantized_phi() {
    let layer: &[(&str, &[usize])] = &[
        ("attn_norm.bias", &[WIDTH]),
        ("attn_qkv.weight", &[3 * WIDTH, WIDTH]),
        ("attn_qkv.bias", &[3 * WIDTH]),
        ("attn_output.bias", &[WIDTH]),
        ("ffn_up.bias", &[INNER]),
        ("ffn_down.bias", &[WIDTH]),
    ];
    let biases: &[(&str, &[usize])] = &[("output.bias", &[VOCAB]), ("output_norm.bias", &[WIDTH])];
    let settings = json!({"attention.head_count_kv": HEADS, "rope.dimension_count": 4});
    let file = converted("phi2", settings, layer, &[UNTIED, biases].concat());
    decoder!(file, models::quantized_phi::ModelWeights);
}

#[cfg(feature = "quantized_phi3")]
pub fn quantized_phi3() {
    let fused: &[(&str, &[usize])] = &[
        ("attn_qkv.weight", &[WIDTH + 2 * KEYS, WIDTH]),
        ("ffn_up.weight", &[2 * INNER, WIDTH]),
    ];
    decoder!(converted("phi3", json!({}), fused, UNTIED), models::quantized_phi3::ModelWeights, before false);
}

#[cfg(feature = "quantized_qwen2")]
pub fn quantized_qwen2() {
    decoder!(converted("qwen2", json!({}), BIASES, &[]), models::quantized_qwen2::ModelWeights);
}

#[cfg(feature = "quantized_qwen3")]
pub fn quantized_qwen3() {
    decoder!(converted("qwen3", json!({}), HEAD_NORMS, &[]), models::quantized_qwen3::ModelWeights);
}

#[cfg(feature = "quantized_qwen3_moe")]
pub fn quantized_qwen3_moe() {
    let settings = json!({"expert_count": 4, "expert_used_count": 2, "expert_feed_forward_length": INNER});
    let experts: &[(&str, &[usize])] = &[
        ("ffn_gate_inp.weight", &[4, WIDTH]),
        ("ffn_gate_exps.weight", &[4, INNER, WIDTH]),
        ("ffn_up_exps.weight", &[4, INNER, WIDTH]),
        ("ffn_down_exps.weight", &[4, WIDTH, INNER]),
    ];
    let file = converted("qwen3moe", settings, &[experts, HEAD_NORMS].concat(), UNTIED);
    // Its kernels for a prompt take only 16 bits.
    decoder!(file.gpu_only(), models::quantized_qwen3_moe::GGUFQWenMoE, after DType::F16);
}

#[cfg(feature = "quantized_recurrent_gemma")]
pub fn quantized_recurrent_gemma() {
    let config = super::decoders::recurrent_gemma_config();
    like(|vb| models::recurrent_gemma::Model::new(&config, vb)).drive(
        |vb| models::quantized_recurrent_gemma::Model::new(&config, quantized(&vb)?),
        |model, on| on.generate(|ids, at| model.forward(ids, at)),
    );
}

/// The two versions differ in their layers alone.
macro_rules! rwkv {
    ($dense:ident, $quantized:ident) => {
        let config = small!("num_attention_heads": HEAD, "rescale_every": 2);
        like(|vb| models::$dense::Model::new(&config, vb)).drive(
            |vb| models::$quantized::Model::new(&config, quantized(&vb)?),
            |model, on| {
                let mut state = models::$quantized::State::new(1, &config, &on.device)?;
                on.decode(0, |ids, _| model.forward(ids, &mut state))
            },
        );
    };
}

#[cfg(feature = "quantized_rwkv_v5")]
pub fn quantized_rwkv_v5() {
    rwkv!(rwkv_v5, quantized_rwkv_v5);
}

#[cfg(feature = "quantized_rwkv_v6")]
pub fn quantized_rwkv_v6() {
    rwkv!(rwkv_v6, quantized_rwkv_v6);
}

#[cfg(feature = "quantized_stable_lm")]
pub fn quantized_stable_lm() {
    let config = small!("partial_rotary_factor": 0.5);
    like(|vb| models::stable_lm::Model::new(&config, vb)).drive(
        |vb| models::quantized_stable_lm::Model::new(&config, quantized(&vb)?),
        |model, on| on.generate(|ids, at| model.forward(ids, at)),
    );
}

#[cfg(feature = "quantized_t5")]
pub fn quantized_t5() {
    let config = nested!("relative_attention_num_buckets": 8, "tie_word_embeddings": true);
    like(|vb| models::t5::T5ForConditionalGeneration::load(vb, &parse(config.clone())))
        .grows_with("the relative position bias")
        .drive(
            |vb| models::quantized_t5::T5ForConditionalGeneration::load(quantized(&vb)?, &parse(config.clone())),
            |model, on| {
                let encoded = model.encode(&on.prompt()?)?;
                on.decode(0, |ids, _| model.decode(ids, &encoded))
            },
        );
}
