//! Small models on `shardable::nn::Linear`, for the tests of quantization and adapters.

use std::path::{Path, PathBuf};

use candle_core::{DType, Device, Module, Result, Tensor};
use candle_nn::VarBuilder;
use shardable::nn::{Linear, linear, linear_no_bias};
use shardable::{Shardable, shardable};

use crate::toy::list;

/// The folders of `tests/data/gptq`. Each holds one `layer` of 160 inputs and 32 outputs.
pub const GPTQ_VARIANTS: [&str; 4] = [
    "symmetric",
    "symmetric-act-order",
    "asymmetric-act-order",
    "asymmetric-ungrouped",
];

/// The folder of one GPTQ variant.
pub fn gptq_folder(variant: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("data/gptq")
        .join(variant)
}

/// Loads the layer of a GPTQ variant.
pub fn gptq_layer(vb: VarBuilder) -> Result<Linear> {
    linear(160, 32, vb.pp("layer"))
}

/// Four square layers, of which every other has a bias, and a head.
#[derive(Clone, Shardable)]
#[shard(split)]
pub struct Perceptron {
    /// The stack.
    pub layers: Vec<Linear>,
    /// The head, of four outputs.
    pub out: Linear,
}

#[shardable]
impl Perceptron {
    /// Loads it.
    pub fn new(width: usize, vb: VarBuilder) -> Result<Self> {
        let layer = |vb: VarBuilder| match vb.prefix().ends_with(['0', '2']) {
            true => linear(width, width, vb),
            false => linear_no_bias(width, width, vb),
        };
        Ok(Self {
            layers: list(4, vb.pp("layers"), layer)?,
            out: linear(width, 4, vb.pp("out"))?,
        })
    }

    /// Runs it.
    pub fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let mut x = input.clone();
        for layer in &self.layers {
            x = layer.forward(&x)?.tanh()?;
        }
        self.out.forward(&x)
    }
}

/// Fixed values between -1 and 1, on the CPU.
pub fn wave(shape: &[usize]) -> Tensor {
    let values = (0..shape.iter().product()).map(|index: usize| ((index * index) as f32).sin());
    Tensor::from_iter(values, &Device::Cpu)
        .and_then(|flat| flat.reshape(shape))
        .unwrap()
}

/// The length of the difference, over the length of `expected`. They may be on any devices.
pub fn relative_error(actual: &Tensor, expected: &Tensor) -> f32 {
    let error = || {
        let on_host = |tensor: &Tensor| tensor.to_device(&Device::Cpu)?.to_dtype(DType::F32);
        let (actual, expected) = (on_host(actual)?, on_host(expected)?);
        let squares = ((actual - &expected)?.sqr()?.sum_all()? / expected.sqr()?.sum_all()?)?;
        squares.sqrt()?.to_scalar()
    };
    error().unwrap()
}
