//! The crate's own `Drop` is run when a value ends.

// clean with `p + q` as `p.relu()`

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;

impl Drop for Pair {
    fn drop(&mut self) {
        let Self(p, q) = self;
        (p + q);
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
    // error: [unbridged_join]
    pub fn forward(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let mut pair = Pair(x.clone(), x.clone());
        pair.1 = y.clone();
        x.relu()
    }
}
