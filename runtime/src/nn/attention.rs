//! Attention over a few queries at a time, forwards and backwards.

use std::ops::Range;

use candle_core::{D, DType, Result, Tensor, bail};
use candle_nn::ops::softmax_last_dim;

use super::BLOCK_ELEMENTS;
use crate::gradient::{Gradients, accumulate, with_backward};
use crate::transfer::copy_to;

/// `softmax(q kᵀ scale + bias) v`, computed in blocks of queries, so that no whole matrix of scores is ever held.
///
/// The backward pass computes each block's scores again. Gradients reach the queries, keys, values and bias.
///
/// ```
/// # use candle_core::{Result, Tensor};
/// fn attend(q: &Tensor, k: &Tensor, v: &Tensor) -> Result<Tensor> {
///     shardable::nn::Attention::new(0.125).causal(true).forward(q, k, v)
/// }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Attention {
    scale: f64,
    is_causal: bool,
    window: Option<usize>,
    padding: Option<Tensor>,
    bias: Option<Tensor>,
    block: Option<usize>,
}

impl Attention {
    /// Attention in which every query sees every key.
    pub fn new(scale: f64) -> Self {
        Self {
            scale,
            is_causal: false,
            window: None,
            padding: None,
            bias: None,
            block: None,
        }
    }

    /// Hides the keys after each query. The last query is at the position of the last key.
    pub fn causal(mut self, enabled: bool) -> Self {
        self.is_causal = enabled;
        self
    }

    /// Hides the keys that are this many positions or more before a query.
    pub fn window(mut self, length: Option<usize>) -> Self {
        self.window = length;
        self
    }

    /// Hides the keys for which a `(batch, keys)` mask is 0. Under [`causal`](Self::causal) a query always sees itself.
    pub fn padding(mut self, mask: Option<&Tensor>) -> Self {
        self.padding = mask.map(Tensor::detach);
        self
    }

    /// Adds to the scores. It must broadcast to `(batch, heads, queries, keys)`.
    pub fn bias(mut self, bias: Option<&Tensor>) -> Self {
        self.bias = bias.cloned();
        self
    }

    /// Sets the queries in a block. By default a block has about 32 million scores.
    pub fn block(mut self, queries: usize) -> Self {
        self.block = Some(queries.max(1));
        self
    }

    /// Takes and gives tensors of shape `(batch, heads, length, size)`. `k` and `v` may have fewer heads than `q`.
    pub fn forward(&self, q: &Tensor, k: &Tensor, v: &Tensor) -> Result<Tensor> {
        let ((batch, heads, queries, size), (_, kv_heads, keys, _)) = (q.dims4()?, k.dims4()?);
        let is_positional = self.is_causal || self.window.is_some();
        if k.dims() != [batch, kv_heads, keys, size]
            || v.dims4().map(|(b, h, n, _)| (b, h, n))? != (batch, kv_heads, keys)
            || q.elem_count() * k.elem_count() == 0
            || !heads.is_multiple_of(kv_heads)
            || (is_positional && keys < queries)
        {
            let (q, k, v) = (q.shape(), k.shape(), v.shape());
            bail!(
                "attention cannot take queries of shape {q:?} with keys of {k:?} and values of {v:?}"
            );
        }
        if self.window == Some(0) {
            bail!("attention needs a window of at least 1, which is the query itself");
        }
        let bias = self.bias.as_ref().map(|bias| {
            bias.broadcast_as((batch, heads, queries, keys))?;
            let shape = [&[1; 4][bias.rank()..], bias.dims()].concat();
            if bias.rank() == 4 {
                Ok(bias.clone())
            } else {
                bias.reshape(shape)
            }
        });
        let bias = bias.transpose()?;
        let real = |mask: &Tensor| {
            copy_to(mask, q.device())?
                .to_dtype(DType::F32)?
                .ne(0f32)?
                .reshape((batch, 1, 1, keys))
        };
        let blocks = Blocks {
            q: q.detach(),
            k: k.detach().contiguous()?,
            v: v.detach().contiguous()?,
            trains_bias: bias.as_ref().is_some_and(Tensor::track_op),
            rows: self
                .block
                .unwrap_or((BLOCK_ELEMENTS / (batch * heads * keys)).max(1)),
            settings: Self {
                padding: self.padding.as_ref().map(real).transpose()?,
                bias: bias.as_ref().map(Tensor::detach),
                ..*self
            },
        };
        let inputs: Vec<&Tensor> = [q, k, v].into_iter().chain(&bias).collect();
        with_backward(blocks.forward()?, &inputs, move |gradient| {
            blocks.backward(gradient)
        })
    }
}

/// One call's detached tensors.
struct Blocks {
    q: Tensor,
    k: Tensor,
    v: Tensor,
    settings: Attention,
    trains_bias: bool,
    rows: usize,
}

/// Some queries, and the keys that any of them sees.
struct Block {
    queries: Range<usize>,
    keys: Range<usize>,
}

/// A part of a dimension, unless that dimension is broadcast.
fn part(tensor: &Tensor, dim: usize, range: &Range<usize>) -> Result<Tensor> {
    match tensor.dim(dim)? {
        1 => Ok(tensor.clone()),
        _ => tensor.narrow(dim, range.start, range.len()),
    }
}

impl Blocks {
    /// The position among the keys of the first query.
    fn offset(&self) -> usize {
        self.k.dims()[2].saturating_sub(self.q.dims()[2])
    }

    fn each(&self) -> impl Iterator<Item = Block> {
        let (queries, keys, offset) = (self.q.dims()[2], self.k.dims()[2], self.offset());
        (0..queries).step_by(self.rows).map(move |start| {
            let end = queries.min(start.saturating_add(self.rows));
            let first = (self.settings.window)
                .map_or(0, |window| (offset + start + 1).saturating_sub(window));
            Block {
                queries: start..end,
                keys: first..if self.settings.is_causal {
                    offset + end
                } else {
                    keys
                },
            }
        })
    }

    /// A block's rows, with the heads that share their keys folded into the length.
    fn folded(&self, tensor: &Tensor, block: &Block) -> Result<Tensor> {
        let (batch, _, _, size) = tensor.dims4()?;
        part(tensor, 2, &block.queries)?
            .contiguous()?
            .reshape((batch, self.k.dim(1)?, (), size))
    }

    fn unfolded(&self, tensor: &Tensor) -> Result<Tensor> {
        let (batch, _, _, size) = tensor.dims4()?;
        tensor.reshape((batch, self.q.dim(1)?, (), size))
    }

    /// 0 where a query sees a key, and otherwise minus infinity.
    fn mask(&self, block: &Block) -> Result<Option<Tensor>> {
        let Attention {
            is_causal,
            window,
            padding,
            ..
        } = &self.settings;
        let device = self.q.device();
        let mut sees = padding
            .as_ref()
            .map(|real| part(real, 3, &block.keys))
            .transpose()?;
        if *is_causal || window.is_some() {
            let positions = |range: &Range<usize>, offset: usize| {
                Tensor::arange(
                    (offset + range.start) as i64,
                    (offset + range.end) as i64,
                    device,
                )
            };
            let queries = positions(&block.queries, self.offset())?.unsqueeze(1)?;
            let back = queries.broadcast_sub(&positions(&block.keys, 0)?)?;
            let mut near = back.lt(window
                .and_then(|window| i64::try_from(window).ok())
                .unwrap_or(i64::MAX))?;
            if *is_causal {
                near = (near * back.ge(0i64)?)?;
                sees = sees
                    .map(|real| real.broadcast_maximum(&back.eq(0i64)?))
                    .transpose()?;
            }
            sees = Some(sees.map_or(Ok(near.clone()), |real| real.broadcast_mul(&near))?);
        }
        sees.map(|sees| sees.to_dtype(DType::F32)?.log())
            .transpose()
    }

    /// The scaled queries, the keys, and the weights of the values in f32.
    fn weights(&self, block: &Block) -> Result<[Tensor; 3]> {
        // Scaling first keeps the scores within f16's range.
        let q = (self.folded(&self.q, block)? * self.settings.scale)?;
        let k = part(&self.k, 2, &block.keys)?.contiguous()?;
        let mut scores = self.unfolded(&q.matmul(&k.t()?)?)?.to_dtype(DType::F32)?;
        if let Some(bias) = &self.settings.bias {
            let bias = part(&part(bias, 2, &block.queries)?, 3, &block.keys)?;
            scores = scores.broadcast_add(&bias.to_dtype(DType::F32)?)?;
        }
        if let Some(mask) = self.mask(block)? {
            scores = scores.broadcast_add(&mask)?;
        }
        let weights =
            softmax_last_dim(&scores)?.reshape((q.dim(0)?, q.dim(1)?, (), block.keys.len()))?;
        Ok([q, k, weights])
    }

    fn forward(&self) -> Result<Tensor> {
        let output = |block: Block| {
            let [_, _, weights] = self.weights(&block)?;
            let v = part(&self.v, 2, &block.keys)?.contiguous()?;
            self.unfolded(&weights.to_dtype(v.dtype())?.matmul(&v)?)
        };
        Tensor::cat(&self.each().map(output).collect::<Result<Vec<_>>>()?, 2)?.contiguous()
    }

    fn backward(&self, gradient: &Tensor) -> Result<Gradients> {
        let (dtype, keys) = (self.q.dtype(), self.k.dim(2)?);
        let (mut of_q, mut of_k, mut of_v, mut of_bias) = (Vec::new(), None, None, Vec::new());
        for block in self.each() {
            let over_all_keys = |part: Tensor, dim| {
                part.to_dtype(DType::F32)?.pad_with_zeros(
                    dim,
                    block.keys.start,
                    keys - block.keys.end,
                )
            };
            let [q, k, weights] = self.weights(&block)?;
            let (v, gradient) = (
                part(&self.v, 2, &block.keys)?.contiguous()?,
                self.folded(gradient, &block)?,
            );
            accumulate(
                &mut of_v,
                over_all_keys(weights.to_dtype(dtype)?.t()?.matmul(&gradient)?, 2)?,
            )?;

            let mut of_scores = gradient.matmul(&v.t()?)?.to_dtype(DType::F32)?;
            let mean = (&of_scores * &weights)?.sum_keepdim(D::Minus1)?;
            of_scores = of_scores.broadcast_sub(&mean)?;
            of_scores = (of_scores * weights)?;
            if let Some(bias) = self.settings.bias.as_ref().filter(|_| self.trains_bias) {
                let broadcast: Vec<usize> = (0..4).filter(|&dim| bias.dims()[dim] == 1).collect();
                let mut sum = self.unfolded(&of_scores)?;
                if !broadcast.is_empty() {
                    sum = sum.sum_keepdim(broadcast)?;
                }
                of_bias.push(if bias.dim(3)? == 1 {
                    sum
                } else {
                    over_all_keys(sum, 3)?
                });
            }
            let of_scores = of_scores.to_dtype(dtype)?;
            of_q.push(self.unfolded(&(of_scores.matmul(&k)? * self.settings.scale)?)?);
            accumulate(&mut of_k, over_all_keys(of_scores.t()?.matmul(&q)?, 2)?)?;
        }
        let of_bias = self
            .settings
            .bias
            .as_ref()
            .filter(|_| self.trains_bias)
            .map(|bias| {
                let all = Tensor::cat(&of_bias, 2)?;
                if bias.dim(2)? == 1 {
                    all.sum_keepdim(2)?
                } else {
                    all
                }
                .to_dtype(bias.dtype())
            });
        let narrowed = |sum: Option<Tensor>| sum.map(|sum| sum.to_dtype(dtype)).transpose();
        Ok(vec![
            Some(Tensor::cat(&of_q, 2)?),
            narrowed(of_k)?,
            narrowed(of_v)?,
            of_bias.transpose()?,
        ])
    }
}
