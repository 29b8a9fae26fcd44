//! Undeclared drawing is an error where a seed is set.

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;

fn main() {
    device().set_seed(1);
}

#[derive(Shardable)]
#[shard(split)]
// error: [undeclared_random]
struct Model {
    a: Linear,
}

#[shardable]
impl Model {
    pub fn forward(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        x.rand_like(0., 1.)
    }
}
