//! An opaque field is a whole child.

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

    fn step(&self, cache: &mut Tensor) {}
}

fn project(head: &Arc<dyn quant::Method>, x: &Tensor) -> Result<Tensor> {
    head.forward(x)
}

#[derive(Shardable)]
#[shard(split)]
struct Model {
    a: Linear,
    #[shard(opaque)]
    head: Arc<dyn quant::Method>,
    #[shard(opaque)]
    extra: Option<Box<quant::Layer>>,
    #[shard(opaque)]
    blocks: Vec<quant::Block>,
}

#[shardable]
impl Model {
    pub fn two_calls(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        self.head.forward(x)? + self.head.run(x, y)?
    }

    pub fn list(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let mut h = x.clone();
        for block in &self.blocks {
            h = block.run(&h, y)?;
        }
        self.head.forward(&h)
    }

    pub fn optional(&mut self, x: &Tensor) -> Result<Tensor> {
        match &self.extra {
            Some(extra) => extra.forward(x),
            None => x.relu(),
        }
    }

    pub fn device_asked_for(&mut self, x: &Tensor) -> Result<Tensor> {
        let device = shardable::device_of_opaque(&self.head, x.device());
        project(&self.head, &x.to_device(&device)?)
    }

    pub fn residual(&mut self, x: &Tensor) -> Result<Tensor> {
        x + self.head.forward(x)? // error: [unbridged_join]
    }
}
