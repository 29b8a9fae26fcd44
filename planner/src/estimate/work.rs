//! The bytes that each unit moves and the arithmetic that it does, for a chunk of the prompt and for a new token.

use std::collections::BTreeMap;

use serde_json::Value;

use super::cache::Caches;
use super::dims::{Dims, is_quantized, matrices};
use super::{Habits, layer_test, makes_keys, reads_other_keys};
use crate::bare::{is_embedding, is_token_table};
use crate::config::{number, setting};
use crate::piece::Piece;
use crate::{Child, ChildKind, Description, TensorSpec, Unit, Workload};

/// The kernels of a transformer layer that is written with candle's ordinary operations.
const LAYER_LAUNCHES: f64 = 45.0;
const OTHER_LAUNCHES: f64 = 3.0;
/// How often a layer writes or reads a tensor of each size.
const HIDDEN_PASSES: f64 = 30.0;
const WIDE_PASSES: f64 = 8.0;
const SCORE_PASSES: f64 = 8.0;
/// The experts that a token is taken to use, if layers are cut and no config says.
pub(crate) const GUESSED_EXPERTS: f64 = 2.0;

/// Kernels that take as long as their bytes or their arithmetic, whichever is slower.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Kernels {
    pub bytes: f64,
    pub flops: f64,
}

/// The part of one piece in one call of its unit.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Call {
    /// The products with its weights, its attention, and what it does to each element.
    pub kernels: [Kernels; 3],
    pub launches: f64,
    /// The bytes of the hidden state that it takes and gives.
    pub hidden: f64,
    /// How often a child is called. `hidden` is then for all those calls.
    pub calls: f64,
}

/// One request's calls.
#[derive(Default)]
pub(crate) struct Work {
    /// For each piece, its call for the average chunk of the prompt.
    pub prefill: Vec<Call>,
    /// For each piece, its call for a token at the end of the context. An encoder beside a decoder has none.
    pub decode: Vec<Option<Call>>,
    /// Whether any layer works token by token.
    pub generates: bool,
    /// There are experts, and the config does not say how many of them a token uses.
    pub guesses_experts: bool,
}

/// How many experts a token uses, if the config says.
pub(super) fn experts_per_token(config: Option<&Value>) -> Option<f64> {
    const USED: [&str; 5] = [
        "num_experts_per_tok",
        "experts_per_token",
        "top_k_experts",
        "moe_top_k",
        "moe_k",
    ];
    number(config, &USED)
}

/// Reads the weights of one model.
pub(super) struct Weights {
    experts: Option<f64>,
    /// The share of the experts that one token uses.
    pub active: Option<f64>,
    /// The bits of a value, if values are packed.
    bits: Option<f64>,
}

impl Weights {
    pub fn new(description: &Description) -> Self {
        const ALL: [&str; 4] = [
            "num_local_experts",
            "num_experts",
            "n_routed_experts",
            "moe_num_experts",
        ];
        let config = description.config.as_ref();
        let experts = number(config, &ALL);
        let bits = number(setting(config, &["quantization_config"]), &["bits"]);
        Self {
            experts,
            active: (experts_per_token(config).zip(experts))
                .map(|(used, all)| (used / all).min(1.0)),
            bits: is_quantized(description).then(|| bits.unwrap_or(4.0)),
        }
    }

    pub fn is_expert(&self, weight: &TensorSpec) -> bool {
        let is_stacked =
            matches!(weight.shape[..], [count, _, _] if Some(count as f64) == self.experts);
        is_stacked
            || (weight.key.split('.')).any(|part| part == "experts" || part.ends_with("_exps"))
    }

    /// The values in a matrix, of which packing puts several in each element of its shape.
    pub fn values(&self, weight: &TensorSpec) -> f64 {
        let ends = |names: &[&str]| names.iter().any(|name| weight.key.ends_with(name));
        let packed = match self.bits {
            Some(bits) if ends(&[".qweight", ".weight_packed"]) => 32.0 / bits,
            Some(_) if ends(&["_blocks"]) || matches!(weight.shape[..], [_, 1]) => 2.0,
            _ => 1.0,
        };
        packed * weight.shape.iter().map(|&dim| dim as f64).product::<f64>()
    }

    /// For each child of a unit, the share of it that a token uses.
    fn shares(&self, unit: &Unit) -> Vec<f64> {
        let mut lengths = BTreeMap::<&str, usize>::new();
        for (list, _) in unit.children.iter().filter_map(Child::list) {
            *lengths.entry(list).or_default() += 1;
        }
        let among =
            |count: usize| (self.active).unwrap_or((GUESSED_EXPERTS / count as f64).min(1.0));
        let share = |child: &Child| match &child.kind {
            ChildKind::Dense => 1.0,
            ChildKind::Expert { list, .. } => among(lengths[list.as_str()]),
            ChildKind::Fused { experts } => among(*experts),
        };
        unit.children.iter().map(share).collect()
    }

    /// The products of so many tokens with the weights of each of a unit's pieces. Only the experts that some token
    /// chooses are read.
    fn products(&self, unit: &Unit, pieces: &[Piece], shares: &[f64], tokens: f64) -> Vec<Kernels> {
        let mut sums = vec![Kernels::default(); pieces.len()];
        for weight in unit.weights() {
            let of_child = weight.child.and_then(|child| shares.get(child).copied());
            let share = (of_child.filter(|&share| share < 1.0))
                .or(self.active.filter(|_| self.is_expert(weight)))
                .unwrap_or(1.0);
            let sum = &mut sums[Piece::holding(pieces, weight)];
            sum.bytes += weight.bytes as f64 * chosen(share, tokens);
            if weight.shape.len() >= 2 {
                sum.flops += 2.0 * tokens * share * self.values(weight);
            }
        }
        sums
    }
}

/// The chance that any of so many tokens chooses an expert.
fn chosen(share: f64, tokens: f64) -> f64 {
    1.0 - (1.0 - share).powf(tokens)
}

impl Call {
    /// The part of some children, with their shares, in a call whose hidden state has so many tokens and bytes.
    fn of_children(
        children: &[Child],
        shares: &[f64],
        products: Kernels,
        tokens: f64,
        hidden: f64,
    ) -> Self {
        let mut call = Self::default();
        call.kernels[0] = products;
        for (child, &share) in children.iter().zip(shares) {
            let (calls, rows) = match child.kind {
                ChildKind::Dense => (1.0, 1.0),
                ChildKind::Expert { .. } => (chosen(share, tokens), share),
                ChildKind::Fused { experts } => (1.0, share * experts as f64),
            };
            call.calls += calls;
            call.hidden += rows * hidden;
        }
        call
    }
}

impl Work {
    /// Adds the pieces of a model, whose prompt is passed in so many `chunks`.
    pub fn add(
        &mut self,
        description: &Description,
        pieces: &[Piece],
        workload: Workload,
        chunks: f64,
        habits: Habits,
    ) {
        let is_cut = pieces.len() > description.units.len();
        let mut pieces = pieces.chunk_by(|a, b| a.unit == b.unit);
        let (units, dims) = (&description.units, Dims::new(description));
        let (weights, is_layer) = (Weights::new(description), layer_test(description));
        let caches = Caches::new(description, &dims, workload, habits, is_layer);
        let generates = caches.generates();
        let head = (units.iter()).rposition(|unit| matrices(unit).next().is_some());
        let (batch, length) = (workload.batch as f64, workload.length as f64);
        let chunk = length / chunks;
        // Fused attention skips what the mask hides.
        let seen = (length + if workload.fused_attention { 0.0 } else { chunk }) / 2.0;
        let score_passes = if workload.fused_attention {
            0.0
        } else {
            SCORE_PASSES
        };

        let mut index = 0;
        for layer in units.chunk_by(|a, b| a.stack.is_some() && a.stack == b.stack) {
            let parts = layer.iter().filter(|unit| is_layer(unit)).count() as f64;
            for (unit, pieces) in layer.iter().zip(&mut pieces) {
                let shares = if is_cut {
                    weights.shares(unit)
                } else {
                    Vec::new()
                };
                let (is_head, cache) = (Some(index) == head, caches.bytes[index]);
                let is_table = is_token_table(unit) || is_embedding(unit);
                let attends = makes_keys(unit) || reads_other_keys(unit);
                let of_parent = |positions: f64, context: f64, products: Kernels| {
                    let row = batch * positions * dims.element_bytes;
                    let hidden = row * dims.hidden;
                    let traffic = |bytes| Kernels { bytes, flops: 0.0 };
                    if !is_layer(unit) {
                        let products = match is_table && !is_head {
                            true => Kernels::default(),
                            false => products,
                        };
                        let kernels = [products, Kernels::default(), traffic(2.0 * hidden)];
                        return Call {
                            kernels,
                            launches: OTHER_LAUNCHES,
                            hidden,
                            calls: 0.0,
                        };
                    }
                    let scores = if attends {
                        batch * positions * dims.heads * context
                    } else {
                        0.0
                    };
                    let attention = Kernels {
                        bytes: cache * context / length
                            + score_passes * scores * dims.element_bytes,
                        flops: 4.0 * scores * dims.head_dim,
                    };
                    let rest =
                        (HIDDEN_PASSES * hidden + WIDE_PASSES * row * dims.feed_forward) / parts;
                    let kernels = [products, attention, traffic(rest)];
                    Call {
                        kernels,
                        launches: LAYER_LAUNCHES / parts,
                        hidden,
                        calls: 0.0,
                    }
                };
                let calls = |positions: f64, context: f64| {
                    let is_last_only = is_head && !is_layer(unit) && !workload.all_logits;
                    let tokens = batch * if is_last_only { 1.0 } else { positions };
                    let products = weights.products(unit, pieces, &shares, tokens);
                    let mut calls = vec![of_parent(positions, context, products[0])];
                    for (piece, products) in pieces.iter().zip(products).skip(1) {
                        let (children, shares) = (
                            &unit.children[piece.children.clone()],
                            &shares[piece.children.clone()],
                        );
                        calls.push(Call::of_children(
                            children,
                            shares,
                            products,
                            tokens,
                            calls[0].hidden,
                        ));
                    }
                    calls.into_iter()
                };
                self.prefill.extend(calls(chunk, seen));
                let runs_once = generates && is_layer(unit) && !caches.decodes[index];
                self.decode
                    .extend(calls(1.0, length).map(|call| (!runs_once).then_some(call)));
                index += 1;
            }
        }
        self.generates |= generates;
        let has_experts = |unit: &Unit| {
            unit.weights().any(|it| weights.is_expert(it))
                || (is_cut && unit.children.iter().any(Child::is_sparse))
        };
        self.guesses_experts |= weights.active.is_none() && units.iter().any(has_experts);
    }
}
