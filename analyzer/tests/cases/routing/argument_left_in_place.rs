//! An argument that the attribute leaves in place is reported.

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

    fn masked(&self, x: &Tensor, mask: Option<&Tensor>) -> Result<Tensor> {
        todo!()
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Model {
    layers: Vec<Block>,
}

#[shardable]
impl Model {
    pub fn inferred_cast(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        // error: [unrouted_call] at `self.layers[0].masked(x, y as _)`
        self.layers[0].masked(x, y as _)
    }

    pub fn conversion(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        self.layers[0].masked(x, y.into())
    }
}
