//! Attention masks, as biases to add to the scores: 0 where a key is visible, else -inf.

use candle_core::{DType, Device, Result, Tensor, bail};

/// Checks a mask against the `(batch, length)` of its tokens.
pub(crate) fn check_mask(shape: (usize, usize), mask: Option<&Tensor>) -> Result<()> {
    let (batch, length) = shape;
    if batch == 0 || length == 0 {
        bail!("the input has no tokens: its shape is {shape:?}");
    }
    match mask {
        Some(mask) if mask.dims() != [batch, length] => bail!(
            "the attention mask must have the shape of the tokens, {shape:?}, not {:?}",
            mask.shape()
        ),
        _ => Ok(()),
    }
}

/// Turns a `(batch, keys)` mask of ones and zeros into a `(batch, 1, 1, keys)` bias.
pub(crate) fn padding_bias(mask: &Tensor, dtype: DType) -> Result<Tensor> {
    let (batch, keys) = mask.dims2()?;
    let bias = mask.to_dtype(DType::F32)?.log()?;
    bias.to_dtype(dtype)?.reshape((batch, 1, 1, keys))
}

/// The positions that a decoder has seen, and which of them were padding.
#[derive(Debug, Clone, Default)]
pub(crate) struct History {
    /// For each row, whether each position holds a real token.
    real: Vec<Vec<bool>>,
    /// The position of the latest step's first token.
    start: usize,
    padded: bool,
}

impl History {
    /// Records a step of `(batch, length)` tokens, and returns the position of its first.
    pub(crate) fn advance(
        &mut self,
        shape: (usize, usize),
        mask: Option<&Tensor>,
    ) -> Result<usize> {
        check_mask(shape, mask)?;
        let (batch, length) = shape;
        if self.real.is_empty() {
            self.real = vec![Vec::new(); batch];
        } else if self.real.len() != batch {
            bail!(
                "the cache holds {} sequences and the input has {batch}; use a new cache for a new batch",
                self.real.len()
            );
        }
        let step = match mask {
            Some(mask) => mask
                .to_device(&Device::Cpu)?
                .to_dtype(DType::U8)?
                .to_vec2()?,
            None => vec![vec![1u8; length]; batch],
        };
        self.start = self.real[0].len();
        self.padded |= step.iter().flatten().any(|&flag| flag == 0);
        for (row, flags) in self.real.iter_mut().zip(step) {
            row.extend(flags.into_iter().map(|flag| flag != 0));
        }
        Ok(self.start)
    }

    /// The causal bias for the latest step, or `None` if it would hide nothing.
    ///
    /// A `window` counts the query itself, and the bias then covers only the `window - 1` past
    /// keys that a sliding layer keeps. The bias is made on the host: each device that needs it
    /// gets one copy.
    pub(crate) fn causal_bias(
        &self,
        window: Option<usize>,
        dtype: DType,
    ) -> Result<Option<Tensor>> {
        let end = self.real.first().map_or(0, Vec::len);
        let length = end - self.start;
        if length <= 1 && !self.padded {
            return Ok(None);
        }
        let reach = window.map_or(end, |window| window - 1);
        let first = self.start.saturating_sub(reach);
        let rows = if self.padded { self.real.len() } else { 1 };

        let keys = end - first;
        let mut bias = vec![f32::NEG_INFINITY; rows * length * keys];
        for (index, line) in bias.chunks_mut(keys).enumerate() {
            let (real, query) = (&self.real[index / length], self.start + index % length);
            for key in query.saturating_sub(reach)..=query {
                // Padding sees itself, or its softmax would be NaN and spread through the values.
                if real[key] || key == query {
                    line[key - first] = 0.;
                }
            }
        }
        let bias = Tensor::from_vec(bias, (rows, 1, length, keys), &Device::Cpu)?;
        bias.to_dtype(dtype).map(Some)
    }
}
