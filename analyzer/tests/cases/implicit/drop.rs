//! The crate's own `Drop` is run on each state that a value may end in.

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
    pub fn forward(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let mut pair = Pair(x.clone(), x.clone());
        pair.1 = y.clone(); // error: [unbridged_join]
        x.relu()
    }

    pub fn in_an_option(&self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let mut kept = Some(Pair(x.clone(), x.clone()));
        if let Some(pair) = kept.as_mut() {
            pair.1 = y.clone(); // error: [unbridged_join]
        }
        x.relu()
    }
}
