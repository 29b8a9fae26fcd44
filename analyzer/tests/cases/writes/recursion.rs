//! A write is followed through a recursive call that moves its target.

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
        x.relu()
    }

    fn fill(&self, out: &Tensor, y: &Tensor, depth: usize) -> Result<()> {
        out.zero_set()?;
        self.fill(&out.to_device(y.device())?, y, depth - 1) // error: [lost_write]
    }
}
