//! The modules that share the token embedding, which a checkpoint stores once under one name.

use serde_json::Value;

use super::order::{Stage, is_tower, stage};
use crate::config::{WIDTHS, class, class_generates, flag, number};
use crate::paths::is_under;
use crate::{Description, TensorSpec, Unit};

/// transformers' names for the users of a tied embedding.
pub(crate) struct TiedModules<'a> {
    pub embedding: &'a TensorSpec,
    /// The encoder's and the decoder's lookups, when the embedding is stored as `shared`.
    pub inputs: Vec<String>,
    pub head: Option<&'static str>,
}

pub(crate) fn tied_modules(description: &Description) -> Option<TiedModules<'_>> {
    let config = description.config.as_ref();
    let vocabulary = number(config, &["vocab_size"]);
    let outside_stacks = || {
        let units = description.units.iter().filter(|unit| unit.stack.is_none());
        units.flat_map(Unit::weights)
    };
    let is_in = |tensor: &TensorSpec, wanted| {
        tensor
            .key
            .split('.')
            .any(|part| stage(part, false) == wanted)
    };
    // Some models have a second, wider table, with a row of inputs for each layer.
    let final_norm = || outside_stacks().find(|t| t.shape.len() == 1 && is_in(t, Stage::Norm));
    let width = number(config, &WIDTHS).or_else(|| Some(final_norm()?.shape[0] as f64));
    let embedding = outside_stacks()
        .filter(|t| t.shape.len() == 2 && is_in(t, Stage::Embedding) && !is_in(t, Stage::Head))
        .min_by_key(|t| {
            (
                Some(t.shape[0] as f64) != vocabulary,
                Some(t.shape[1] as f64) != width,
                t.key.contains("per_layer"),
                std::cmp::Reverse(t.bytes),
            )
        })?;

    let mut inputs = Vec::new();
    if let Some(root) = embedding.key.strip_suffix("shared.weight") {
        for side in [format!("{root}encoder"), format!("{root}decoder")] {
            let mut weights = description.units.iter().flat_map(Unit::weights);
            if weights.any(|weight| is_under(&weight.key, &side)) {
                inputs.push(format!("{side}.embed_tokens"));
            }
        }
    }

    let stores_head = outside_stacks().any(|t| {
        is_in(t, Stage::Head)
            && !is_tower(&t.key)
            && t.shape.len() == 2
            && t.shape.contains(&embedding.shape[0])
            && !t.key.contains("bias")
    });
    let head = config
        .filter(|config| !stores_head && ties_head(config))
        .map(|config| match config["model_type"].as_str() {
            // What every GGUF file calls the two.
            _ if embedding.key == "token_embd.weight" => "output",
            Some("whisper" | "moonshine") => "proj_out",
            _ if outside_stacks().any(|t| is_under(&t.key, "cls")) => "cls",
            _ => "lm_head",
        });
    Some(TiedModules {
        embedding,
        inputs,
        head,
    })
}

/// Whether the model predicts tokens through its embedding. transformers ties by default.
fn ties_head(config: &Value) -> bool {
    // The head belongs to the outer model, so its setting comes first.
    let tied =
        (config["tie_word_embeddings"].as_bool()).or(flag(Some(config), "tie_word_embeddings"));
    match class(Some(config)) {
        Some(class) => {
            tied != Some(false) && (class_generates(Some(config)) || class.contains("MaskedLM"))
        }
        None => tied == Some(true),
    }
}

/// Gives each user of a tied embedding a unit that holds it.
pub(super) fn add_tied_units(description: &mut Description) {
    let Some(TiedModules {
        embedding,
        mut inputs,
        head,
    }) = tied_modules(description)
    else {
        return;
    };
    let embedding = embedding.clone();
    let units = &mut description.units;
    inputs.retain(|input| {
        !units
            .iter()
            .any(|unit| is_under(input, &unit.name) || is_under(&unit.name, input))
    });
    if !inputs.is_empty() {
        // `shared` is never called itself.
        units.retain(|unit| unit.tensors != std::slice::from_ref(&embedding));
    }
    for name in inputs.iter().map(String::as_str).chain(head) {
        match units.iter_mut().find(|unit| is_under(&unit.name, name)) {
            Some(unit) => unit.tensors.push(embedding.clone()),
            None => units.push(Unit::new(name, vec![embedding.clone()])),
        }
    }
}
