//! The crate's own `Index` is run by brackets.

// clean with `p + q` as `p.relu()`

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;

impl std::ops::Index<usize> for Pair {
    fn index(&self, _: usize) -> &Tensor {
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
        Pair(x.clone(), y.clone())[0].relu() // error: [unbridged_join]
    }
}
