//! Text generators whose layers hold their own caches.

use super::prelude::*;

fn glm() -> serde_json::Value {
    nested!("rmsnorm": true, "apply_residual_connection_post_layernorm": false, "post_layer_norm": true,
        "add_bias_linear": false, "add_qkv_bias": true, "bias_dropout_fusion": true, "multi_query_attention": true,
        "apply_query_key_layer_scaling": true, "attention_softmax_in_fp32": true, "fp32_residual_connection": false)
}

#[cfg(feature = "based")]
pub fn based() {
    // With more heads, its attention gives cuBLAS a layout that candle refuses.
    let config = small!("alt_mixer_layers": [1, 4], "alt_mixer_2_layers": [2, 5],
        "alt_mixer": {"num_heads": HEADS, "feature_dim": 4, "feature_map": {"input_dim": 4}},
        "n_head": 1,
        "alt_mixer_2": {"num_heads": 1, "window_size": 8});
    drive(
        |vb| models::based::Model::new(&config, vb),
        |model, on| on.generate(|ids, at| model.forward(ids, at)),
    );
}

#[cfg(feature = "bigcode")]
pub fn bigcode() {
    use models::bigcode::{Config, GPTBigCode};
    let config = || Config {
        vocab_size: VOCAB,
        max_position_embeddings: CONTEXT,
        num_hidden_layers: LAYERS,
        hidden_size: WIDTH,
        n_inner: Some(INNER),
        num_attention_heads: HEADS,
        ..Config::starcoder_1b()
    };
    case("").grows_with("the attention mask").drive(
        |vb| GPTBigCode::load(vb, config()),
        |model, on| on.generate(|ids, at| model.forward(ids, at)),
    );
}

#[cfg(feature = "chatglm")]
pub fn chatglm() {
    // With more heads, its attention gives cuBLAS a layout that candle refuses.
    use models::chatglm::{Config, Model};
    let config = Config {
        num_layers: LAYERS,
        padded_vocab_size: VOCAB,
        hidden_size: WIDTH,
        ffn_hidden_size: INNER,
        kv_channels: WIDTH,
        num_attention_heads: 1,
        multi_query_group_num: 1,
        seq_length: CONTEXT,
        ..Config::glm3_6b()
    };
    drive(
        |vb| Model::new(&config, vb),
        |model, on| on.generate(|ids, _| model.forward(ids)),
    );
}

#[cfg(feature = "codegeex4_9b")]
pub fn codegeex4_9b() {
    drive(
        |vb| models::codegeex4_9b::Model::new(&parse(glm()), vb),
        |model, on| on.generate(|ids, _| model.forward(ids)),
    );
}

#[cfg(feature = "deepseek2")]
pub fn deepseek2() {
    let config = small!("num_key_value_heads": HEADS, "n_shared_experts": 1, "first_k_dense_replace": 1,
        "q_lora_rank": 16,
        "kv_lora_rank": 16, "qk_rope_head_dim": 8, "qk_nope_head_dim": 8, "v_head_dim": 8,
            "norm_topk_prob": false, "n_group": 1, "topk_group": 1);
    drive(
        |vb| models::deepseek2::DeepSeekV2::new(&config, vb),
        |model, on| on.generate(|ids, at| model.forward(ids, at)),
    );
}

#[cfg(feature = "falcon")]
pub fn falcon() {
    let config = || small!("alibi": false, "new_decoder_architecture": false, "multi_query": true,
        "parallel_attn": true, "bias": false);
    drive(
        |vb| models::falcon::Falcon::load(vb, config()),
        |model, on| on.generate(|ids, _| model.forward(ids)),
    );
}

#[cfg(feature = "gemma")]
pub fn gemma() {
    drive(
        |vb| models::gemma::Model::new(false, &small!("hidden_act": null), vb),
        |model, on| on.generate(|ids, at| model.forward(ids, at)),
    );
}

#[cfg(feature = "gemma2")]
pub fn gemma2() {
    drive(
        |vb| models::gemma2::Model::new(false, &small!(), vb),
        |model, on| on.generate(|ids, at| model.forward(ids, at)),
    );
}

#[cfg(feature = "gemma3")]
pub fn gemma3() {
    drive(
        |vb| {
            models::gemma3::Model::new(
                false,
                &small!("sliding_window": 8, "sliding_window_pattern": 2, "num_key_value_heads": 1),
                vb,
            )
        },
        |model, on| on.generate(|ids, at| model.forward(ids, at)),
    );
}

#[cfg(feature = "glm4")]
pub fn glm4() {
    drive(
        |vb| models::glm4::Model::new(&parse(glm()), vb),
        |model, on| on.generate(|ids, _| model.forward(ids)),
    );
}

#[cfg(feature = "glm4_new")]
pub fn glm4_new() {
    drive(
        |vb| models::glm4_new::ModelForCausalLM::new(&small!(), vb),
        |model, on| on.generate(|ids, at| model.forward(ids, at)),
    );
}

#[cfg(feature = "helium")]
pub fn helium() {
    drive(
        |vb| models::helium::Model::new(&small!(), vb),
        |model, on| on.generate(|ids, at| model.forward(ids, at)),
    );
}

#[cfg(feature = "mistral")]
pub fn mistral() {
    drive(
        |vb| models::mistral::Model::new(&small!(), vb),
        |model, on| on.generate(|ids, at| model.forward(ids, at)),
    );
}

#[cfg(feature = "mixformer")]
pub fn mixformer() {
    drive(
        |vb| models::mixformer::MixFormerSequentialForCausalLM::new(&small!("rotary_dim": 4), vb),
        |model, on| on.generate(|ids, _| model.forward(ids)),
    );
}

#[cfg(feature = "mixtral")]
pub fn mixtral() {
    drive(
        |vb| models::mixtral::Model::new(&small!(), vb),
        |model, on| on.generate(|ids, at| model.forward(ids, at)),
    );
}

#[cfg(feature = "mpt")]
pub fn mpt() {
    use models::mpt::{Config, Model};
    drive(
        |vb| Model::new(&Config::replit_code_v1_5_3b(), vb),
        |model, on| on.generate(|ids, _| model.forward(ids)),
    );
}

#[cfg(feature = "olmo")]
pub fn olmo() {
    drive(
        |vb| models::olmo::Model::new(&small!("tie_word_embeddings": true), vb),
        |model, on| on.generate(|ids, at| model.forward(ids, at)),
    );
}

#[cfg(feature = "olmo2")]
pub fn olmo2() {
    drive(
        |vb| models::olmo2::Model::new(&small!(), vb),
        |model, on| on.generate(|ids, at| model.forward(ids, at)),
    );
}

#[cfg(feature = "phi")]
pub fn phi() {
    drive(
        |vb| {
            models::phi::Model::new(
                &small!("partial_rotary_factor": 0.5, "qk_layernorm": false),
                vb,
            )
        },
        |model, on| on.generate(|ids, _| model.forward(ids)),
    );
}

#[cfg(feature = "phi3")]
pub fn phi3() {
    drive(
        |vb| models::phi3::Model::new(&small!(), vb),
        |model, on| on.generate(|ids, at| model.forward(ids, at)),
    );
}

#[cfg(feature = "qwen2")]
pub fn qwen2() {
    use models::qwen2::{Model, ModelForCausalLM};
    case("generator").drive(
        |vb| ModelForCausalLM::new(&small!(), vb),
        |model, on| on.generate(|ids, at| model.forward(ids, at)),
    );
    case("masked").drive(
        |vb| Model::new(&small!(), vb),
        |model, on| on.keep(model.forward(&on.prompt()?, 0, Some(&on.per_token(1)?))?),
    );
}

#[cfg(feature = "qwen2_moe")]
pub fn qwen2_moe() {
    drive(
        |vb| models::qwen2_moe::Model::new(&small!(), vb),
        |model, on| on.generate(|ids, at| model.forward(ids, at)),
    );
}

#[cfg(feature = "qwen3")]
pub fn qwen3() {
    drive(
        |vb| models::qwen3::ModelForCausalLM::new(&small!("tie_word_embeddings": true), vb),
        |model, on| on.generate(|ids, at| model.forward(ids, at)),
    );
}

#[cfg(feature = "qwen3_moe")]
pub fn qwen3_moe() {
    case("").dtype(DType::BF16).gpu_only().drive(
        |vb| models::qwen3_moe::ModelForCausalLM::new(&small!(), vb),
        |model, on| on.generate(|ids, at| model.forward(ids, at)),
    );
}

#[cfg(feature = "recurrent_gemma")]
pub(super) fn recurrent_gemma_config() -> models::recurrent_gemma::Config {
    small!("block_types": ["recurrent", "recurrent", "attention"], "attention_window_size": CONTEXT,
        "conv1d_width": 4, "logits_soft_cap": 30, "partial_rotary_factor": 0.5, "max_seq_len": CONTEXT)
}

#[cfg(feature = "recurrent_gemma")]
pub fn recurrent_gemma() {
    let config = recurrent_gemma_config();
    drive(
        |vb| models::recurrent_gemma::Model::new(&config, vb),
        |model, on| on.generate(|ids, at| model.forward(ids, at)),
    );
}

#[cfg(feature = "smol")]
pub fn smol() {
    drive(
        |vb| {
            models::smol::smollm3::ModelForCausalLM::new(
                &small!("no_rope_layer_interval": 4, "tie_word_embeddings": true),
                vb,
            )
        },
        |model, on| on.generate(|ids, at| model.forward(ids, at)),
    );
}

#[cfg(feature = "stable_lm")]
pub fn stable_lm() {
    drive(
        |vb| models::stable_lm::Model::new(&small!("partial_rotary_factor": 0.5), vb),
        |model, on| on.generate(|ids, at| model.forward(ids, at)),
    );
}

#[cfg(feature = "starcoder2")]
pub fn starcoder2() {
    drive(
        |vb| models::starcoder2::Model::new(&small!(), vb),
        |model, on| on.generate(|ids, at| model.forward(ids, at)),
    );
}

#[cfg(feature = "yi")]
pub fn yi() {
    use models::yi::{Config, Model};
    drive(
        |vb| Model::new(&Config::config_6b(), vb),
        |model, on| on.generate(|ids, at| model.forward(ids, at)),
    );
}
