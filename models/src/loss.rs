//! The training loss.

use candle_core::{D, DType, Result, Tensor, bail};

/// The label of a position that the loss ignores, as in transformers. Any other negative label is ignored too.
pub const IGNORE: i64 = -100;

/// Mean cross-entropy, in f32, of `(.., classes)` logits against `(..)` integer labels.
///
/// The labels may be on any device. The loss is on the device of the logits, and is zero if every
/// label is [`IGNORE`].
pub fn cross_entropy(logits: &Tensor, labels: &Tensor) -> Result<Tensor> {
    let classes = logits.dim(D::Minus1)?;
    if labels.dims() != &logits.dims()[..logits.rank() - 1] {
        bail!(
            "labels of shape {:?} do not go with logits of shape {:?}",
            labels.shape(),
            logits.shape()
        );
    }
    let labels = shardable::transfer(labels, logits.device())?;
    let labels = labels.to_dtype(DType::I64)?.reshape(((), 1))?;
    let counted = labels.ge(0i64)?.to_dtype(DType::F32)?;

    let logits = logits.to_dtype(DType::F32)?.reshape(((), classes))?;
    let chosen = candle_nn::ops::log_softmax(&logits, 1)?.gather(&labels.maximum(0i64)?, 1)?;
    (chosen * &counted)?.sum_all()?.neg()? / counted.sum_all()?.maximum(1f32)?
}
