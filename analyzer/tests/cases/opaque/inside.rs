//! A call cannot find what is inside an opaque field.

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
    layers: Vec<Block>,
    #[shard(opaque)]
    head: Arc<dyn quant::Method>,
    #[shard(opaque)]
    extra: Option<Box<quant::Layer>>,
    #[shard(opaque)]
    blocks: Vec<quant::Block>,
}

#[shardable]
impl Model {
    pub fn dereferenced(&mut self, x: &Tensor) -> Result<Tensor> {
        (*self.head).forward(x) // error: [unrouted_call]
    }

    pub fn inner_field(&mut self, x: &Tensor) -> Result<Tensor> {
        self.head.inner.forward(x) // error: [unrouted_call]
    }

    pub fn as_ref(&mut self, x: &Tensor) -> Result<Tensor> {
        self.head.as_ref().forward(x) // error: [unbridged_join]
    }

    pub fn as_deref(&mut self, x: &Tensor) -> Result<Tensor> {
        self.extra.as_deref().unwrap().forward(x) // error: [unrouted_call]
    }

    pub fn cloned_list(&mut self, x: &Tensor) -> Result<Tensor> {
        self.blocks.clone()[0].forward(x) // error: [unrouted_call]
    }

    pub fn given_to_a_helper(&mut self, x: &Tensor) -> Result<Tensor> {
        project(&self.head, x) // error: [unrouted_call]
    }

    pub fn part_lent_to_a_child(&mut self, x: &Tensor) -> Result<Tensor> {
        self.layers[0].step(self.head.cache_mut()); // error: [unrouted_call]
        x.relu()
    }
}
