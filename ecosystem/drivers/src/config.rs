//! One small model, under every name that the families' configs have for its sizes.

use serde::de::DeserializeOwned;
use serde_json::Value;

/// The width of the residual stream.
pub const WIDTH: usize = 32;
/// The width inside a feed-forward layer.
pub const INNER: usize = 64;
/// The attention heads.
pub const HEADS: usize = 4;
/// The layers of a stack.
pub const LAYERS: usize = 6;
/// The size of the vocabulary.
pub const VOCAB: usize = 48;
/// The longest sequence.
pub const CONTEXT: usize = 64;
/// The side of an image.
pub const IMAGE: usize = 16;
/// The side of a patch.
pub const PATCH: usize = 4;

fn defaults() -> Vec<(&'static str, Value)> {
    vec![
        (
            "hidden_size d_model dim n_embd projection_dim encoder_hidden_size cross_attention_hidden_size",
            WIDTH.into(),
        ),
        (
            "attention_hidden_size image_text_hidden_size decoder_hidden_size out_hidden_size",
            WIDTH.into(),
        ),
        (
            "intermediate_size n_inner d_ff hidden_dim ffn_dim ffn_hidden_size encoder_ffn_dim decoder_ffn_dim",
            INNER.into(),
        ),
        (
            "num_attention_heads num_heads n_head n_heads encoder_attention_heads decoder_attention_heads",
            HEADS.into(),
        ),
        (
            "num_key_value_heads multi_query_group_num",
            (HEADS / 2).into(),
        ),
        (
            "head_dim head_size d_kv kv_channels query_pre_attn_scalar",
            (WIDTH / HEADS).into(),
        ),
        (
            "num_hidden_layers num_layers n_layer n_layers depth encoder_layers decoder_layers max_window_layers",
            LAYERS.into(),
        ),
        ("vocab_size padded_vocab_size", VOCAB.into()),
        (
            "max_position_embeddings n_positions seq_length sliding_window max_target_positions",
            CONTEXT.into(),
        ),
        ("image_size", IMAGE.into()),
        ("patch_size", PATCH.into()),
        ("num_channels", 3.into()),
        ("num_experts num_local_experts n_routed_experts", 4.into()),
        (
            "moe_intermediate_size shared_expert_intermediate_size",
            16.into(),
        ),
        ("num_experts_per_tok type_vocab_size", 2.into()),
        (
            "decoder_sparse_step pad_vocab_size_multiple initializer_factor",
            1.into(),
        ),
        (
            "pad_token_id bos_token_id eos_token_id forced_eos_token_id decoder_start_token_id",
            0.into(),
        ),
        (
            "dropout dropout_rate hidden_dropout hidden_dropout_prob attention_dropout activation_dropout",
            0.into(),
        ),
        (
            "attention_probs_dropout_prob decoder_layerdrop initializer_range init_std",
            0.into(),
        ),
        (
            "rms_norm_eps layer_norm_eps layer_norm_epsilon layernorm_epsilon norm_eps norm_epsilon",
            1e-5.into(),
        ),
        (
            "rope_theta rope_local_base_freq global_rope_theta local_rope_theta",
            1e4.into(),
        ),
        (
            "hidden_act hidden_activation activation activation_function projector_hidden_act",
            "gelu".into(),
        ),
        (
            "use_cache norm_topk_prob qkv_bias scale_embedding is_encoder_decoder",
            true.into(),
        ),
        (
            "attention_bias mlp_bias use_bias use_flash_attn use_sliding_window tie_word_embeddings",
            false.into(),
        ),
    ]
}

/// The small model's settings, with these changes. A null removes a setting.
pub fn with(changes: Value) -> Value {
    let mut settings = serde_json::Map::new();
    for (names, value) in defaults() {
        settings.extend(names.split(' ').map(|name| (name.into(), value.clone())));
    }
    settings.extend(changes.as_object().cloned().unwrap_or_default());
    settings.retain(|_, value| !value.is_null());
    settings.into()
}

/// Reads a config.
pub fn parse<T: DeserializeOwned>(settings: Value) -> T {
    serde_json::from_value(settings).expect("the driver gives every setting")
}

/// A config of any type: the small model, with the given settings changed.
macro_rules! small {
    ($($changes:tt)*) => {
        $crate::config::parse($crate::config::with(serde_json::json!({$($changes)*})))
    };
}

/// The same as JSON, for a config inside another.
macro_rules! nested {
    ($($changes:tt)*) => {
        $crate::config::with(serde_json::json!({$($changes)*}))
    };
}

pub(crate) use {nested, small};
