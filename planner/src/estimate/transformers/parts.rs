//! The widths of the tensors that a unit makes for each token, read from its weights.

use crate::adapters::is_adapter;
use crate::bare::is_embedding;
use crate::estimate::dims::Dims;
use crate::estimate::memory::is_attention;
use crate::estimate::work::Weights;
use crate::{TensorSpec, Unit};

/// Widths are in elements for each token. Those of experts count for as many as a token uses.
#[derive(Debug, Default)]
pub(super) struct Parts {
    pub hidden: f64,
    /// What attention's projections make, and what its output projection takes in.
    pub attention: f64,
    /// The same for every other matrix.
    pub feed_forward: f64,
    /// What its norms take in.
    pub normed: f64,
    /// It has norms for single heads, whose widths are not in `normed`.
    pub norms_heads: bool,
    /// What its LoRA adapters take in, and their ranks.
    pub adapted: f64,
    /// The most that one adapter takes in or gives out.
    pub widest_adapter: f64,
    /// The bytes of the fused experts that have adapters.
    pub adapted_experts: f64,
    /// The values of its largest quantized matrix.
    pub packed: f64,
    pub has_experts: bool,
    pub has_convolutions: bool,
}

/// The weights that a unit multiplies by, without adapters and without what quantization stores beside them.
pub(super) fn products(unit: &Unit) -> impl Iterator<Item = &TensorSpec> + Clone {
    unit.weights().filter(|weight| {
        let last = weight.key.rsplit('.').next().unwrap_or_default();
        let is_beside = (["scale", "zero", "bias"].iter()).any(|word| last.contains(word));
        weight.shape.len() >= 2 && !is_beside && !(is_adapter(weight) && weight.shape.len() == 2)
    })
}

impl Parts {
    pub fn new(unit: &Unit, dims: &Dims, weights: &Weights) -> Self {
        // A checkpoint has the packed shape of a quantized matrix, and a description may have the true one.
        let hides_shape = |weight: &TensorSpec| {
            weights.values(weight) > weight.shape.iter().map(|&side| side as f64).product()
        };
        let is_packed = |weight: &TensorSpec| (weight.bytes as f64) < 1.5 * weights.values(weight);
        // A tower has a width of its own.
        let has_usual_width = |weight: &TensorSpec| {
            hides_shape(weight) || weight.shape.iter().any(|&side| side as f64 == dims.hidden)
        };
        let largest = products(unit).max_by_key(|weight| weight.bytes);
        let hidden = match largest.map(|weight| &weight.shape[..]) {
            Some(&[rows, columns]) if !products(unit).any(has_usual_width) => {
                rows.min(columns).max(1) as f64
            }
            _ => dims.hidden,
        };
        let share = |weight: &TensorSpec| match weights.is_expert(weight) {
            true => weights.active.unwrap_or(1.0),
            false => 1.0,
        };
        let mut parts = Self {
            hidden,
            ..Self::default()
        };

        let is_table = is_embedding(unit);
        for weight in products(unit).filter(|_| !is_table) {
            let (values, is_expert) = (weights.values(weight), weights.is_expert(weight));
            // The side that does not face the hidden state.
            let far = match weight.shape[..] {
                _ if hides_shape(weight) => values / hidden,
                [rows, columns] if rows as f64 == hidden => columns as f64,
                [experts, rows, columns] if is_expert && rows as f64 == hidden => {
                    experts as f64 * columns as f64
                }
                [experts, rows, _] if is_expert => experts as f64 * rows as f64,
                _ => weight.shape[0] as f64,
            };
            match is_attention(weight) {
                true => parts.attention += far * share(weight),
                false => parts.feed_forward += far * share(weight),
            }
            if is_packed(weight) {
                let fused = weight.shape.get(2).map_or(1, |_| weight.shape[0].max(1));
                parts.packed = parts.packed.max(values / fused as f64);
            }
            parts.has_experts |= is_expert;
            parts.has_convolutions |= !is_expert && weight.shape.len() > 3;
        }

        let fused = products(unit).filter(|it| weights.is_expert(it) && it.shape.len() > 2);
        let fused: f64 = fused.map(|weight| weight.bytes as f64).sum();
        for weight in unit.weights() {
            match weight.shape[..] {
                [_, _] if is_adapter(weight) && weights.is_expert(weight) && fused > 0.0 => {
                    parts.adapted_experts = fused;
                }
                [rows, columns] if is_adapter(weight) => {
                    let (rows, columns) = (rows as f64, columns as f64);
                    parts.widest_adapter = parts.widest_adapter.max(rows).max(columns);
                    parts.adapted += columns * share(weight);
                }
                [width] if weight.key.ends_with(".weight") => {
                    match width as f64 == dims.head_dim && dims.head_dim < hidden {
                        true => parts.norms_heads = true,
                        false => parts.normed += width as f64,
                    }
                }
                _ => {}
            }
        }
        parts
    }
}
