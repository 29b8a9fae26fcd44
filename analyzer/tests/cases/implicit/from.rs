//! The crate's own `From` is run by `into`.

// clean with `p + q` as `p.relu()`

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;

impl From<Pair> for Tensor {
    fn from(Pair(p, q): Pair) -> Self {
        (p + q).unwrap()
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
        Ok(Pair(x.clone(), y.clone()).into()) // error: [unbridged_join]
    }
}
