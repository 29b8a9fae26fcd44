//! Estimates a workload's memory from tensor shapes and `config.json`.
//!
//! The figures are those of a transformer written with candle's ordinary operations, each of which
//! allocates its result. They are counted in tensors of a few shapes. transformers has counts of its own.

mod cache;
mod dims;
mod memory;
mod transformers;
mod windows;
mod work;

use self::cache::Caches;
use self::dims::{Dims, matrices};
use self::memory::is_cross_attention;
use crate::needs::{Need, Needs};
use crate::{Description, Optimizer, TensorKind, Unit, Workload};

pub(crate) use self::dims::{is_quantized, stated_heads};
pub(crate) use self::memory::{makes_keys, reads_other_keys};
pub(crate) use self::work::{Call, GUESSED_EXPERTS, Work};

/// How the program that runs a model treats its context.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Habits {
    /// A layer with a window drops the tokens that have left it.
    pub trims_windows: bool,
    /// Latent attention keeps its latent, and a layer that borrows keys keeps none.
    pub compresses: bool,
    /// The most tokens that pass through the model in one call.
    pub tokens_per_call: Option<usize>,
    /// It is transformers, so PyTorch's operations and autograd decide what is kept.
    pub is_transformers: bool,
}

/// The bytes of the tensors that a layer works with.
struct Tensors {
    hidden: f64,
    queries: f64,
    keys: f64,
    /// For the tokens of earlier chunks: the cache that is copied as it grows, and its keys and values for each head.
    past: f64,
    scores: f64,
    mask: f64,
    /// The scores of one block, in f32.
    block: f64,
    wide: f64,
    /// What a differentiable norm keeps.
    norm_graph: f64,
    /// How much larger a tensor is in f32.
    to_f32: f64,
}

impl Tensors {
    fn new(dims: &Dims, workload: Workload, habits: Habits) -> Self {
        let length = workload.length as f64;
        let most = habits.tokens_per_call.map_or(f64::INFINITY, |n| n as f64);
        let row =
            (workload.batch as f64 * workload.call_length() as f64).min(most) * dims.element_bytes;
        let earlier =
            workload.batch as f64 * (length - workload.call_length() as f64) * dims.element_bytes;
        let stored_scores =
            if workload.fused_attention || (workload.in_blocks && workload.is_training()) {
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
            past: earlier * (3.0 * dims.heads + 2.0 * dims.kv_heads) * dims.head_dim,
            scores: row * dims.heads * stored_scores,
            mask: row * stored_scores,
            block: match workload.in_blocks {
                true => block_bytes(workload.batch as f64 * dims.heads * length, length),
                false => 0.0,
            },
            wide: row * dims.feed_forward,
        }
    }
}

/// One block of a matrix in f32, as `shardable::nn` cuts it.
fn block_bytes(row: f64, rows: f64) -> f64 {
    4.0 * (row * rows).min(f64::from(1 << 25)).max(row)
}

/// Added to the counts of activations, for code that makes a few more or drops them later.
const MARGIN: f64 = 1.15;

/// Tells the layers of this model from its other units.
fn layer_test(description: &Description) -> impl Fn(&Unit) -> bool + Copy {
    let has_stack = description.units.iter().any(|unit| unit.stack.is_some());
    move |unit| match matrices(unit).count() {
        0 => false,
        count => unit.stack.is_some() || (count >= 3 && !has_stack),
    }
}

pub(crate) fn needs(
    description: &Description,
    workload: Workload,
    trains_all: bool,
    habits: Habits,
) -> Needs {
    if habits.is_transformers {
        return transformers::needs(description, workload, trains_all, habits);
    }
    let dims = Dims::new(description);
    let t = Tensors::new(&dims, workload, habits);
    let units = &description.units;
    let is_layer = layer_test(description);
    let caches = Caches::new(description, &dims, workload, habits, is_layer);
    let last = units
        .iter()
        .rposition(|unit| matrices(unit).next().is_some());
    // No graph is recorded before the first variable.
    let trains = |unit: &Unit| unit.weights().any(|w| w.kind == TensorKind::Trainable);
    let first_trained = units.iter().position(trains).unwrap_or(0);
    let need = |(index, unit): (usize, &Unit)| {
        let in_graph = workload.is_training() && index >= first_trained;
        let mut need = match matrices(unit).count() {
            _ if is_layer(unit) => layer(unit, &dims, &t, in_graph, caches.bytes[index]),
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
            // The loss in blocks makes no gradient for a frozen head.
            let (kept, temporary) =
                match workload.in_blocks && Some(index) == last && !is_layer(unit) {
                    true => (0.0, update(unit, workload, trains_all)),
                    false => gradients(unit, workload, trains_all),
                };
            need.retained = need.retained * MARGIN + kept;
            need.transient = need.transient.max(temporary);
        }
        if workload.is_recomputed() {
            // The graph of one unit lives at a time, and each keeps only its result.
            need.transient += need.retained / MARGIN;
            need.retained = t.hidden;
        }
        need.transient *= MARGIN;
        need
    };
    Needs {
        units: units.iter().enumerate().map(need).collect(),
        // A GPU may be sent every chunk before it has finished the first.
        handover: t.hidden * (workload.length as f64 / workload.call_length() as f64),
        result: match last.map(|last| &units[last]).filter(|unit| !is_layer(unit)) {
            Some(unit) => {
                let need = head(unit, &dims, &t, workload);
                (need.retained + need.transient) * MARGIN
            }
            None => 2.0 * t.hidden,
        },
        notes: match workload.is_training() {
            true if workload.recompute => vec![
                "The estimate takes attention and the loss to be computed in blocks. \
                 If they are not, measure a profile."
                    .into(),
            ],
            true => Vec::new(),
            false => caches.notes,
        },
        ..Needs::default()
    }
}

/// The temporaries of the optimizer's step for a unit's largest trained weight.
pub(crate) fn update(unit: &Unit, workload: Workload, trains_all: bool) -> f64 {
    let trained = unit
        .weights()
        .filter(|weight| trains_all || weight.kind == TensorKind::Trainable);
    let copies = match workload.training {
        // Its step computes on variables, so a graph keeps every intermediate result.
        Some(Optimizer::AdamW) => 14.0,
        _ => 3.0,
    };
    copies * trained.map(|weight| weight.bytes).max().unwrap_or(0) as f64
}

/// The gradients of frozen weights, which candle computes and keeps, and the temporaries of the
/// largest weight's update.
fn gradients(unit: &Unit, workload: Workload, trains_all: bool) -> (f64, f64) {
    let packed = unit
        .weights()
        .any(|weight| weight.key.ends_with(".qweight"));
    let frozen = unit
        .weights()
        .filter(|weight| !trains_all && weight.kind != TensorKind::Trainable);
    let largest = frozen.clone().map(|weight| weight.bytes).max().unwrap_or(0);
    let kept = frozen
        .filter(|_| !packed)
        .map(|weight| weight.bytes as f64)
        .sum();
    (
        kept,
        update(unit, workload, trains_all).max(3.0 * largest as f64),
    )
}

fn layer(unit: &Unit, dims: &Dims, t: &Tensors, in_graph: bool, cache: f64) -> Need {
    let attentions = if unit.weights().any(|w| is_cross_attention(&w.key)) {
        2.0
    } else {
        1.0
    };
    if in_graph {
        // The softmax is composed of four operations in f32, and the mask gets a gradient.
        let scores = (4.0 + 4.0 * t.to_f32) * t.scores;
        let attention = t.norm_graph + scores + 12.0 * t.queries + 11.0 * t.keys + 3.0 * t.hidden;
        // A low-rank adapter keeps its sum with the layer's output.
        let adapters = matrices(unit).filter(|w| w.kind == TensorKind::Trainable);
        let widths = adapters.map(|w| match (w.shape[0], w.shape[1]) {
            (output, rank) if rank <= output / 8 && w.key.contains("lora") => output as f64,
            _ => 0.0,
        });
        let adapted = widths.sum::<f64>() / dims.hidden * t.hidden;
        // candle keeps a gradient for each broadcast table and frozen norm. Beside scores it is within the margin.
        let leftovers = match t.block > 0.0 || adapted > 0.0 {
            true => 4.0 * (t.queries + t.hidden),
            false => 0.0,
        };
        return Need {
            retained: adapted
                + leftovers
                + attentions * attention
                + t.norm_graph
                + 4.0 * t.wide
                + 3.0 * t.hidden,
            transient: (9.0 * t.to_f32 * t.scores + 5.0 * t.block).max(12.0 * t.wide)
                + 4.0 * t.hidden
                + t.mask,
        };
    }
    let attention = 2.0 * t.scores + 4.0 * t.queries + 2.0 * t.keys + 2.0 * t.hidden + t.past;
    let feed_forward = 4.0 * t.wide + 4.0 * t.hidden;
    Need {
        retained: cache,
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
        workload.call_length()
    } else {
        1
    };
    let logits = workload.batch as f64 * positions as f64 * outputs * dims.element_bytes;
    // Sampling and losses work in f32.
    let widened = logits * t.to_f32;
    let block = block_bytes(outputs, workload.batch as f64 * positions as f64);
    match workload.is_training() {
        true if workload.in_blocks => Need {
            retained: t.hidden,
            transient: 4.0 * block + 4.0 * t.hidden,
        },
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
