//! A glob of an unseen crate does not hide a name that the library's glob gives.

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;
use other::*;
use shardable::*;

#[derive(Shardable)]
#[shard(split)]
struct Model {
    a: Linear,
}

#[shardable]
impl Model {
    pub fn forward(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        x + transfer(y, x.device())?
    }
}
