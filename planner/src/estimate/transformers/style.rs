//! What a model's config tells about the code that transformers runs for it.

use crate::config::{number, setting, settings};
use crate::{Description, Workload};

/// The model types whose experts transformers calls with no list of chosen tokens. That is a habit of its code: no
/// setting states it, and other mixtures have weights of the same shapes.
const RUN_EVERY_EXPERT: [&str; 2] = ["llama4", "llama4_text"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Attention {
    /// Flash attention and its like, which need neither scores nor a square mask.
    Fused,
    /// PyTorch's `scaled_dot_product_attention`, which stores no scores but takes a square mask.
    Sdpa,
    /// The scores of every head are tensors.
    Eager,
}

pub(super) struct Style {
    pub attention: Attention,
    /// Nothing says which attention runs, so it is taken to be the default.
    pub assumes_attention: bool,
    pub has_dropout: bool,
    /// The activation is one kernel, and not a formula of which every step is a tensor.
    pub has_plain_activation: bool,
    /// Every token goes through every expert, and the router only weighs the results.
    pub runs_every_expert: bool,
    pub caps_scores: bool,
    pub caps_logits: bool,
    /// The shortest reach of any layer, if some do not attend to every token.
    pub window: Option<f64>,
}

impl Style {
    pub fn new(description: &Description, workload: Workload) -> Self {
        let config = description.config.as_ref();
        let text = |keys: &[&str]| setting(config, keys)?.as_str();
        let has = |key| setting(config, &[key]).is_some();
        let caps_scores = has("attn_logit_softcapping");
        let mut weights = description.units.iter().flat_map(|unit| &unit.tensors);
        let has_sinks = weights.any(|weight| weight.key.ends_with(".sinks"));
        let stated = text(&["_attn_implementation", "attn_implementation"]);
        let attention = match stated {
            _ if workload.fused_attention => Attention::Fused,
            Some(name) if name.contains("flash") || name.contains("flex") => Attention::Fused,
            // SDPA takes a position bias as a mask for each head, which is as large as the scores.
            _ if has("relative_attention_num_buckets") => Attention::Eager,
            Some("sdpa") => Attention::Sdpa,
            None if !caps_scores && !has_sinks => Attention::Sdpa,
            _ => Attention::Eager,
        };
        let activation = text(&[
            "hidden_activation",
            "hidden_act",
            "activation_function",
            "dense_act_fn",
            "activation",
        ]);
        let is_kernel =
            |name| ["silu", "swish", "relu", "gelu", "gelu_pytorch_tanh"].contains(&name);
        Self {
            attention,
            assumes_attention: stated.is_none() && attention == Attention::Sdpa,
            has_dropout: settings(config)
                .any(|(key, value)| key.contains("drop") && value.as_f64() > Some(0.0)),
            has_plain_activation: activation.is_some_and(is_kernel) && !has("swiglu_limit"),
            runs_every_expert: text(&["model_type"])
                .is_some_and(|it| RUN_EVERY_EXPERT.contains(&it)),
            caps_scores,
            caps_logits: has("final_logit_softcapping") || has("logits_soft_cap"),
            window: number(config, &["sliding_window", "attention_chunk_size"]),
        }
    }
}
