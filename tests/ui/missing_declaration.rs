use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;
use shardable::Shardable;

#[derive(Shardable)]
struct Block {
    mlp: Linear,
}

impl Module for Block {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x + self.mlp.forward(x)?
    }
}

fn main() {}
