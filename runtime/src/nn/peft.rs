//! The settings of LoRA adapters, as PEFT stores them.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use shardable_checkpoint::{Checkpoint, read_json};

use super::{Lora, PeftNames};
use crate::error::{Error, Result};

pub(crate) const PEFT_CONFIG: &str = "adapter_config.json";
pub(crate) const PEFT_WEIGHTS: &str = "adapter_model.safetensors";

/// Settings that change nothing in what stored adapters compute, or whose effect the tensors themselves show.
const HARMLESS: [&str; 15] = [
    "auto_mapping",
    "base_model_name_or_path",
    "eva_config",
    "exclude_modules",
    "inference_mode",
    "layers_pattern",
    "layers_to_transform",
    "lora_dropout",
    "megatron_core",
    "modules_to_save",
    "peft_version",
    "qalora_group_size",
    "revision",
    "target_modules",
    "task_type",
];

/// Whether a setting leaves the adapters plain ones, on unchanged base weights. An unknown one must be switched off.
fn is_honoured(name: &str, value: &Value) -> bool {
    match (name, value) {
        ("r" | "lora_alpha", _) | ("use_rslora" | "init_lora_weights", Value::Bool(_)) => true,
        ("peft_type", kind) => kind == "LORA",
        ("bias", Value::String(kind)) => kind == "none",
        // The others, such as PiSSA and OLoRA, change the base weights too.
        ("init_lora_weights", Value::String(kind)) => {
            ["gaussian", "eva", "orthogonal"].contains(&&**kind)
        }
        (_, Value::Null | Value::Bool(false)) => true,
        (_, Value::Array(items)) if items.is_empty() => true,
        (_, Value::Object(entries)) if entries.is_empty() => true,
        _ => HARMLESS.contains(&name),
    }
}

/// The settings and the tensors of the adapters in a folder.
pub(crate) fn adapters_in(folder: &Path) -> Result<(Lora, Checkpoint)> {
    let folder = if folder.is_file() {
        folder.parent().unwrap_or(folder)
    } else {
        folder
    };
    let path = folder.join(PEFT_CONFIG);
    let config = read_json(&path)?;
    let refuse = |cause: String| Err(Error::refused_file(&path, cause));
    let settings = config.as_object().into_iter().flatten();
    let unknown: Vec<_> = (settings.filter(|(name, value)| !is_honoured(name, value)))
        .map(|(name, value)| format!("`{name}: {value}`"))
        .collect();
    if !unknown.is_empty() {
        return refuse(format!(
            "only plain LoRA is supported, and these adapters have {}. Convert them to plain LoRA with PEFT, or load \
             the checkpoint that its `merge_and_unload` gives",
            unknown.join(" and ")
        ));
    }
    let (Some(rank @ 1..), Some(alpha)) = (config["r"].as_u64(), config["lora_alpha"].as_f64())
    else {
        return refuse("it needs a positive `r` and a `lora_alpha`".into());
    };
    let stabilised = if config["use_rslora"] == true {
        (rank as f64).sqrt()
    } else {
        1.
    };
    let lora = Lora::new(rank as usize).alpha(alpha * stabilised);
    Ok((lora, Checkpoint::open(folder.join(PEFT_WEIGHTS))?))
}

/// The config of adapters on `base`.
pub(crate) fn peft_config(lora: &Lora, base: &Checkpoint, names: &PeftNames) -> Value {
    json!({
        "peft_type": "LORA",
        "task_type": base.config().and_then(task_type),
        "base_model_name_or_path": base.files().first().and_then(|file| origin(file)),
        "r": lora.rank,
        "lora_alpha": lora.alpha,
        "target_modules": names.target_modules,
        "modules_to_save": (!names.modules_to_save.is_empty()).then_some(&names.modules_to_save),
    })
}

/// What tells PEFT's `AutoPeftModel` which class to load.
fn task_type(config: &Value) -> Option<&'static str> {
    let class = config["architectures"][0].as_str()?;
    let tasks = [
        ("SequenceClassification", "SEQ_CLS"),
        ("TokenClassification", "TOKEN_CLS"),
        ("QuestionAnswering", "QUESTION_ANS"),
        ("CausalLM", "CAUSAL_LM"),
        ("LMHead", "CAUSAL_LM"),
        (
            "ConditionalGeneration",
            if config["is_encoder_decoder"] == true {
                "SEQ_2_SEQ_LM"
            } else {
                "CAUSAL_LM"
            },
        ),
    ];
    tasks
        .into_iter()
        .find_map(|(word, task)| class.contains(word).then_some(task))
}

/// The Hub id of a file in the Hub's cache, and otherwise its folder.
fn origin(file: &Path) -> Option<String> {
    let folder: PathBuf = std::path::absolute(file).ok()?.parent()?.into();
    let cached = folder
        .ancestors()
        .nth(2)
        .and_then(|it| it.file_name()?.to_str()?.strip_prefix("models--"));
    Some(cached.map_or_else(
        || folder.to_string_lossy().into_owned(),
        |id| id.replace("--", "/"),
    ))
}
