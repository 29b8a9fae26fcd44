//! The crate's own `Add` is unknown code, which may join its operands.

// clean with `y.clone()` as `x.relu()?`

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;

impl std::ops::Add for One {
    fn add(self, other: Self) -> Self {
        let (p, q) = (self.0, other.0);
        Self((p + q).unwrap())
    }
}

struct One(Tensor);

#[derive(Shardable)]
#[shard(split)]
struct Model {
    a: Linear,
}

#[shardable]
impl Model {
    pub fn forward(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        Ok((One(x.clone()) + One(y.clone())).0) // error: [unbridged_join]
    }
}
