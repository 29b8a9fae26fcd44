//! Users of multi-GPU placement have met this failure: a position table is added between layers.

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;

#[derive(Shardable)]
#[shard(residual)]
struct Block {
    proj: Linear,
}

impl Block {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x + self.proj.forward(x)?
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Model {
    layers: Vec<Block>,
    table: Tensor,
}

#[shardable]
impl Model {
    pub fn broken(&mut self, x: &Tensor) -> Result<Tensor> {
        let mut h = x.clone();
        for layer in &self.layers {
            // error: [unbridged_join] at `h.broadcast_add(&self.table.narrow(0, 0, 4)?)` with a cut
            h = layer.forward(&h.broadcast_add(&self.table.narrow(0, 0, 4)?)?)?;
        }
        Ok(h)
    }

    pub fn mended(&mut self, x: &Tensor) -> Result<Tensor> {
        let mut h = x.clone();
        for layer in &self.layers {
            h = layer.forward(
                &h.to_device(self.table.device())?
                    .broadcast_add(&self.table.narrow(0, 0, 4)?)?,
            )?;
        }
        Ok(h)
    }
}
