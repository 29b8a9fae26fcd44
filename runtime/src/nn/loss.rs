//! A head and its cross-entropy over a few positions at a time, forwards and backwards.

use candle_core::{D, DType, Result, Tensor, bail};
use candle_nn::ops::softmax_last_dim;

use super::{BLOCK_ELEMENTS, Linear, row_blocks};
use crate::gradient::{Gradients, accumulate, with_backward};
use crate::transfer::copy_to;

impl Linear {
    /// The mean cross-entropy, in f32, of this layer's output for `(.., width)` inputs against `(..)` integer labels.
    ///
    /// It is computed in blocks of positions, so that no whole matrix of logits is ever held. A negative label does not
    /// count, and if none counts the loss is zero. A quantized head is expanded while the loss lives.
    pub fn cross_entropy(&self, input: &Tensor, labels: &Tensor) -> Result<Tensor> {
        if input.dims().split_last().map(|(_, positions)| positions) != Some(labels.dims())
            || labels.elem_count() == 0
        {
            bail!(
                "labels of shape {:?} do not go with inputs of shape {:?}",
                labels.shape(),
                input.shape()
            );
        }
        let (input, weight) = (input.reshape(((), input.dim(D::Minus1)?))?, self.weight()?);
        let labels = copy_to(labels, weight.device())?
            .to_dtype(DType::I64)?
            .reshape(((), 1))?;
        let counted = labels.ge(0i64)?.to_dtype(DType::F32)?;
        let blocks = Blocks {
            input: input.detach(),
            weight: weight.detach(),
            bias: self.bias().map(Tensor::detach),
            labels: labels.maximum(0i64)?,
            shares: counted.broadcast_div(&counted.sum_all()?.maximum(1f32)?)?,
            trains_weight: weight.track_op(),
        };
        let inputs: Vec<&Tensor> = [&input, &weight].into_iter().chain(self.bias()).collect();
        with_backward(blocks.forward()?, &inputs, move |gradient| {
            blocks.backward(gradient)
        })
    }
}

/// One call's detached tensors.
struct Blocks {
    input: Tensor,
    weight: Tensor,
    bias: Option<Tensor>,
    labels: Tensor,
    /// What each position counts for in the mean.
    shares: Tensor,
    trains_weight: bool,
}

impl Blocks {
    /// The input, labels and shares of each block.
    fn each(&self) -> impl Iterator<Item = Result<[Tensor; 3]>> {
        let rows = BLOCK_ELEMENTS / self.weight.dims()[0].max(1);
        row_blocks(self.input.dims()[0], rows).map(|(start, len)| {
            let rows = |tensor: &Tensor| tensor.narrow(0, start, len);
            Ok([rows(&self.input)?, rows(&self.labels)?, rows(&self.shares)?])
        })
    }

    fn logits(&self, input: &Tensor) -> Result<Tensor> {
        let logits = input.matmul(&self.weight.t()?)?;
        let with_bias = self.bias.as_ref().map(|bias| logits.broadcast_add(bias));
        with_bias.unwrap_or(Ok(logits))?.to_dtype(DType::F32)
    }

    fn forward(&self) -> Result<Tensor> {
        let loss = |block: Result<[Tensor; 3]>| {
            let [input, labels, shares] = block?;
            let mut logits = self.logits(&input)?;
            logits = logits.broadcast_sub(&logits.max_keepdim(1)?)?;
            (logits.exp()?.sum_keepdim(1)?.log()? - logits.gather(&labels, 1)?)? * shares
        };
        Tensor::cat(&self.each().map(loss).collect::<Result<Vec<_>>>()?, 0)?.sum_all()
    }

    fn backward(&self, gradient: &Tensor) -> Result<Gradients> {
        let dtype = self.weight.dtype();
        let classes = Tensor::arange(0, self.weight.dim(0)? as i64, self.weight.device())?;
        let (mut of_input, mut of_weight, mut of_bias) = (Vec::new(), None, None);
        for block in self.each() {
            let [input, labels, shares] = block?;
            let mut of_logits = softmax_last_dim(&self.logits(&input)?)?;
            of_logits = (of_logits - labels.broadcast_eq(&classes)?.to_dtype(DType::F32)?)?;
            of_logits = of_logits.broadcast_mul(&shares.broadcast_mul(gradient)?)?;
            if self.bias.is_some() {
                accumulate(&mut of_bias, of_logits.sum(0)?)?;
            }
            let of_logits = of_logits.to_dtype(dtype)?;
            of_input.push(of_logits.matmul(&self.weight)?);
            if self.trains_weight {
                let part = of_logits.t()?.matmul(&input)?.to_dtype(DType::F32)?;
                accumulate(&mut of_weight, part)?;
            }
        }
        let narrowed = |sum: Option<Tensor>| sum.map(|sum| sum.to_dtype(dtype)).transpose();
        Ok(vec![
            Some(Tensor::cat(&of_input, 0)?),
            narrowed(of_weight)?,
            narrowed(of_bias)?,
        ])
    }
}
