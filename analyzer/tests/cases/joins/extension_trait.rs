//! The crate's own method on `Tensor` is followed.

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;

#[derive(Shardable)]
#[shard(split)]
struct Model {
    a: Linear,
}

#[shardable]
impl Model {
    pub fn mixed(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        trait Mix {
            fn mix(&self, y: &Tensor) -> Result<Tensor>;
        }
        impl Mix for Tensor {
            fn mix(&self, y: &Tensor) -> Result<Tensor> {
                self + y
            }
        }
        x.mix(y) // error: [unbridged_join]
    }
}
