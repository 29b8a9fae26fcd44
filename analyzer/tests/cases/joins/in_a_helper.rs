//! A join in a helper is reported at the call in the model.

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;

fn outer(p: &Tensor, n: usize, q: &Tensor) -> Result<Tensor> {
    inner(p, q)
}

fn inner(p: &Tensor, q: &Tensor) -> Result<Tensor> {
    p * q
}

#[derive(Shardable)]
#[shard(split)]
struct Model {
    a: Linear,
}

#[shardable]
impl Model {
    pub fn forward(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        outer(x, 1, y) // error: [unbridged_join] at `outer(x, 1, y)`
    }
}
