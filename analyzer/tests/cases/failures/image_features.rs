//! Users of multi-GPU placement have met this failure: image features are written into text embeddings.

use candle_core::{Module, Result, Tensor};
use candle_nn::{Embedding, Linear};

#[derive(Shardable)]
#[shard(split)]
struct Model {
    a: Linear,
    embed: Embedding,
}

#[shardable]
impl Model {
    pub fn broken(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let (text, image) = (self.embed.forward(x)?, self.a.forward(y)?);
        // error: [unbridged_join] at `text.slice_assign(&[0..1, 4..8], &image)` with a cut
        text.slice_assign(&[0..1, 4..8], &image)
    }

    pub fn mended(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let (text, image) = (self.embed.forward(x)?, self.a.forward(y)?);
        text.slice_assign(&[0..1, 4..8], &image.to_device(text.device())?)
    }
}
