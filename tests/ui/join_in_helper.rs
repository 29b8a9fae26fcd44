use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;
use shardable::{Shardable, shardable};

#[derive(Shardable)]
#[shard(split)]
struct Model {
    layers: Vec<Linear>,
}

fn skip(before: &Tensor, after: &Tensor) -> Result<Tensor> {
    before + after
}

#[shardable]
impl Module for Model {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let mut x = x.clone();
        for layer in &self.layers {
            x = skip(&x, &layer.forward(&x)?)?;
        }
        Ok(x)
    }
}

fn main() {}
