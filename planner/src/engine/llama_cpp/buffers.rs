//! llama.cpp's compute buffers: on each device, the room for the tensors of one call, which are f32.
//!
//! The counts of tensors are upper bounds that were fitted to its own figures.

use std::ops::Range;

use super::TOKENS_PER_CALL;
use super::cache::Cache;
use super::units::{layer_of, weight, width};
use crate::bare::is_embedding;
use crate::{Description, Gguf, Place, TensorSpec, Unit};

/// The bytes of one element for each token of a call.
const COLUMN: f64 = 4.0 * TOKENS_PER_CALL;
/// GPUs that overlap their calls keep so many copies of each input.
const COPIES: f64 = 4.0;
/// Token ids, positions, alignment, and small tables that each device has a copy of.
const SMALL_THINGS: f64 = (2 << 20) as f64;

/// In bytes.
pub(crate) struct Buffers {
    /// For each unit, its temporaries or its logits.
    pub(super) work: Vec<f64>,
    /// For each layer, what a GPU takes in to run it for the CPU: its largest weight and its cache.
    visit: Vec<Option<f64>>,
    /// The GPU that does so, for prompts.
    helper: Option<Place>,
    /// The first unit after the layers.
    output: usize,
    hidden: f64,
    /// The embeddings that some models look up for every layer.
    layer_inputs: f64,
    /// What crosses between two GPUs besides the hidden state.
    crossing: f64,
    /// In f32, as they are made. Attention reads an f16 copy.
    masks: f64,
    /// The first unit that reads each mask. Its device makes the copy, so it holds both kinds.
    first_masked: Vec<usize>,
    /// The most temporaries of any layer. They bound the holes that the allocator leaves.
    widest_layer: f64,
    /// The table of embeddings, if a head on the CPU that is tied to it is reported as a copy.
    second_table: f64,
}

/// What one device runs.
#[derive(Clone, Copy)]
struct Stage {
    layers: f64,
    /// The most temporaries of any of those.
    work: f64,
    logits: Option<f64>,
    is_first_gpu: bool,
    makes_masks: bool,
    reads_masks: bool,
}

/// The temporaries of a layer, in columns.
fn columns(file: &Gguf, unit: &Unit, layer: usize, width: f64, keys: f64) -> f64 {
    let used = file.of_layer("expert_used_count", layer).unwrap_or(1.0);
    // A gated network holds three tensors of its inner width. A wider result is two of them in one.
    let of_weight = |weight: &TensorSpec| match weight.shape[..] {
        [_, rows, inner] if weight.key.contains("down_exps") => {
            used * (3.0 * inner as f64 + rows as f64)
        }
        [rows, columns] => 3.0 * (rows as f64 / 2.0).max(columns as f64),
        _ => 0.0,
    };
    let heads = file.of_layer("attention.head_count", layer).unwrap_or(0.0);
    let queries = heads * file.number("attention.key_length").unwrap_or(0.0);
    // llama.cpp has no fused attention for this one, and stores the scores.
    let scores = match file.architecture() {
        "grok" => 2.0 * heads * keys,
        _ => 0.0,
    };
    let widest = unit
        .weights()
        .map(of_weight)
        .fold(3.0 * queries + scores, f64::max);
    widest + 4.0 * width
}

impl Buffers {
    pub(super) fn new(
        description: &Description,
        file: &Gguf,
        cache: &Cache,
        helper: Option<Place>,
    ) -> Self {
        let (units, width) = (&description.units, width(description, file));
        let context = cache
            .masks
            .iter()
            .map(|mask| mask.tokens)
            .fold(0.0, f64::max);
        let work = |unit: &Unit| match layer_of(unit) {
            Some(layer) => COLUMN * columns(file, unit, layer, width, context),
            None if is_embedding(unit) => 0.0,
            None => {
                let matrices = unit.weights().filter(|weight| weight.shape.len() == 2);
                let rows = matrices.map(|matrix| matrix.shape[0]).max();
                COLUMN * (rows.unwrap_or(0) as f64 + 2.0 * width)
            }
        };
        let work: Vec<f64> = units.iter().map(work).collect();
        let visit = |(unit, cache): (&Unit, &f64)| {
            layer_of(unit)?;
            Some(unit.weights().map(|weight| weight.bytes).max()? as f64 + cache)
        };
        let visit: Vec<_> = units.iter().zip(&cache.bytes).map(visit).collect();
        let crossing = |unit| match weight(unit, "ssm_in.") {
            // The graph of a Mamba layer may be cut after its first product.
            Some(first) => first.shape.first().map_or(0.0, |&rows| rows as f64),
            // RWKV hands on the first layer's values, and the shifted state.
            None if weight(unit, "time_mix_").is_some() => 2.0 * width,
            None => 0.0,
        };
        let of_layers = work
            .iter()
            .zip(&visit)
            .filter_map(|(work, visit)| visit.and(Some(*work)));
        let number = |key| file.number(key).unwrap_or(0.0);
        Self {
            helper,
            output: visit
                .iter()
                .rposition(Option::is_some)
                .map_or(0, |last| last + 1),
            second_table: match file.architecture() {
                "gemma3n" | "gemma4" => units.last().map_or(0.0, |head| head.weight_bytes() as f64),
                _ => 0.0,
            },
            hidden: COLUMN * width,
            layer_inputs: COLUMN
                * number("embedding_length_per_layer_input")
                * number("block_count"),
            crossing: COLUMN * units.iter().map(crossing).fold(0.0, f64::max),
            masks: COLUMN * cache.masks.iter().map(|mask| mask.tokens).sum::<f64>(),
            first_masked: cache.masks.iter().map(|mask| mask.first_unit).collect(),
            widest_layer: of_layers.fold(0.0, f64::max),
            work,
            visit,
        }
    }

    /// The most that the helper takes in at once, to run a layer or experts for the CPU.
    fn largest_visit(&self, places: &[Place], apart: &[(usize, u64)]) -> Option<f64> {
        let on_cpu = places
            .iter()
            .zip(&self.visit)
            .filter(|(place, _)| **place == Place::Cpu);
        let of_experts = |layer: &[(usize, u64)]| {
            let mut sizes: Vec<f64> = layer.iter().map(|&(_, bytes)| bytes as f64).collect();
            sizes.sort_by(|a, b| b.total_cmp(a));
            // For a layer of another GPU it holds two of the weights at a time.
            match Some(places[layer[0].0]) == self.helper {
                true => sizes[0],
                false => sizes[0] + sizes.get(1).unwrap_or(&sizes[0]),
            }
        };
        (on_cpu.filter_map(|(_, visit)| *visit))
            .chain(apart.chunk_by(|a, b| a.0 == b.0).map(of_experts))
            .reduce(f64::max)
    }

    /// The buffer of `device`, where the units are at `places` and llama.cpp sees `gpus` GPUs. `apart` has the unit and
    /// the bytes of each weight of experts that is on the CPU without its layer.
    pub fn on(&self, device: Place, places: &[Place], apart: &[(usize, u64)], gpus: usize) -> f64 {
        let computes = |unit: usize| {
            places[unit] == device
                || (device == Place::Cpu && apart.binary_search_by_key(&unit, |it| it.0).is_ok())
        };
        let here = |units: Range<usize>| units.filter(|&unit| computes(unit));
        let largest = |units| here(units).map(|unit| self.work[unit]).reduce(f64::max);
        let visit = self.largest_visit(places, apart);
        let helper = visit.and(self.helper);
        let first_gpu = helper.or(places.iter().copied().find(|it| it.gpu().is_some()));
        let mut masked = self.first_masked.iter().copied();
        let stage = Stage {
            layers: here(0..self.output).count() as f64,
            work: largest(0..self.output).unwrap_or(0.0),
            logits: largest(self.output..places.len()),
            is_first_gpu: first_gpu == Some(device),
            makes_masks: masked.clone().any(|unit| places[unit] == device),
            reads_masks: masked.any(|unit| largest(unit..self.output).is_some()),
        };
        // GPUs overlap their calls only if they have all the layers and all the experts.
        let overlap = gpus > 1 && visit.is_none();
        let copies = if overlap { COPIES } else { 1.0 };
        let bytes = match (device, visit) {
            (Place::Cpu, _) => self.on_cpu(stage, copies, visit.is_some()),
            (_, Some(visit)) if helper == Some(device) => {
                self.in_turn(self.widest_layer + visit, stage.logits, true)
            }
            _ if !places.contains(&device) => return 0.0,
            _ if overlap => self.overlapping(stage) + copies * self.handed_on(stage),
            _ => {
                self.in_turn(stage.work + self.holes(), stage.logits, stage.makes_masks)
                    + self.handed_on(stage)
            }
        };
        bytes + SMALL_THINGS
    }

    /// The room that the allocator loses between a layer's temporaries.
    fn holes(&self) -> f64 {
        self.widest_layer / 3.0
    }

    /// The CPU makes the inputs, and keeps so many `copies` of them.
    fn on_cpu(&self, stage: Stage, copies: f64, has_layers: bool) -> f64 {
        // Older releases make the masks in f32. Newer ones make them in f16, and embed the tokens in three parts.
        let copied = self.layer_inputs + self.masks.max(self.masks / 2.0 + 2.0 * self.hidden);
        let inputs = copies * copied + 2.0 * self.hidden;
        match stage.logits {
            // A build with BLAS reports this buffer twice.
            Some(_) => 2.0 * self.in_turn(stage.work, stage.logits, true) + self.second_table,
            None if has_layers => {
                inputs.max(1.5 * self.masks + self.layer_inputs + stage.work + self.holes())
            }
            None => inputs,
        }
    }

    /// The buffer of a device that has one call at a time.
    fn in_turn(&self, work: f64, logits: Option<f64>, makes_masks: bool) -> f64 {
        let masks = self.masks * if makes_masks { 1.5 } else { 0.5 };
        // The logits are laid after whatever was last in use. The layers' inputs stay to the end, behind the masks.
        let before_logits = match self.layer_inputs > 0.0 {
            true => self.masks,
            false => (1.5 * self.masks + 16.0 * SMALL_THINGS).min(self.widest_layer),
        };
        let at_the_end = logits.map_or(0.0, |logits| logits + before_logits);
        (work + masks).max(at_the_end) + 2.0 * self.layer_inputs
    }

    /// The buffer of a GPU that overlaps its calls with those of others.
    fn overlapping(&self, stage: Stage) -> f64 {
        let when = |holds: bool, bytes: f64| if holds { bytes } else { 0.0 };
        let in_f16 = when(stage.reads_masks, COPIES * self.masks / 2.0);
        // As on the CPU, older releases take more for the masks, and newer ones for the embedding.
        let older = when(stage.makes_masks, (COPIES + 0.5) * self.masks);
        let newer = in_f16 + when(stage.is_first_gpu, COPIES * 2.0 * self.hidden);
        let (received, made) = match stage.is_first_gpu {
            true => (self.hidden + self.crossing / 2.0, 3.0 * self.layer_inputs),
            false => (2.0 * self.hidden + 1.5 * self.crossing, 0.0),
        };
        let work = stage.work.max(stage.logits.unwrap_or(0.0)) + self.holes();
        older.max(newer) + COPIES * (received + self.layer_inputs) + made + work
    }

    /// Newer releases send a later GPU the inputs of all layers once for each of its own, and the masks once more.
    fn handed_on(&self, stage: Stage) -> f64 {
        match self.layer_inputs > 0.0 && !stage.is_first_gpu {
            true => stage.layers * self.layer_inputs + self.masks / 2.0,
            false => 0.0,
        }
    }
}
