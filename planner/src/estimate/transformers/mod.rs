//! Estimates a workload as transformers runs it on PyTorch, under accelerate's hooks.
//!
//! `scripts/trace_transformers.py` traces the peaks that these counts are tested against.

mod head;
mod layer;
mod parts;
mod style;

use std::collections::BTreeSet;

use self::head::{Logits, head};
use self::layer::{Pass, Run};
use self::parts::Parts;
use self::style::Style;
use super::cache::Caches;
use super::dims::Dims;
use super::memory::{Memory, Reader};
use super::work::Weights;
use super::{Habits, MARGIN, layer_test};
use crate::adapters::is_adapter;
use crate::bare::is_tower;
use crate::config::{flag, number};
use crate::needs::{Need, Needs};
use crate::{Description, Optimizer, TensorKind, TensorSpec, Unit, Workload};

const RECURRENT: &str = "The estimate may be too low: it takes recurrent layers to have their fused kernels. \
    Install those, or check it with torch.cuda.max_memory_allocated.";
const UNUSUAL: &str = "The estimate may be too low: some layers are not those of a plain transformer. \
    Check it with torch.cuda.max_memory_allocated.";
const TOWER: &str =
    "The estimate gives an image or sound tower as many patches as the workload has tokens.";
const ALL_EXPERTS: &str =
    "The config does not say how many experts a token uses, so the estimate counts them all.";
const SDPA: &str = "The estimate takes attention to be SDPA. Eager attention needs much more; \
    for that, set \"attn_implementation\": \"eager\" in the config.";
const CHECKPOINTING: &str = "The estimate takes gradient checkpointing to be on. \
    transformers computes nothing in blocks, so the loss has all its logits at once.";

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
    // A window's cache is a view of the prompt's keys, so all of them live until the first new token has passed.
    let habits = Habits {
        trims_windows: false,
        ..habits
    };
    let caches = Caches::new(description, &dims, workload, habits, is_layer);
    let generates = caches.generates();
    let (reader, mut weights) = (Reader::new(description, &dims), Weights::new(description));
    if run.style.runs_every_expert {
        weights.active = Some(1.0);
    }
    let head = head(description, &dims, &weights, is_layer);
    let logits = Logits::new(&run, head.map_or(dims.hidden, |(_, it)| it), generates);
    let length = workload.length as f64;
    let has_encoder = flag(run.config, "is_encoder_decoder") == Some(true);
    // Some models run the same layers several times.
    let layers = units.iter().filter(|unit| is_layer(unit)).count().max(1) as f64;
    let turns =
        number(run.config, &["num_hidden_layers"]).map_or(1.0, |it| (it / layers).floor().max(1.0));

    let is_trained = |weight: &&TensorSpec| {
        workload.is_training() && (trains_all || weight.kind == TensorKind::Trainable)
    };
    // No graph is recorded before the first trained weight, but checkpointing asks for the embeddings' gradient.
    let first_in_graph = (units.iter())
        .position(|unit| workload.recompute || unit.weights().any(|it| is_trained(&it)))
        .unwrap_or(0);
    let (mut stepped, mut notes, mut handover) = (BTreeSet::new(), BTreeSet::new(), 0f64);
    let mut needs = Vec::with_capacity(units.len());
    for (index, unit) in units.iter().enumerate() {
        let mut parts = Parts::new(unit, &dims, &weights);
        let outputs = head
            .filter(|&(at, _)| at == index)
            .map(|(_, outputs)| outputs);
        // The logits are counted by themselves.
        parts.feed_forward = (parts.feed_forward - outputs.unwrap_or(0.0)).max(0.0);
        let mut memory = Memory::default();
        if is_layer(unit) {
            memory = reader.read(unit);
            let is_in_tower = !caches.decodes[index] && is_tower(&unit.name);
            notes.extend(match () {
                _ if generates && is_in_tower => Some(TOWER),
                _ if memory.is_recurrent() => Some(RECURRENT),
                _ if parts.has_convolutions || memory.is_guessed => Some(UNUSUAL),
                _ if parts.has_experts && weights.active.is_none() => Some(ALL_EXPERTS),
                _ => None,
            });
        }
        let own_length = match unit.name.split('.').any(|part| part == "encoder") {
            true => run.source_length(),
            // The prompt goes to the encoder, and its decoder starts from one token.
            false if memory.cross > 0.0 && has_encoder && !workload.all_logits => 1.0,
            false => length,
        };
        let trained = || unit.weights().filter(is_trained);
        let trains_base = trained().any(|weight| !is_adapter(weight));
        let mut pass = run.unit(&parts, &memory, own_length, trains_base);
        let hidden = run.tokens(own_length) * parts.hidden * dims.element_bytes;
        handover = handover.max(hidden);
        match is_layer(unit) {
            true => pass.saved *= turns,
            // Its input does not come from a norm of its own, which would have counted it.
            false if trains_base => pass.saved += hidden,
            false => {}
        }

        let mut need = match workload.is_training() && index >= first_in_graph {
            // A layer saves its input, and runs again in the backward pass.
            true if workload.recompute && is_layer(unit) => Need {
                retained: turns * hidden,
                transient: saved(unit, pass, &dims) + MARGIN * pass.backward,
            },
            true => Need {
                retained: saved(unit, pass, &dims),
                transient: MARGIN * pass.backward,
            },
            // A cache grows by being copied.
            false => Need {
                retained: caches.bytes[index],
                transient: MARGIN * pass.forward + caches.bytes[index],
            },
        };
        // A gradient is made whole before it is added to the one that the weight has.
        need.transient += trained().map(|weight| weight.bytes).max().unwrap_or(0) as f64;
        if outputs.is_some() {
            need.transient += logits.at_head;
        }
        // AdamW's step takes the root of all second moments at once. By then the saved tensors are gone.
        if workload.training == Some(Optimizer::AdamW) {
            let own = trained().filter(|weight| stepped.insert(&weight.key));
            need.retained = need
                .retained
                .max(own.map(|weight| weight.bytes as f64).sum());
        }
        needs.push(need);
    }

    // The model makes its masks beside the inputs, and accelerate brings the outputs back there.
    if let Some(first) = needs.first_mut() {
        let mask = run.tokens(length) * length * run.mask_element();
        let kinds = if run.style.window.is_some() { 2.0 } else { 1.0 };
        first.retained += kinds * mask + logits.held;
        first.transient = first.transient.max(logits.returned).max(2.0 * mask);
    }

    notes.extend(run.style.assumes_attention.then_some(SDPA));
    notes.extend(workload.is_recomputed().then_some(CHECKPOINTING));
    let of_caches = caches.notes.into_iter().filter(|_| !workload.is_training());
    Needs {
        units: needs,
        handover,
        warnings: [RECURRENT, UNUSUAL]
            .into_iter()
            .filter(|it| notes.contains(it))
            .map(str::to_owned)
            .collect(),
        notes: of_caches
            .chain(notes.into_iter().map(str::to_owned))
            .collect(),
        ..Needs::default()
    }
}

/// What a unit saves, with or without autocast. That saves less of a model in f32, but also its weights in 16 bits.
fn saved(unit: &Unit, pass: Pass, dims: &Dims) -> f64 {
    let copies = match dims.element_bytes > 2.0 {
        true => unit.weight_bytes() as f64 / 2.0,
        false => 0.0,
    };
    (MARGIN * pass.saved).max(0.75 * pass.saved + copies)
}
