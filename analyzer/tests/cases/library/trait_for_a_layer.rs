//! A trait of the program may be implemented for a layer of candle.

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;

trait Projection: Shardable {
    fn project(&self, x: &Tensor) -> Result<Tensor>;
}

impl Projection for Linear {
    fn project(&self, x: &Tensor) -> Result<Tensor> {
        self.forward(x)
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Model {
    layers: Vec<Box<dyn Projection>>,
    head: Linear,
}

fn reset(weight: &Tensor) -> Result<()> {
    weight.zero_set()
}

#[shardable]
impl Model {
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let x = (self.layers.iter()).try_fold(x.clone(), |x, layer| layer.project(&x))?;
        self.head.project(&x)
    }

    pub fn joins(&self, x: &Tensor) -> Result<Tensor> {
        self.head.project(x)? + x // error: [unbridged_join]
    }
}
