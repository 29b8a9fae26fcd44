//! How far back each layer attends, by `config.json`.

use serde_json::Value;

use crate::config::{flag, number, setting};

/// The tokens that a layer needs.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Reach<'a> {
    All,
    /// A sliding window or a chunk of this many.
    Window(f64),
    /// None of its own: it reads the cache of an earlier layer.
    Borrowed,
    /// The config gives a window, but not the layers that have it.
    Unstated,
    /// The config names a kind of layer that this does not know.
    Unknown(&'a str),
}

/// A config leaves out what equals its class's default. This is that default in transformers 5.27: every so many
/// layers, one has no window.
fn default_period(model_type: &str) -> Option<usize> {
    Some(match model_type.trim_end_matches("_text") {
        "gemma2" | "gpt_oss" | "vaultgemma" => 2,
        "afmoe" | "cohere2" | "exaone4" | "llama4" | "olmo3" => 4,
        "gemma3n" => 5,
        "gemma3" | "gemma4" => 6,
        "ministral" | "mistral" | "mixtral" | "phi3" | "phimoe" | "starcoder2" => usize::MAX,
        _ => return None,
    })
}

/// The reach of layer `index` in a stack of `count`.
pub(super) fn reach(config: Option<&Value>, index: usize, count: usize) -> Reach<'_> {
    let size = |key| number(config, &[key]);
    if size("num_kv_shared_layers").is_some_and(|shared| index as f64 + shared >= count as f64) {
        return Reach::Borrowed;
    }
    let sliding =
        size("sliding_window").filter(|_| flag(config, "use_sliding_window") != Some(false));
    let chunk = size("attention_chunk_size");
    let within = |window: Option<f64>| window.map_or(Reach::All, Reach::Window);
    let listed = |key| setting(config, &[key])?.get(index);
    if let Some(kind) = listed("layer_types").and_then(Value::as_str) {
        return match kind {
            "sliding_attention" => within(sliding),
            "chunked_attention" => within(chunk),
            "full_attention" | "attention" | "hybrid" => Reach::All,
            other => Reach::Unknown(other),
        };
    }
    let Some(window) = sliding.or(chunk) else {
        return Reach::All;
    };
    let periods = [
        "sliding_window_pattern",
        "_sliding_window_pattern",
        "no_rope_layer_interval",
    ];
    let period = (number(config, &periods).map(|period| period as usize))
        .or_else(|| default_period(setting(config, &["model_type"])?.as_str()?));
    let has_window = match (
        listed("no_rope_layers"),
        setting(config, &["max_window_layers"]),
    ) {
        (Some(rotates), _) if sliding.is_none() => rotates != 0,
        (_, Some(first)) if first.is_u64() => first.as_u64() <= Some(index as u64),
        _ => match period {
            Some(period) => index % period != period - 1,
            None => return Reach::Unstated,
        },
    };
    within(has_window.then_some(window))
}

/// Whether the config lists layer `index` as one with attention.
pub(super) fn is_listed_as_attention(config: Option<&Value>, index: usize) -> bool {
    let kinds = setting(config, &["layer_types", "layers_block_type"]);
    let kind = kinds.and_then(|kinds| kinds[index].as_str());
    matches!(
        kind,
        Some("hybrid" | "attention" | "full_attention" | "sliding_attention")
    )
}
