//! Users of multi-GPU placement have met this failure: labels meet logits in a loss.

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;

#[derive(Shardable)]
#[shard(split)]
struct Model {
    a: Linear,
}

#[shardable]
impl Model {
    pub fn broken(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let logits = self.a.forward(x)?;
        // error: [unbridged_join] at `candle_nn::loss::cross_entropy(&logits, y)` with a cut
        candle_nn::loss::cross_entropy(&logits, y)
    }

    pub fn mended(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let logits = self.a.forward(x)?;
        candle_nn::loss::cross_entropy(&logits, &y.to_device(logits.device())?)
    }
}
