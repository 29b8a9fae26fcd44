//! The drop-in for candle's `QMatMul`.

use std::sync::Arc;

use candle_core::quantized::{self, GgmlDType, QStorage, QTensor};
use candle_core::{DType, Module, Result, Tensor, bail};

use super::being_loaded;
use crate::Shardable;
use crate::impls::{duplicate_by_clone, owned_arguments};
use crate::nn::{Blocks, Packed, indexed_product, require_same_device};
use crate::traits::Census;
use crate::visit::Visitor;

/// As candle's `QMatMul`, with the same results. Under a [`Loader`](crate::Loader) its weight can be offloaded.
#[derive(Clone, Debug)]
pub struct QMatMul(Weight);

#[derive(Clone, Debug)]
enum Weight {
    Candle(quantized::QMatMul),
    Packed(Packed),
}

impl QMatMul {
    /// Takes a weight of shape `(outputs, inputs)`. One that is not quantized is expanded to f32.
    pub fn from_arc(weight: Arc<QTensor>) -> Result<Self> {
        let Some((context, mapped)) = being_loaded(&weight) else {
            return quantized::QMatMul::from_arc(weight).map(Self::from);
        };
        let dense = |dtype| context.stage.dense(&mapped.name, dtype);
        Ok(match candle_choice(mapped.dtype)? {
            quantized::QMatMul::Tensor(_) => quantized::QMatMul::Tensor(dense(DType::F32)?).into(),
            quantized::QMatMul::TensorF16(_) => {
                quantized::QMatMul::TensorF16(dense(DType::F16)?).into()
            }
            quantized::QMatMul::QTensor(_) => {
                let blocks = Blocks::of_gguf(&context.source.weights, &mapped.name, mapped.dtype)?;
                Self(Weight::Packed(context.stage.packed(blocks, DType::F32)?))
            }
        })
    }

    /// The same, for a weight that nothing shares.
    pub fn from_qtensor(weight: QTensor) -> Result<Self> {
        Self::from_arc(Arc::new(weight))
    }

    /// The weight in f16.
    pub fn dequantize_f16(&self) -> Result<Tensor> {
        self.candle()?.dequantize_f16()
    }

    /// The product, computed with the weight in f16.
    pub fn forward_via_f16(&self, input: &Tensor) -> Result<Tensor> {
        self.candle()?.forward_via_f16(input)
    }

    /// The product of each row with the experts that `ids` choose for it.
    pub fn indexed_moe_forward(&self, input: &Tensor, ids: &Tensor) -> Result<Tensor> {
        self.multiply(input, |layer| match layer {
            quantized::QMatMul::QTensor(weights) => indexed_product(weights, input, ids),
            _ => {
                bail!("`indexed_moe_forward` needs quantized weights, and these have been expanded")
            }
        })
    }

    /// The rows of the weight that `ids` choose.
    pub fn embedding(&self, ids: &Tensor) -> Result<Tensor> {
        self.candle()?.embedding(ids)
    }

    fn candle(&self) -> Result<quantized::QMatMul> {
        match &self.0 {
            Weight::Candle(layer) => Ok(layer.clone()),
            Weight::Packed(weight) => weight.blocks().map(quantized::QMatMul::QTensor),
        }
    }

    fn multiply(
        &self,
        input: &Tensor,
        product: impl FnOnce(&quantized::QMatMul) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let layer = self.candle()?;
        if let quantized::QMatMul::QTensor(blocks) = &layer {
            require_same_device(input, &blocks.device())?;
        }
        product(&layer)
    }
}

/// What candle makes of a weight of this type, which environment variables can change.
fn candle_choice(dtype: GgmlDType) -> Result<quantized::QMatMul> {
    let count = dtype.block_size();
    let sample = QTensor::new(QStorage::Cpu(dtype.cpu_zeros(count)), count)?;
    quantized::QMatMul::from_qtensor(sample)
}

impl From<quantized::QMatMul> for QMatMul {
    fn from(layer: quantized::QMatMul) -> Self {
        Self(Weight::Candle(layer))
    }
}

impl Module for QMatMul {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.multiply(input, |layer| layer.forward(input))
    }
}

impl Shardable for QMatMul {
    fn __visit(&self, visitor: &mut dyn Visitor) {
        match &self.0 {
            Weight::Candle(layer) => layer.__visit(visitor),
            Weight::Packed(weight) => visitor.leaf::<Self>(|visitor| weight.visit(visitor)),
        }
    }

    fn __visit_mut(&mut self, visitor: &mut dyn Visitor) {
        match &mut self.0 {
            Weight::Candle(layer) => layer.__visit_mut(visitor),
            Weight::Packed(weight) => visitor.leaf::<Self>(|visitor| weight.visit_mut(visitor)),
        }
    }

    duplicate_by_clone!();

    fn __census(census: &mut Census) {
        census.layer();
    }
}

owned_arguments!(QMatMul);
