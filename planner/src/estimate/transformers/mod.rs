//! Estimates a workload as transformers runs it on PyTorch, under accelerate's hooks.
//!
//! `scripts/trace_transformers.py` traces the peaks that these counts are tested against.

mod layer;
mod parts;
mod style;

use std::collections::BTreeSet;

use self::layer::Run;
use self::parts::{Parts, products};
use self::style::Style;
use super::cache::Caches;
use super::dims::Dims;
use super::memory::{Memory, Reader};
use super::work::Weights;
use super::{Habits, MARGIN, layer_test};
use crate::bare::{is_embedding, is_tower};
use crate::needs::{Need, Needs};
use crate::{Description, Optimizer, TensorKind, TensorSpec, Unit, Workload};

/// What sampling needs for each logit: copies in f32, and for `top_p` their order, softmax and running sum.
const SAMPLING_BYTES: f64 = 32.0;

pub(super) fn needs(
    description: &Description,
    workload: Workload,
    trains_all: bool,
    habits: Habits,
) -> Needs {
    let (units, dims) = (&description.units, Dims::new(description));
    let run = Run {
        config: description.config.as_ref(),
        dims: &dims,
        style: Style::new(description, workload),
        workload,
    };
    let is_layer = layer_test(description);
    let caches = Caches::new(description, &dims, workload, habits, is_layer);
    let (reader, weights) = (Reader::new(description, &dims), Weights::new(description));
    let head = head(description, &dims, &weights, is_layer);
    let (element, _) = run.sizes();
    let length = workload.length as f64;

    let is_trained = |weight: &&TensorSpec| {
        workload.is_training() && (trains_all || weight.kind == TensorKind::Trainable)
    };
    // No graph is recorded before the first trained weight, but checkpointing asks for the embeddings' gradient.
    let first_in_graph = match workload.is_recomputed() {
        true => 0,
        false => (units.iter().position(|unit| unit.weights().any(|it| is_trained(&it))))
            .unwrap_or(if workload.is_training() { 0 } else { units.len() }),
    };
    let (mut stepped, mut doubts, mut handover) = (BTreeSet::new(), BTreeSet::new(), 0f64);
    let mut needs = Vec::with_capacity(units.len());
    for (index, unit) in units.iter().enumerate() {
        let mut parts = Parts::new(unit, &dims, &weights);
        let outputs = head.filter(|&(at, _)| at == index).map(|(_, outputs)| outputs);
        parts.feed_forward = (parts.feed_forward - outputs.unwrap_or(0.0)).max(0.0);
        let memory = match is_layer(unit) {
            true => reader.read(unit),
            false => Memory::default(),
        };
        doubts.extend(doubt(unit, &parts, &memory, &weights, &caches, index));
        let own_length = match unit.name.split('.').any(|part| part == "encoder") {
            true => run.source_length(),
            false => length,
        };
        let trained = || unit.weights().filter(is_trained);
        let trains_base = trained().any(|weight| !weight.key.contains("lora_"));
        let pass = run.unit(&parts, &memory, own_length, trains_base);
        let hidden = run.tokens(own_length) * parts.hidden * element;
        handover = handover.max(hidden);

        let cache = caches.bytes[index];
        // A gradient is made whole before it is added to the one that the weight has.
        let gradient = trained().map(|weight| weight.bytes).max().unwrap_or(0) as f64;
        // Outside the layers, a product saves an input that no norm has counted.
        let input = if trains_base && !is_layer(unit) { hidden } else { 0.0 };
        let mut need = match index >= first_in_graph {
            // The cache is copied to grow.
            false => Need {
                retained: cache,
                transient: MARGIN * pass.forward + cache,
            },
            // A layer saves its input, and runs again in the backward pass.
            true if workload.recompute && is_layer(unit) => Need {
                retained: hidden,
                transient: MARGIN * (pass.saved + pass.backward) + autocast(unit, element) + gradient,
            },
            true => Need {
                retained: (MARGIN * pass.saved + input).max(pass.saved / 2.0 + autocast(unit, element)),
                transient: MARGIN * pass.backward + gradient,
            },
        };
        if let Some(outputs) = outputs {
            need.transient += Logits::new(&run, outputs, &caches).at_head;
        }
        // AdamW's step takes the root of all second moments at once. By then the saved tensors are gone.
        if workload.training == Some(Optimizer::AdamW) {
            let own = trained().filter(|weight| stepped.insert(&weight.key));
            need.retained = need.retained.max(own.map(|weight| weight.bytes as f64).sum());
        }
        needs.push(need);
    }

    // The model makes its masks beside the inputs, and accelerate brings the outputs back there.
    if let Some(first) = needs.first_mut() {
        let logits = Logits::new(&run, head.map_or(dims.hidden, |(_, it)| it), &caches);
        let mask = run.tokens(length) * length * run.mask_element();
        let kinds = if run.style.window.is_some() { 2.0 } else { 1.0 };
        first.retained += kinds * mask + logits.held;
        first.transient = first.transient.max(logits.returned).max(2.0 * mask);
    }

    let mut notes = match workload.is_training() {
        true => Vec::new(),
        false => caches.notes,
    };
    notes.extend(doubts.into_iter().map(str::to_owned));
    if run.style.assumes_attention {
        notes.push(
            "The estimate takes attention to be SDPA. Eager attention needs much more; \
             for that, set \"attn_implementation\": \"eager\" in the config."
                .into(),
        );
    }
    if workload.is_recomputed() {
        notes.push(
            "The estimate takes gradient checkpointing to be on. \
             transformers computes nothing in blocks, so the loss has all its logits at once."
                .into(),
        );
    }
    Needs {
        units: needs,
        handover,
        notes,
        ..Needs::default()
    }
}

/// The copies in 16 bits that autocast makes of a unit's weights in f32, and saves.
fn autocast(unit: &Unit, element: f64) -> f64 {
    match element > 2.0 {
        true => unit.weight_bytes() as f64 / 2.0,
        false => 0.0,
    }
}

/// The unit that makes the logits, and how many it makes for a position.
fn head(
    description: &Description,
    dims: &Dims,
    weights: &Weights,
    is_layer: impl Fn(&Unit) -> bool,
) -> Option<(usize, f64)> {
    let units = description.units.iter().enumerate().rev();
    let mut ends = units.filter(|(_, unit)| !is_layer(unit) && !is_embedding(&unit.name));
    // A table may be padded beyond the vocabulary.
    let for_vocabulary = |weight: &TensorSpec| {
        let vocabulary = dims.vocabulary?;
        [weight.shape[0] as f64, weights.values(weight) / dims.hidden]
            .into_iter()
            .find(|outputs| (vocabulary..=1.1 * vocabulary + 128.0).contains(outputs))
    };
    let of_words = (ends.clone())
        .find_map(|(index, unit)| Some((index, products(unit).find_map(for_vocabulary)?)));
    of_words.or_else(|| {
        ends.find_map(|(index, unit)| Some((index, products(unit).last()?.shape[0] as f64)))
    })
}

/// The bytes of the logits, and of what is computed from them.
struct Logits {
    /// The most at a time, on the head's GPU.
    at_head: f64,
    /// The most at a time on the first GPU, beside `held`.
    returned: f64,
    /// What the first GPU holds throughout.
    held: f64,
}

impl Logits {
    fn new(run: &Run, outputs: f64, caches: &Caches) -> Self {
        let ((element, wide), workload) = (run.sizes(), run.workload);
        let generates = caches.bytes.iter().any(|&bytes| bytes > 0.0);
        let all = run.tokens(workload.length as f64) * outputs;
        let capped = if run.style.caps_logits { element } else { 0.0 };
        match workload.is_training() {
            // The log-softmax, its gradient and the logits' gradient meet in f32. A loop holds the outputs of one step
            // until the next has returned, and Trainer's mixed precision widens them.
            true => Self {
                at_head: all * (3.0 * wide + capped),
                returned: all * wide,
                held: all * element,
            },
            // With labels, the loss widens them and takes their log-softmax.
            false if workload.all_logits || !generates => Self {
                at_head: all * (element + 2.0 * wide),
                returned: all * (element + wide),
                held: 0.0,
            },
            false => Self {
                at_head: run.tokens(1.0) * outputs * (element + capped),
                returned: run.tokens(1.0) * outputs * SAMPLING_BYTES,
                held: 0.0,
            },
        }
    }
}

/// Why the count of this unit may be far from the truth.
fn doubt(
    unit: &Unit,
    parts: &Parts,
    memory: &Memory,
    weights: &Weights,
    caches: &Caches,
    index: usize,
) -> Option<&'static str> {
    let is_beside_text = !caches.decodes[index] && unit.name.split('.').any(is_tower);
    Some(match unit.stack {
        None => return None,
        _ if memory.state + memory.f32_state > 0.0 => {
            "The estimate takes recurrent layers to have their fused kernels. \
             Without those, transformers needs many times more."
        }
        _ if is_beside_text => {
            "The estimate gives an image or sound tower as many patches as the workload has tokens."
        }
        _ if parts.has_convolutions || memory.is_guessed => {
            "Some layers are not those of a plain transformer, so the estimate is a guess. \
             Check it with torch.cuda.max_memory_allocated."
        }
        _ if parts.has_experts && weights.active.is_none() => {
            "The config does not say how many experts a token uses, so the estimate counts all of them."
        }
        _ => return None,
    })
}
