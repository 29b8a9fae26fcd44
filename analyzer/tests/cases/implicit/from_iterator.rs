//! The crate's own `FromIterator` is run by a `collect` whose type is not written.

// clean with `p + q` as `p.relu()`

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;

impl FromIterator<Tensor> for One {
    fn from_iter<I: IntoIterator<Item = Tensor>>(all: I) -> Self {
        Self(all.into_iter().reduce(|p, q| (p + q).unwrap()).unwrap())
    }
}

struct One(Tensor);

fn inside(one: One) -> Tensor {
    one.0
}

#[derive(Shardable)]
#[shard(split)]
struct Model {
    a: Linear,
}

#[shardable]
impl Model {
    pub fn forward(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let one = [x.clone(), y.clone()].into_iter().collect(); // error: [unbridged_join]
        Ok(inside(one))
    }

    pub fn listed(&self, x: &Tensor, y: &Tensor) -> Vec<Tensor> {
        let all: Vec<_> = [x.clone(), y.clone()].into_iter().collect();
        all
    }
}
