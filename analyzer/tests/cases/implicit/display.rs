//! The crate's own `Display` is unknown code, which may join what it prints.

// clean with `y.clone()` as `x.relu()?`

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;

impl std::fmt::Display for Pair {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self(p, q) = self;
        write!(f, "{:?}", p + q)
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
        let pair = Pair(x.clone(), y.clone());
        println!("{pair}"); // error: [unbridged_join]
        x.relu()
    }
}
