//! One mistake is one join, however often its result is used.

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;

#[derive(Shardable)]
#[shard(split)]
struct Model {
    a: Linear,
}

#[shardable]
impl Model {
    pub fn forward(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let h = self.a.forward(x)?;
        let sum = (x + &h)?; // error: [unbridged_join]
        (&sum * &h)? - sum
    }
}
