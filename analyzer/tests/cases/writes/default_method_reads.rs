//! A default method does not write if it writes for no type.

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;

trait Stage {
    fn step(&self, x: &Tensor) -> Result<Tensor>;
    fn run(&self, x: &Tensor) -> Result<Tensor> {
        self.step(x)
    }
}

#[derive(Shardable)]
#[shard(no_split)]
struct Part {
    proj: Linear,
}

impl Stage for Part {
    fn step(&self, x: &Tensor) -> Result<Tensor> {
        self.proj.forward(x)
    }
}

fn reset(weight: &Var, to: &Tensor) -> Result<()> {
    weight.set(to)
}

#[derive(Shardable)]
#[shard(split)]
struct Model {
    a: Linear,
    part: Part,
}

#[shardable]
impl Model {
    pub fn forward(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let h = x.relu()?;
        self.part.run(&h)?;
        Ok(h)
    }
}
