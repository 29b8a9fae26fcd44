//! A function may have the name of its module.

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;

mod layers {
    mod pick {
        pub fn pick(x: &Tensor, _: &Tensor) -> Result<Tensor> {
            x.relu()
        }
    }
    pub use pick::pick;
}

#[derive(Shardable)]
#[shard(split)]
struct Model {
    a: Linear,
}

#[shardable]
impl Model {
    pub fn forward(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        layers::pick(x, y)
    }
}
