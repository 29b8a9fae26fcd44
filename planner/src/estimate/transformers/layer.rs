//! What PyTorch allocates to run one unit, and what autograd saves of it.

use super::parts::Parts;
use super::style::{Attention, Style};
use crate::Workload;
use crate::config::number;
use crate::estimate::dims::Dims;
use crate::estimate::memory::Memory;
use crate::estimate::work::experts_per_token;

/// The experts that a token is taken to be copied for, if the config does not say.
const MOST_EXPERTS: f64 = 8.0;

/// What an adapter saves for an element of its input. PEFT makes a copy in f32 for each, and its dropout a mask.
const ADAPTER_INPUT: f64 = 5.0;

/// The bytes of one call of a unit.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Pass {
    /// Saved for the backward pass.
    pub saved: f64,
    /// The most that it needs at a time with no gradients.
    pub forward: f64,
    /// The most that it needs at a time beside what is saved, in either direction.
    pub backward: f64,
}

impl Pass {
    /// One step and then another.
    fn then(self, next: Self) -> Self {
        Self {
            saved: self.saved + next.saved,
            forward: self.forward.max(next.forward),
            backward: self.backward.max(next.backward),
        }
    }
}

/// One model under one workload.
pub(super) struct Run<'a> {
    pub config: Option<&'a serde_json::Value>,
    pub dims: &'a Dims,
    pub style: Style,
    pub workload: Workload,
}

impl Run<'_> {
    /// The bytes of an element in the model's type, and of one that is widened to f32.
    pub fn sizes(&self) -> (f64, f64) {
        (self.dims.element_bytes, self.dims.element_bytes.max(4.0))
    }

    pub fn tokens(&self, length: f64) -> f64 {
        self.workload.batch as f64 * length
    }

    /// The positions of the encoder's input.
    pub fn source_length(&self) -> f64 {
        number(self.config, &["max_source_positions"]).unwrap_or(self.workload.length as f64)
    }

    /// The bytes of an element of the mask that the model hands to its layers, or zero if it makes none. SDPA needs
    /// one for a window, and for padding, which any batch may have but that of one prompt.
    pub fn mask_element(&self) -> f64 {
        let Workload { batch, length, .. } = self.workload;
        let has_window = self.style.window.is_some_and(|it| it <= length as f64);
        match self.style.attention {
            Attention::Eager => self.dims.element_bytes,
            Attention::Sdpa if has_window || batch > 1 || self.workload.is_training() => 1.0,
            Attention::Sdpa | Attention::Fused => 0.0,
        }
    }

    /// A call on sequences of `length`. `trains_base` says that weights besides adapters get gradients, for which
    /// each product saves its input.
    pub fn unit(&self, parts: &Parts, memory: &Memory, length: f64, trains_base: bool) -> Pass {
        let (element, wide) = self.sizes();
        let tokens = self.tokens(length);
        let hidden = tokens * parts.hidden;
        let mut pass = self.norms(tokens * parts.normed, hidden, trains_base);
        pass = pass.then(self.feed_forward(parts, tokens, trains_base));
        if memory.own > 0.0 {
            pass = pass.then(self.attention(parts, length, length));
        }
        if memory.cross > 0.0 {
            let source = self.source_length();
            pass = pass.then(self.attention(parts, length, source));
            // A GPU is sent the encoder's output anew for each layer, and two adapters may copy it.
            let for_adapters = if parts.adapted > 0.0 {
                2.0 * ADAPTER_INPUT
            } else {
                0.0
            };
            pass.saved += self.tokens(source) * parts.hidden * (element + for_adapters);
        }
        let projected = tokens * parts.attention;
        pass.saved += projected * element;
        if memory.is_recurrent() {
            // A scan's gates and norms work in f32.
            let scanned = 2.0 * (projected + tokens * parts.feed_forward) * wide;
            pass = pass.then(Pass {
                saved: scanned,
                forward: scanned,
                backward: scanned,
            });
        }

        pass.saved += tokens * parts.adapted * ADAPTER_INPUT;
        // PEFT adds an adapter of fused experts to a copy of their weights.
        pass.saved += parts.adapted_experts;
        let adapter = 3.0 * tokens * parts.widest_adapter * wide + 2.0 * parts.adapted_experts;
        // A quantized matrix is expanded for each product, by way of its integers, zeros and scales.
        let expanded = 4.0 * parts.packed * element;
        // The input, the residual and the normed input, or else the gradients of these.
        let around = 3.0 * hidden * element + adapter + expanded;
        pass.forward += around;
        pass.backward += around;
        pass
    }

    /// An RMS norm is a formula in f32. It saves its input, and for the gradients of weights its result, before and
    /// after the scale.
    fn norms(&self, normed: f64, widest: f64, trains_base: bool) -> Pass {
        let (element, wide) = self.sizes();
        let results = if trains_base { wide + element } else { 0.0 };
        let masks = if self.style.has_dropout { 1.0 } else { 0.0 };
        let widest = widest.min(normed);
        Pass {
            saved: normed * (wide + results + masks),
            forward: 2.0 * widest * wide,
            backward: 5.0 * widest * wide,
        }
    }

    fn feed_forward(&self, parts: &Parts, tokens: f64, trains_base: bool) -> Pass {
        let (element, wide) = self.sizes();
        // A gated one has three matrices. It makes the gate, the other projection, the activation and their product.
        let all = tokens * parts.feed_forward * element;
        let (saved, forward) = match (self.style.has_plain_activation, trains_base) {
            (true, false) => (1.0, 4.0 / 3.0),
            (true, true) => (4.0 / 3.0, 4.0 / 3.0),
            (false, _) => (2.5, 2.5),
        };
        // Each token is copied for each of its experts. Their results are put back in order, and weighted in f32.
        let routed = match parts.has_experts {
            true => tokens * parts.hidden * self.experts_per_token(),
            false => 0.0,
        };
        Pass {
            saved: saved * all + 3.0 * routed * element,
            forward: forward * all + routed * (2.0 * element + wide),
            backward: all + routed * (element + wide),
        }
    }

    fn experts_per_token(&self) -> f64 {
        match self.style.runs_every_expert {
            true => number(self.config, &["num_local_experts"]),
            false => experts_per_token(self.config),
        }
        .unwrap_or(MOST_EXPERTS)
    }

    /// Attention of `length` queries to `seen` keys, without its projections.
    fn attention(&self, parts: &Parts, length: f64, seen: f64) -> Pass {
        let (element, wide) = self.sizes();
        let (dims, style) = (self.dims, &self.style);
        let latent = || {
            Some(
                number(self.config, &["qk_nope_head_dim"])?
                    + number(self.config, &["qk_rope_head_dim"])?,
            )
        };
        let (heads, width) = match parts.hidden == dims.hidden {
            true => (dims.heads, dims.heads * latent().unwrap_or(dims.head_dim)),
            false => ((parts.hidden / 64.0).ceil(), parts.hidden),
        };
        // Keys and values are repeated for each head, so all of these are as wide as the queries.
        let vectors = self.tokens(length.max(seen)) * width;
        let pairs = self.tokens(length) * seen;
        let mut pass = Pass {
            saved: 3.0 * vectors * element,
            forward: 4.0 * vectors * element + self.tokens(length) * parts.attention * element,
            backward: 5.0 * vectors * element,
        };
        if parts.norms_heads {
            let normed = vectors * (1.0 + dims.kv_heads / dims.heads);
            pass = pass.then(self.norms(normed, vectors, true));
        }

        // Without a mask, transformers leaves grouped heads to PyTorch, whose fused kernels take them only in 16 bits.
        let falls_back = element > 2.0 && dims.kv_heads < dims.heads;
        if style.attention == Attention::Eager || falls_back {
            // The softmax is in f32. Its result is saved, and so is each later step.
            let narrowed = if element < wide { element } else { 0.0 };
            let dropped = if style.has_dropout {
                element + 1.0
            } else {
                0.0
            };
            let capped = if style.caps_scores { element } else { 0.0 };
            pass.saved += pairs * heads * (wide + narrowed + dropped + capped);
            pass.forward += pairs * heads * 3.0 * wide;
            pass.backward += pairs * heads * 2.0 * wide;
        }
        // A GPU is sent the mask anew for each layer. SDPA turns it into floats, and saves those.
        let mask = pairs * self.mask_element();
        let floats = if style.attention == Attention::Sdpa {
            mask * element
        } else {
            0.0
        };
        pass.saved += floats;
        pass.forward += mask + floats;
        pass.backward += mask;
        pass
    }
}
