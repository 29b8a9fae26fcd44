//! The crate's own `TryFrom` is run by `try_into`.

// clean with `p + q` as `p.relu()`

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;

impl TryFrom<Vec<Tensor>> for One {
    fn try_from(all: Vec<Tensor>) -> Result<Self> {
        let (p, q) = (&all[0], &all[1]);
        Ok(Self((p + q)?))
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
        let one: One = vec![x.clone(), y.clone()].try_into()?; // error: [unbridged_join]
        Ok(one.0)
    }
}
