//! The crate's own `Deref` is run by a call of a method.

// clean with `p + q` as `p.relu()`

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;

impl std::ops::Deref for Pair {
    fn deref(&self) -> &Tensor {
        let Self(p, q) = self;
        (p + q);
        p
    }
}

struct Pair(Tensor, Tensor);

#[derive(Shardable)]
#[shard(split)]
struct Model {
    a: Linear,
}

#[shardable]
impl Model {
    pub fn forward(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        Pair(x.clone(), y.clone()).relu() // error: [unbridged_join]
    }
}
