//! Users of multi-GPU placement have met this failure: skips are pushed in one loop and popped in another.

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
}

#[shardable]
impl Model {
    pub fn broken(&mut self, x: &Tensor) -> Result<Tensor> {
        let (mut h, mut skips) = (x.clone(), Vec::new());
        for down in &self.layers[..2] {
            h = down.forward(&h)?;
            skips.push(h.clone());
        }
        for up in &self.layers[2..] {
            let skip = skips.pop().unwrap();
            // error: [unbridged_join] at `Tensor::cat(&[&h, &skip], 1)` with a cut
            h = up.forward(&Tensor::cat(&[&h, &skip], 1)?)?;
        }
        Ok(h)
    }

    pub fn mended(&mut self, x: &Tensor) -> Result<Tensor> {
        let (mut h, mut skips) = (x.clone(), Vec::new());
        for down in &self.layers[..2] {
            h = down.forward(&h)?;
            skips.push(h.clone());
        }
        for up in &self.layers[2..] {
            let skip = skips.pop().unwrap();
            h = up.forward(&Tensor::cat(&[&h, &skip.to_device(h.device())?], 1)?)?;
        }
        Ok(h)
    }
}
