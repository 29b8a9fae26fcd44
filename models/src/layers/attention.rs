//! Dot-product attention.

use candle_core::{Result, Tensor};
use candle_nn::ops;
use shardable::nn::Attention;

/// `(batch, length, heads * size)` to `(batch, heads, length, size)`.
pub(crate) fn split_heads(xs: &Tensor, heads: usize) -> Result<Tensor> {
    let (batch, length, width) = xs.dims3()?;
    xs.reshape((batch, length, heads, width / heads))?
        .transpose(1, 2)?
        .contiguous()
}

/// The inverse of [`split_heads`].
pub(crate) fn merge_heads(xs: &Tensor) -> Result<Tensor> {
    let (batch, heads, length, size) = xs.dims4()?;
    xs.transpose(1, 2)?.reshape((batch, length, heads * size))
}

/// `softmax(q kᵀ scale + bias) v`, on tensors of shape `(batch, heads, length, size)`.
///
/// `k` and `v` may have fewer heads than `q`. The query heads that share one are then folded into
/// the length axis, which spares a copy of the keys and values for each of them. Training works in blocks.
pub(crate) fn attend(
    q: &Tensor,
    k: &Tensor,
    v: &Tensor,
    scale: f64,
    bias: Option<&Tensor>,
) -> Result<Tensor> {
    if [q, k, v].into_iter().chain(bias).any(Tensor::track_op) {
        return Attention::new(scale).bias(bias).forward(q, k, v);
    }
    let (batch, heads, length, size) = q.dims4()?;
    let (_, kv_heads, keys, _) = k.dims4()?;
    let rows = heads / kv_heads * length;

    // Scaling first keeps the scores within f16's range.
    let q = (q * scale)?.reshape((batch, kv_heads, rows, size))?;
    let mut scores = q.matmul(&k.t()?)?.reshape((batch, heads, length, keys))?;
    if let Some(bias) = bias {
        scores = scores.broadcast_add(bias)?;
    }
    ops::softmax_last_dim(&scores)?
        .reshape((batch, kv_heads, rows, keys))?
        .matmul(v)?
        .reshape((batch, heads, length, size))
}
