//! For models that read GGUF files with candle's own types.
//!
//! Such a constructor reads [`Gguf`] where it read the file:
//!
//! ```no_run
//! # use candle_core::{Device, Result, quantized::gguf_file::Content};
//! # #[derive(shardable::Shardable)] struct Model;
//! # impl Model { fn from_gguf(_: Content, _: &mut impl std::io::Read, _: &Device) -> Result<Self> { Ok(Self) } }
//! use shardable::{Loader, gguf::Gguf};
//!
//! let model = Loader::open("model.gguf")?.load(|vb| {
//!     let mut file = Gguf::of(&vb)?;
//!     Model::from_gguf(file.content()?, &mut file, vb.device())
//! })?;
//! # Ok::<(), shardable::Error>(())
//! ```
//!
//! `cargo shard-lint --fix` replaces candle's types and methods with the other items of this module. Outside a
//! [`Loader`](crate::Loader), each of them behaves exactly as candle's does.

mod file;
mod matmul;

use std::io::{Read, Seek};

use candle_core::quantized::QTensor;
use candle_core::quantized::gguf_file::Content;
use candle_core::{DType, Device, Result, Tensor};

pub use self::file::Gguf;
pub use self::matmul::QMatMul;
use crate::nn::{Context, indexed_product};
use crate::weights::Mapped;

mod sealed {
    pub trait Sealed {}
    impl Sealed for super::Content {}
    impl Sealed for super::QTensor {}
}

/// Adds [`placed_tensor`](Self::placed_tensor) to candle's `Content`.
pub trait PlacedContent: sealed::Sealed {
    /// As `Content::tensor`. From a [`Gguf`], the plan chooses the device, and nothing is read until a layer takes it.
    fn placed_tensor<R: Read + Seek>(
        &self,
        reader: &mut R,
        name: &str,
        device: &Device,
    ) -> Result<QTensor>;
}

impl PlacedContent for Content {
    fn placed_tensor<R: Read + Seek>(
        &self,
        reader: &mut R,
        name: &str,
        device: &Device,
    ) -> Result<QTensor> {
        match file::context_of(self).filter(|_| self.tensor_infos.contains_key(name)) {
            Some(context) => (context.stage).quantized(Mapped::new(&context.source.weights, name)?),
            None => self.tensor(reader, name, device),
        }
    }
}

/// Adds the methods that follow a plan to candle's `QTensor`.
pub trait PlacedQTensor: sealed::Sealed {
    /// As `QTensor::dequantize`. A weight from a [`Gguf`] is expanded straight to the device that the plan chooses, is
    /// counted at that size, and can be offloaded.
    fn dequantize_placed(&self, device: &Device) -> Result<Tensor>;

    /// As `QTensor::indexed_moe_forward`, wherever the weights are. The result is on the device of `input`.
    fn indexed_moe_forward_placed(&self, input: &Tensor, ids: &Tensor) -> Result<Tensor>;
}

impl PlacedQTensor for QTensor {
    fn dequantize_placed(&self, device: &Device) -> Result<Tensor> {
        match being_loaded(self) {
            Some((context, mapped)) => context.stage.dense(&mapped.name, DType::F32),
            None => self.dequantize(device),
        }
    }

    fn indexed_moe_forward_placed(&self, input: &Tensor, ids: &Tensor) -> Result<Tensor> {
        indexed_product(self, input, ids)
    }
}

/// The load that is in progress on this thread, if the tensor is a weight of it that has not been read.
fn being_loaded(tensor: &QTensor) -> Option<(Context, Mapped)> {
    let mapped = Mapped::behind(tensor)?;
    let context = Context::current().filter(|it| it.source.weights.id() == mapped.weights.id())?;
    Some((context, mapped))
}
