use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;
use shardable::Shardable;

#[derive(Shardable)]
struct Block(Linear);

#[derive(Shardable)]
struct Model {
    layers: Vec<Block>,
}

impl Module for Model {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.layers
            .iter()
            .try_fold(x.clone(), |x, layer| layer.0.forward(&x))
    }
}

fn main() {}
