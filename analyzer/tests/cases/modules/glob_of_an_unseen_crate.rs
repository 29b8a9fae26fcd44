//! A glob of an unseen crate may give any name.

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;
use other::*;

#[derive(Shardable)]
#[shard(split)]
struct Model {
    a: Linear,
}

#[shardable]
impl Model {
    pub fn forward(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        // error: [unbridged_join]
        // error: [unbridged_join]
        x + transfer(y, x.device())?
    }
}
