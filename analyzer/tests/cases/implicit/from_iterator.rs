//! The crate's own `FromIterator` is run by a `collect` whose type is not written there.

// clean with `p + q` as `p.relu()`

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;

impl FromIterator<Tensor> for One {
    fn from_iter<I: IntoIterator<Item = Tensor>>(all: I) -> Self {
        Self(all.into_iter().reduce(|p, q| (p + q).unwrap()).unwrap())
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
        let one: One = [x.clone(), y.clone()].into_iter().collect(); // error: [unbridged_join]
        Ok(one.0)
    }
}
