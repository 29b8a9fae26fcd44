//! Whether a head that the config ties to the embedding is really tied.

use candle_core::{DType, Result};
use candle_nn::VarBuilder;

use super::Context;

/// Whether the checkpoint stores a `weight` of this shape under `head` that differs from the one under `embedding`.
///
/// transformers uses such a head even when the config ties the two. Under a [`Loader`](crate::Loader) this compares
/// the stored bytes, and loads neither.
pub fn has_own_weight(
    shape: (usize, usize),
    head: &VarBuilder,
    embedding: &VarBuilder,
) -> Result<bool> {
    if !head.contains_tensor("weight") {
        return Ok(head.contains_tensor("qweight"));
    }
    let located = Context::locate(head, "weight").zip(Context::locate(embedding, "weight"));
    let Some(((Context { source, .. }, head), (_, embedding))) = located else {
        let (head, embedding) = (head.get(shape, "weight")?, embedding.get(shape, "weight")?);
        let is_equal = || {
            head.ne(&embedding)?
                .to_dtype(DType::F32)?
                .max_all()?
                .to_scalar::<f32>()
                .map(|any| any == 0.)
        };
        return Ok(!is_equal()?);
    };
    // An embedding that was trained while tied leaves the base's copy of it behind.
    let weights = if source.overlaid.contains(&head) {
        &source.weights
    } else {
        &source.base
    };
    Ok(!weights.are_equal(&head, &embedding)?)
}
