//! A macro may define another.

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;

macro_rules! define {
    ($name:ident, $op:tt) => {
        macro_rules! $name { ($a:expr, $b:expr) => { $a $op $b } }
    };
}

define!(plus, +);

#[derive(Shardable)]
#[shard(split)]
struct Model {
    a: Linear,
}

#[shardable]
impl Model {
    pub fn two_sources(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        plus!(x, y) // error: [unbridged_join]
    }

    pub fn one_source(&mut self, x: &Tensor) -> Result<Tensor> {
        plus!(x, x)
    }
}
