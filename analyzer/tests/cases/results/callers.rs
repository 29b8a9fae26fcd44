//! A caller has the result on the GPU of its input.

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
        self.a.forward(x)
    }
}

fn to_the_inputs_device(model: &mut Model, x: &Tensor) {
    model.forward(x, x, true)?.to_device(x.device());
}

fn to_another_device(model: &mut Model, x: &Tensor, other: &Device) {
    model.forward(x, x, true)?.to_device(other); // error: [unordered_bridge]
}

fn input_on_the_host(model: &mut Model, x: &Tensor, other: &Device) {
    let x = x.to_device(&Device::Cpu)?;
    model.forward(&x, &x, true)?.to_device(other); // error: [unordered_bridge]
}
