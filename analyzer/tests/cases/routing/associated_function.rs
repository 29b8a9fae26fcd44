//! A function that is written for a model may not join its outputs.

use candle_core::{Device, Module, Result, Tensor};
use candle_nn::Linear;

#[derive(Shardable)]
#[shard(split)]
struct Model {
    a: Linear,
}

#[shardable]
impl Model {
    pub fn forward(&mut self, x: &Tensor, y: &Tensor, flag: bool) -> Result<Tensor> {
        x.apply(&self.a)
    }
}

impl Model {
    pub fn both(m: &mut Self, x: &Tensor) -> Result<Tensor> {
        // error: [unrouted_call]
        m.forward(x, x, true)? + m.forward(&x.to_device(&Device::Cpu)?, x, false)?
    }
}
