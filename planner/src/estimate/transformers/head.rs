//! The logits, and what the loss or sampling makes of them.

use super::layer::Run;
use super::parts::products;
use crate::bare::is_embedding;
use crate::estimate::dims::Dims;
use crate::estimate::work::Weights;
use crate::{Description, TensorSpec, Unit};

/// What sampling needs for each logit: copies in f32, and for `top_p` their order, softmax and running sum.
const SAMPLING_BYTES: f64 = 32.0;

/// The unit that makes the logits, and how many it makes for a position.
pub(super) fn head(
    description: &Description,
    dims: &Dims,
    weights: &Weights,
    is_layer: impl Fn(&Unit) -> bool,
) -> Option<(usize, f64)> {
    let units = description.units.iter().enumerate().rev();
    let mut ends = units.filter(|(_, unit)| !is_layer(unit) && !is_embedding(unit));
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
pub(super) struct Logits {
    /// The most at a time, on the head's GPU.
    pub at_head: f64,
    /// The most at a time on the first GPU, beside `held`.
    pub returned: f64,
    /// What the first GPU holds throughout.
    pub held: f64,
}

impl Logits {
    pub fn new(run: &Run, outputs: f64, generates: bool) -> Self {
        let ((element, wide), workload) = (run.sizes(), run.workload);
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
