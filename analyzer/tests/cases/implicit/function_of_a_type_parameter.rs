//! A function of a type parameter is that of its implementors.

// clean with `x + y` as `x.relu()`

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;

trait Policy {
    fn norm(x: &Tensor, y: &Tensor) -> Result<Tensor>;
}

struct Post;

impl Policy for Post {
    fn norm(x: &Tensor, y: &Tensor) -> Result<Tensor> {
        x + y
    }
}

fn apply<P: Policy>(x: &Tensor, y: &Tensor) -> Result<Tensor> {
    P::norm(x, y)
}

#[derive(Shardable)]
#[shard(split)]
struct Model {
    a: Linear,
}

#[shardable]
impl Model {
    pub fn forward(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        apply::<Post>(x, y) // error: [unbridged_join]
    }
}
