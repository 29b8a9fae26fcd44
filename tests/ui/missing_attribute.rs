use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;
use shardable::Shardable;

#[derive(Shardable)]
#[shard(split)]
struct Model {
    first: Linear,
    second: Linear,
}

impl Module for Model {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.apply(&self.first)?.apply(&self.second)
    }
}

fn main() {}
