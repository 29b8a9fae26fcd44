//! The parts that the models share.
//!
//! candle's fused norms, softmax and rotary kernel have no backward pass, and cut gradients
//! without an error. Each part here uses the fused kernel unless a gradient is being tracked.

mod attention;
mod cache;
mod mask;
mod norm;

pub(crate) use attention::{attend, merge_heads, split_heads};
pub(crate) use cache::KvCache;
pub(crate) use mask::{History, check_mask, padding_bias};
pub(crate) use norm::{LayerNorm, RmsNorm};
