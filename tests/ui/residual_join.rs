use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;
use shardable::{Shardable, shardable};

#[derive(Shardable)]
#[shard(split)]
struct Block {
    up: Linear,
    down: Linear,
}

#[shardable]
impl Block {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x + self.down.forward(&self.up.forward(x)?)?
    }
}

fn main() {}
