//! A child that is only a list of tensors is not taken to be on one device.

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;

#[derive(Shardable)]
#[shard(residual)]
struct Block {
    proj: Linear,
}

impl Block {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x + self.proj.forward(x)?
    }

    fn step(&self, i: usize, keys: &mut Keys) {}
}

#[derive(Shardable)]
struct Pair {
    p: Tensor,
    q: Tensor,
}

#[derive(Shardable)]
struct Keys(Vec<Tensor>);

impl Keys {
    fn all(&self) -> Result<Tensor> {
        Tensor::cat(&self.0, 0)
    }

    fn first(&self) -> Result<Tensor> {
        self.0[0].relu()
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Model {
    a: Linear,
    pairs: Vec<Pair>,
    keys: Keys,
}

#[shardable]
impl Model {
    pub fn forward(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        self.keys.all() // error: [unbridged_join]
    }
}
