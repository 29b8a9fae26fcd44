//! Values that hold nothing, and the tensors and devices themselves.

use std::collections::{BTreeSet, HashSet};
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use candle_core::quantized::{GgmlDType, QMatMul, QStorage, QTensor};
use candle_core::{DType, Device, Result, Shape, Tensor, Var};

use super::{duplicate_by_clone, owned_arguments};
use crate::Shardable;
use crate::copies::note_stand_in;
use crate::hardware::is_same_stream;
use crate::internals::tensor_in;
use crate::traits::Census;
use crate::visit::{Slot, Visitor};

macro_rules! holds_nothing {
    ($hook:ident, $seen:path: $($(<$parameter:ident>)? $ty:path),* $(,)?) => {$(
        impl$(<$parameter: Clone>)? Shardable for $ty {
            fn __visit(&self, visitor: &mut dyn Visitor) {
                visitor.$hook($seen(self));
            }
            fn __visit_mut(&mut self, _: &mut dyn Visitor) {}
            duplicate_by_clone!();
        }
        impl$(<$parameter: Clone>)? crate::call::Argument<'_> for $ty {
            type Copies = ();
        }
    )*};
}

holds_nothing! { plain, std::convert::identity:
    bool, char, u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize, f32, f64, half::f16, half::bf16,
    String, std::path::PathBuf, std::time::Duration,
    DType, Shape, candle_core::D, candle_core::DeviceLocation, GgmlDType,
    candle_nn::Activation, candle_nn::Dropout, candle_nn::ops::Identity, candle_nn::Init,
    candle_nn::Conv1dConfig, candle_nn::Conv2dConfig, candle_nn::ConvTranspose1dConfig,
    candle_nn::ConvTranspose2dConfig, candle_nn::LayerNormConfig, candle_nn::BatchNormConfig,
    candle_nn::LSTMConfig, candle_nn::GRUConfig, candle_nn::rnn::Direction,
}

// These cannot be printed.
holds_nothing! { skipped, Slot::shared:
    <T> Range<T>, <T> HashSet<T>, <T> BTreeSet<T>,
    // Its private state is only what earlier calls were given, which is on their device.
    candle_core::StreamingBinOp,
}

impl Shardable for str {
    fn __visit(&self, _: &mut dyn Visitor) {}
    fn __visit_mut(&mut self, _: &mut dyn Visitor) {}
}

impl<T: ?Sized> Shardable for PhantomData<T> {
    fn __visit(&self, _: &mut dyn Visitor) {}
    fn __visit_mut(&mut self, _: &mut dyn Visitor) {}
    duplicate_by_clone!();
}

impl<T: ?Sized> crate::call::Argument<'_> for PhantomData<T> {
    type Copies = ();
}

impl Shardable for Tensor {
    fn __visit(&self, visitor: &mut dyn Visitor) {
        visitor.tensor(self);
    }

    fn __visit_mut(&mut self, visitor: &mut dyn Visitor) {
        visitor.tensor_mut(self);
    }

    duplicate_by_clone!();
}

impl Shardable for Var {
    fn __visit(&self, visitor: &mut dyn Visitor) {
        visitor.tensor(self);
    }

    fn __visit_mut(&mut self, visitor: &mut dyn Visitor) {
        let was_variable = self.is_variable();
        visitor.variable_mut(tensor_in(self));
        if was_variable && !self.is_variable() && self.track_op() {
            note_stand_in(self);
        }
    }

    duplicate_by_clone!();
}

impl Shardable for Device {
    fn __visit(&self, visitor: &mut dyn Visitor) {
        visitor.device(self);
    }

    fn __visit_mut(&mut self, visitor: &mut dyn Visitor) {
        visitor.device_mut(self);
    }

    duplicate_by_clone!();
}

impl Shardable for QTensor {
    fn __visit(&self, visitor: &mut dyn Visitor) {
        visitor.quantized(self);
    }

    fn __visit_mut(&mut self, visitor: &mut dyn Visitor) {
        let mut device = self.device();
        visitor.device_mut(&mut device);
        if !is_same_stream(&device, &self.device()) {
            visitor.store(self, copy_quantized(self, &device));
        }
    }

    fn __duplicate(&self) -> Option<Self> {
        copy_quantized(self, &Device::Cpu).ok()
    }
}

/// `QTensor` has no `to_device`, so its blocks go through the host.
fn copy_quantized(tensor: &QTensor, device: &Device) -> Result<QTensor> {
    let blocks = tensor.data()?;
    QTensor::new(
        QStorage::from_data(blocks.as_ref().into(), device, tensor.dtype())?,
        tensor.shape().clone(),
    )
}

impl Shardable for QMatMul {
    fn __visit(&self, visitor: &mut dyn Visitor) {
        visitor.leaf::<Self>(|visitor| match self {
            Self::QTensor(weight) => visitor.quantized(weight),
            Self::Tensor(weight) | Self::TensorF16(weight) => visitor.tensor(weight),
        });
    }

    fn __visit_mut(&mut self, visitor: &mut dyn Visitor) {
        visitor.leaf::<Self>(|visitor| match self {
            Self::QTensor(weight) => Arc::__visit_mut(weight, visitor),
            Self::Tensor(weight) | Self::TensorF16(weight) => visitor.tensor_mut(weight),
        });
    }

    duplicate_by_clone!();

    fn __census(census: &mut Census) {
        census.layer();
    }
}

owned_arguments!(str, Tensor, Var, Device, QTensor, QMatMul);
