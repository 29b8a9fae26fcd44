//! Estimates a workload's memory from tensor shapes and `config.json`.
//!
//! The figures are those of a transformer written with candle's ordinary operations, each of which
//! allocates its result. They are counted in tensors of a few shapes, and err on the high side.

use serde_json::Value;

use crate::demand::Need;
use crate::model::Model;
use crate::{Description, TensorSpec, Unit, Workload};

/// The first of these settings that the config has, at its top or in its text model's part.
pub(crate) fn setting<'a>(config: Option<&'a Value>, keys: &[&str]) -> Option<&'a Value> {
    let scopes = [config?, &config?["text_config"]];
    let mut values = scopes
        .into_iter()
        .flat_map(|scope| keys.iter().map(move |&key| &scope[key]));
    values.find(|value| !value.is_null())
}

/// Packed weights have no gradients, so such a model can only train adapters.
pub(crate) fn is_quantized(description: &Description) -> bool {
    setting(description.config.as_ref(), &["quantization_config"]).is_some()
        || (description.units.iter().flat_map(Unit::weights)).any(|w| w.key.ends_with(".qweight"))
}

/// The sizes of a transformer, in elements.
struct Dims {
    element_bytes: f64,
    hidden: f64,
    heads: f64,
    head_dim: f64,
    kv_heads: f64,
    feed_forward: f64,
    vocabulary: Option<f64>,
    generates: bool,
}

fn matrices(unit: &Unit) -> impl Iterator<Item = &TensorSpec> {
    unit.weights().filter(|weight| weight.shape.len() >= 2)
}

impl Dims {
    fn new(description: &Description) -> Self {
        let config = description.config.as_ref();
        let number = |keys: &[&str]| setting(config, keys)?.as_f64().filter(|&n| n >= 1.0);
        let size = |unit: &&Unit| unit.weights().map(|weight| weight.bytes).sum::<u64>();
        let layer = description
            .units
            .iter()
            .max_by_key(|unit| (unit.stack.is_some(), size(unit)));
        let weights = || layer.into_iter().flat_map(Unit::weights);
        let sides = || {
            layer
                .into_iter()
                .flat_map(matrices)
                .flat_map(|w| w.shape[..2].to_vec())
        };

        let norm = weights().find(|w| w.shape.len() == 1 && w.key.to_lowercase().contains("norm"));
        let hidden = number(&["hidden_size", "d_model", "n_embd", "dim"])
            .or(norm.map(|norm| norm.shape[0] as f64))
            .or(sides().min().map(|side| side as f64))
            .unwrap_or(1.0)
            .max(1.0);
        let heads = [
            "num_attention_heads",
            "num_heads",
            "n_head",
            "n_heads",
            "decoder_attention_heads",
        ];
        // Without a config, assume small heads, which have the most scores.
        let heads = number(&heads).unwrap_or((hidden / 64.0).ceil());
        let head_dim = number(&["head_dim", "d_kv"]).unwrap_or(hidden / heads);
        let keys = weights().find(|w| w.shape.len() == 2 && w.key.ends_with("k_proj.weight"));
        let kv_heads = number(&["num_key_value_heads", "num_kv_heads"])
            .or(keys.map(|keys| keys.shape[0] as f64 / head_dim))
            .unwrap_or(heads);
        let feed_forward = number(&[
            "intermediate_size",
            "d_ff",
            "decoder_ffn_dim",
            "ffn_dim",
            "n_inner",
        ])
        .or(sides().max().map(|side| side as f64))
        .unwrap_or(4.0 * hidden);
        let stored = norm.or(weights().next()).map(|weight| {
            let elements: f64 = weight.shape.iter().map(|&dim| dim as f64).product();
            (weight.bytes as f64 / elements.max(1.0)).clamp(2.0, 8.0)
        });
        let vocabulary = number(&["vocab_size"]);
        Self {
            element_bytes: description
                .element_bytes
                .map(f64::from)
                .or(stored)
                .unwrap_or(4.0),
            hidden,
            heads,
            head_dim,
            kv_heads,
            feed_forward,
            vocabulary,
            generates: config.is_none() || vocabulary.is_some(),
        }
    }
}

/// The bytes of the tensors that a layer works with.
struct Tensors {
    hidden: f64,
    queries: f64,
    keys: f64,
    scores: f64,
    mask: f64,
    wide: f64,
}

impl Tensors {
    fn new(dims: &Dims, workload: Workload) -> Self {
        let length = workload.length as f64;
        let row = workload.batch as f64 * length * dims.element_bytes;
        let stored_scores = if workload.fused_attention {
            0.0
        } else {
            length
        };
        Self {
            hidden: row * dims.hidden,
            queries: row * dims.heads * dims.head_dim,
            keys: row * dims.kv_heads * dims.head_dim,
            scores: row * dims.heads * stored_scores,
            mask: row * stored_scores,
            wide: row * dims.feed_forward,
        }
    }
}

pub(crate) fn needs(model: &Model, workload: Workload, trains_all: bool) -> Vec<Need> {
    let description = model.description;
    let dims = Dims::new(description);
    let t = Tensors::new(&dims, workload);
    let units = &description.units;
    let last_layer = units.iter().rposition(|unit| unit.stack.is_some());
    let need = |(index, unit): (usize, &Unit)| {
        let is_last = units[index + 1..]
            .iter()
            .all(|unit| matrices(unit).next().is_none());
        let mut need = match matrices(unit).map(|w| w.shape[0].max(w.shape[1])).max() {
            Some(_)
                if unit.stack.is_some() || (last_layer.is_none() && matrices(unit).count() > 2) =>
            {
                layer(unit, &dims, &t, workload)
            }
            Some(side) if is_last => head(unit, side as f64, &dims, &t, workload),
            _ => Need {
                retained: if workload.is_training() {
                    8.0 * t.hidden
                } else {
                    0.0
                },
                transient: 3.0 * t.hidden + t.mask,
            },
        };
        if workload.is_training() {
            let bytes = || unit.weights().map(|weight| weight.bytes as f64);
            // An optimizer step makes several temporaries the size of the weight that it updates.
            need.transient = need.transient.max(12.0 * bytes().fold(0.0, f64::max));
            if !trains_all && !is_quantized_unit(unit) {
                // candle's backward pass also computes, and keeps, the gradients of frozen operands.
                let own = model.own[index];
                need.retained += bytes().sum::<f64>() - own.trainable as f64;
            }
        }
        need
    };
    units.iter().enumerate().map(need).collect()
}

fn is_quantized_unit(unit: &Unit) -> bool {
    unit.weights()
        .any(|weight| weight.key.ends_with(".qweight"))
}

fn layer(unit: &Unit, dims: &Dims, t: &Tensors, workload: Workload) -> Need {
    let named = |words: &[&str]| {
        unit.weights()
            .any(|weight| words.iter().any(|word| weight.key.contains(word)))
    };
    let attentions = if named(&["EncDecAttention", "encoder_attn", "cross_att", "crossatt"]) {
        2.0
    } else {
        1.0
    };
    let attention = 3.0 * t.scores + 5.0 * t.queries + 2.0 * t.keys;
    let feed_forward = 3.0 * t.wide + 2.0 * t.hidden;
    if workload.is_training() {
        return Need {
            retained: attentions * (6.0 * t.scores + 12.0 * t.queries)
                + 4.0 * t.wide
                + 20.0 * t.hidden,
            transient: 2.0 * attention.max(feed_forward) + t.mask,
        };
    }
    let caches = dims.generates && !unit.name.split('.').any(|part| part == "encoder");
    Need {
        retained: if caches {
            attentions * 2.0 * t.keys
        } else {
            0.0
        },
        transient: attention.max(feed_forward) + 4.0 * t.hidden + t.mask,
    }
}

fn head(unit: &Unit, longest_side: f64, dims: &Dims, t: &Tensors, workload: Workload) -> Need {
    let outputs = matrices(unit)
        .last()
        .map_or(0.0, |weight| weight.shape[0] as f64);
    let outputs = if dims.vocabulary.is_some_and(|v| longest_side >= v) {
        longest_side
    } else {
        outputs
    };
    let positions = if workload.all_logits {
        workload.length
    } else {
        1
    };
    let logits = workload.batch as f64 * positions as f64 * outputs;
    // Logits are widened to f32 for sampling or for a loss.
    let widened = logits * (dims.element_bytes + 4.0);
    match workload.is_training() {
        true => Need {
            retained: widened + 3.0 * 4.0 * logits,
            transient: 6.0 * 4.0 * logits,
        },
        false => Need {
            retained: 0.0,
            transient: widened + 2.0 * t.hidden + t.mask,
        },
    }
}
