//! A sampler gives a number, and other unknown code may give a tensor.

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
    pub fn known(&mut self, x: &Tensor) -> Result<Tensor> {
        let mut sampler = candle_transformers::generation::LogitsProcessor::new(0);
        let mut tokens = Vec::new();
        for layer in &self.layers {
            let h =
                candle_transformers::utils::apply_repeat_penalty(&layer.forward(x)?, 1.1, &tokens)?;
            tokens.push(sampler.sample(&h)?);
        }
        x.relu()
    }

    pub fn unknown(&mut self, x: &Tensor) -> Result<Tensor> {
        let mut sampler = other::generation::LogitsProcessor::new(0);
        let mut tokens = Vec::new();
        for layer in &self.layers {
            let h =
                // error: [unbridged_join]
                candle_transformers::utils::apply_repeat_penalty(&layer.forward(x)?, 1.1, &tokens)?;
            tokens.push(sampler.sample(&h)?); // error: [unbridged_join]
        }
        x.relu()
    }
}
