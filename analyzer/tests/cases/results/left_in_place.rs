//! With `results_in_place`, a result may be on any GPU.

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

fn serve(model: &mut Model, x: &Tensor, other: &Device) {
    loader().results_in_place(true);
    model.forward(x, x, true)?.to_device(x.device()); // error: [unordered_bridge]
}
