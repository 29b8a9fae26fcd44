//! A macro that doubles its input for ever is unknown code.

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;

macro_rules! grow { ($($t:tt)*) => { grow!($($t)* $($t)*) } }

#[derive(Shardable)]
#[shard(split)]
struct Model {
    a: Linear,
}

#[shardable]
impl Model {
    pub fn forward(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        grow!(x, y) // error: [unbridged_join]
    }
}
