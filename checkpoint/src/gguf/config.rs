//! A GGUF file's metadata, in the words of a `config.json`.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use crate::Entry;

/// Each key after the architecture's name, and what transformers calls it.
const SIZES: [(&str, &str); 14] = [
    ("block_count", "num_hidden_layers"),
    ("context_length", "max_position_embeddings"),
    ("embedding_length", "hidden_size"),
    ("feed_forward_length", "intermediate_size"),
    ("attention.head_count", "num_attention_heads"),
    ("attention.head_count_kv", "num_key_value_heads"),
    ("attention.key_length", "head_dim"),
    ("attention.sliding_window", "sliding_window"),
    ("attention.kv_lora_rank", "kv_lora_rank"),
    ("attention.shared_kv_layers", "num_kv_shared_layers"),
    ("ssm.state_size", "state_size"),
    ("nextn_predict_layers", "num_nextn_predict_layers"),
    ("expert_count", "num_experts"),
    ("expert_used_count", "num_experts_per_tok"),
];

/// Builds a config from the metadata. Returns `None` if that has no sizes, as in files that candle's own tools write.
pub(super) fn config(
    metadata: &Map<String, Value>,
    tensors: &BTreeMap<String, Entry>,
) -> Option<Value> {
    let architecture = metadata.get("general.architecture")?.as_str()?;
    let setting = |key: &str| metadata.get(&format!("{architecture}.{key}"));
    // A size that differs from layer to layer is a list, and its largest stands for all.
    let size = |value: &Value| match value {
        Value::Array(sizes) => sizes.iter().filter_map(Value::as_u64).max(),
        size => size.as_u64(),
    };
    let sizes = SIZES.iter().filter_map(|(key, name)| {
        let size = size(setting(key)?).filter(|size| *size > 0)?;
        Some(((*name).to_owned(), size.into()))
    });
    let mut config = Value::Object(Some(sizes.collect::<Map<_, _>>()).filter(|c| !c.is_empty())?);
    config["model_type"] = architecture.into();
    // Here the count of layers includes those that only draft further tokens.
    let counts = ["num_hidden_layers", "num_nextn_predict_layers"].map(|key| config[key].as_u64());
    if let [Some(all), Some(drafting)] = counts {
        config["num_hidden_layers"] = all.saturating_sub(drafting).into();
    }
    let is_causal = setting("attention.causal") != Some(&Value::Bool(false));
    if !is_causal {
        config["is_causal"] = false.into();
    }
    if let Some(Entry { shape, .. }) = tensors.get("token_embd.weight").filter(|_| is_causal) {
        config["vocab_size"] = json!(shape.first());
        config["tie_word_embeddings"] = (!tensors.contains_key("output.weight")).into();
    }
    if tensors.values().any(Entry::is_in_blocks) {
        config["quantization_config"] = json!({"quant_method": "gguf"});
    }
    Some(config)
}
