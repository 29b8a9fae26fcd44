//! Users of multi-GPU placement have met this failure: a mask from the raw input selects from an output.

use candle_core::{Module, Result, Tensor};
use candle_nn::Embedding;

#[derive(Shardable)]
#[shard(split)]
struct Model {
    embed: Embedding,
}

#[shardable]
impl Model {
    pub fn broken(&mut self, x: &Tensor) -> Result<Tensor> {
        let (mask, h) = (x.eq(7u32)?, self.embed.forward(x)?);
        // error: [unbridged_join] at `mask.where_cond(&h, &h.zeros_like()?)` with a cut
        mask.where_cond(&h, &h.zeros_like()?)
    }

    pub fn mended(&mut self, x: &Tensor) -> Result<Tensor> {
        let (mask, h) = (x.eq(7u32)?, self.embed.forward(x)?);
        let mask = mask.to_device(h.device())?;
        mask.where_cond(&h, &h.zeros_like()?)
    }
}
