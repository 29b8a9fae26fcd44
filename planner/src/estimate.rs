//! Estimates a workload's memory from tensor shapes and `config.json`.
//!
//! The figures are those of a transformer written with candle's ordinary operations, each of which
//! allocates its result. They are counted in tensors of a few shapes.

use crate::config::{number, setting};
use crate::demand::{Need, Needs};
use crate::model::Model;
use crate::{Description, Optimizer, TensorKind, TensorSpec, Unit, Workload};

/// Packed weights have no gradients, so such a model can only train adapters.
pub(crate) fn is_quantized(description: &Description) -> bool {
    setting(description.config.as_ref(), &["quantization_config"]).is_some()
        || (description.units.iter().flat_map(Unit::weights)).any(|w| w.key.ends_with(".qweight"))
}

/// Shapes do not tell how many attention heads there are. Without this, each is taken to be 64 wide.
pub(crate) fn stated_heads(description: &Description) -> Option<f64> {
    let keys = [
        "num_attention_heads",
        "num_heads",
        "n_head",
        "n_heads",
        "decoder_attention_heads",
    ];
    number(description.config.as_ref(), &keys)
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
        let number = |keys: &[&str]| number(config, keys);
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
        let heads = stated_heads(description).unwrap_or((hidden / 64.0).ceil());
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
                .map(|bytes| f64::from(bytes.max(1)))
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
    /// What a differentiable norm keeps.
    norm_graph: f64,
    /// How much larger a tensor is in f32.
    to_f32: f64,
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
        let to_f32 = (4.0 / dims.element_bytes).max(1.0);
        Self {
            to_f32,
            norm_graph: (3.0 * to_f32 + 2.0) * row * dims.hidden,
            hidden: row * dims.hidden,
            queries: row * dims.heads * dims.head_dim,
            keys: row * dims.kv_heads * dims.head_dim,
            scores: row * dims.heads * stored_scores,
            mask: row * stored_scores,
            wide: row * dims.feed_forward,
        }
    }
}

/// Added to the counts of activations, for code that makes a few more or drops them later.
const MARGIN: f64 = 1.15;

pub(crate) fn needs(model: &Model, workload: Workload, trains_all: bool) -> Needs {
    let description = model.description;
    let dims = Dims::new(description);
    let t = Tensors::new(&dims, workload);
    let units = &description.units;
    let has_stack = units.iter().any(|unit| unit.stack.is_some());
    let last = units
        .iter()
        .rposition(|unit| matrices(unit).next().is_some());
    // No graph is recorded before the first variable.
    let trains = |unit: &Unit| unit.weights().any(|w| w.kind == TensorKind::Trainable);
    let first_trained = units.iter().position(trains).unwrap_or(0);
    let need = |(index, unit): (usize, &Unit)| {
        let in_graph = workload.is_training() && index >= first_trained;
        let mut need = match matrices(unit).count() {
            1.. if unit.stack.is_some() => layer(unit, &dims, &t, in_graph),
            3.. if !has_stack => layer(unit, &dims, &t, in_graph),
            1.. if Some(index) == last => head(unit, &dims, &t, workload),
            count => Need {
                retained: match count {
                    _ if !in_graph => 0.0,
                    0 => t.norm_graph + t.hidden,
                    _ => t.hidden,
                },
                transient: 2.0 * t.hidden + t.mask,
            },
        };
        if in_graph {
            let (kept, temporary) = gradients(unit, workload, trains_all);
            need.retained = need.retained * MARGIN + kept;
            need.transient = need.transient.max(temporary);
        }
        need.transient *= MARGIN;
        need
    };
    Needs {
        units: units.iter().enumerate().map(need).collect(),
        handover: t.hidden,
    }
}

/// The gradients of frozen weights, which candle computes and keeps, and the temporaries of the
/// largest weight's update.
fn gradients(unit: &Unit, workload: Workload, trains_all: bool) -> (f64, f64) {
    let packed = unit
        .weights()
        .any(|weight| weight.key.ends_with(".qweight"));
    let (mut kept, mut temporary) = (0.0, 0.0f64);
    for weight in unit.weights() {
        let bytes = weight.bytes as f64;
        let trained = trains_all || weight.kind == TensorKind::Trainable;
        let copies = match workload.training {
            // Its step computes on variables, so a graph keeps every intermediate result.
            Some(Optimizer::AdamW) if trained => 14.0,
            _ => 3.0,
        };
        temporary = temporary.max(copies * bytes);
        if !trained && !packed {
            kept += bytes;
        }
    }
    (kept, temporary)
}

fn layer(unit: &Unit, dims: &Dims, t: &Tensors, in_graph: bool) -> Need {
    let cross = ["EncDecAttention", "encoder_attn", "cross_att", "crossatt"];
    let is_cross = |weight: &TensorSpec| cross.iter().any(|word| weight.key.contains(word));
    let attentions = if unit.weights().any(is_cross) {
        2.0
    } else {
        1.0
    };
    if in_graph {
        // The softmax is composed of four operations in f32, and the mask gets a gradient.
        let scores = (4.0 + 4.0 * t.to_f32) * t.scores;
        let attention = t.norm_graph + scores + 12.0 * t.queries + 11.0 * t.keys + 3.0 * t.hidden;
        // A low-rank adapter keeps its input and its product in f32, then a cast and a sum.
        let adapters = matrices(unit).filter(|w| w.kind == TensorKind::Trainable);
        let widths = adapters.map(|w| match (w.shape[0], w.shape[1]) {
            (rank, input) if rank <= input / 16 => t.to_f32 * input as f64,
            (output, rank) if rank <= output / 16 => (t.to_f32 + 2.0) * output as f64,
            _ => 0.0,
        });
        return Need {
            retained: widths.sum::<f64>() / dims.hidden * t.hidden
                + attentions * attention
                + t.norm_graph
                + 4.0 * t.wide
                + 3.0 * t.hidden,
            transient: (9.0 * t.to_f32 * t.scores).max(12.0 * t.wide) + 4.0 * t.hidden + t.mask,
        };
    }
    let attention = 2.0 * t.scores + 4.0 * t.queries + 2.0 * t.keys + 2.0 * t.hidden;
    let feed_forward = 4.0 * t.wide + 4.0 * t.hidden;
    let caches = dims.generates && !unit.name.split('.').any(|part| part == "encoder");
    Need {
        retained: if caches {
            attentions * 2.0 * t.keys
        } else {
            0.0
        },
        transient: attention.max(feed_forward) + t.mask,
    }
}

fn head(unit: &Unit, dims: &Dims, t: &Tensors, workload: Workload) -> Need {
    let sides = matrices(unit).flat_map(|weight| &weight.shape[..2]);
    let longest = sides.max().map_or(0.0, |&side| side as f64);
    let outputs = match dims.vocabulary {
        Some(vocabulary) if longest >= vocabulary => longest,
        _ => matrices(unit).last().map_or(0.0, |w| w.shape[0] as f64),
    };
    let positions = if workload.all_logits {
        workload.length
    } else {
        1
    };
    let logits = workload.batch as f64 * positions as f64 * outputs * dims.element_bytes;
    // Sampling and losses work in f32.
    let widened = logits * t.to_f32;
    match workload.is_training() {
        true => Need {
            retained: logits + 4.0 * widened + t.hidden,
            transient: 5.0 * widened,
        },
        false => Need {
            retained: 0.0,
            transient: logits + widened + 2.0 * t.hidden + t.mask,
        },
    }
}
