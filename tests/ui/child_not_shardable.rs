use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;
use shardable::{Shardable, shardable};

struct Head(Linear);

impl Module for Head {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.0.forward(x)
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Model {
    head: Head,
}

#[shardable]
impl Module for Model {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.head.forward(x)
    }
}

fn main() {}
