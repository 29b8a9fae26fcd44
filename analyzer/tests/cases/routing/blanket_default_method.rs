//! A default method that is called on a model may not join its outputs.

use candle_core::{Device, Module, Result, Tensor};
use candle_nn::Linear;

trait Both {
    fn both(&mut self, x: &Tensor) -> Result<Tensor> {
        let m = self;
        m.forward(x, x, true)? + m.forward(&x.to_device(&Device::Cpu)?, x, false)?
    }
}

impl<T> Both for T {}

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

fn run(m: &mut Model, x: &Tensor) {
    m.both(x); // error: [unrouted_call]
}
