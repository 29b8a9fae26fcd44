//! Users of multi-GPU placement have met this failure: a parent reads a weight without calling the child. With no
//! mismatch in sight, the weight is still stale under offload.

use candle_core::{Module, Result, Tensor};
use candle_nn::{Embedding, Linear};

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
    a: Linear,
    embed: Embedding,
    layers: Vec<Block>,
}

#[shardable]
impl Model {
    pub fn tied_head(&mut self, x: &Tensor) -> Result<Tensor> {
        // error: [child_weight_read] at `x.matmul(&self.embed.embeddings().t()?)` with a cut
        x.matmul(&self.embed.embeddings().t()?)
    }

    pub fn input_moved_to_the_weight(&mut self, x: &Tensor) -> Result<Tensor> {
        x.to_device(self.embed.embeddings().device())?
            .matmul(&self.embed.embeddings().t()?)
    }

    pub fn weight_moved_to_the_input(&mut self, x: &Tensor) -> Result<Tensor> {
        // error: [child_weight_read] at `self.embed.embeddings()` with a cut
        x.matmul(&self.embed.embeddings().to_device(x.device())?)
    }

    pub fn weight_alone(&mut self, x: &Tensor) -> Result<Tensor> {
        // error: [child_weight_read] at `self.embed.embeddings()` with a cut
        self.embed.embeddings().sqr()
    }

    pub fn weight_passed_to_a_child(&mut self, x: &Tensor) -> Result<Tensor> {
        self.a.forward(&self.embed.embeddings().t()?)
    }

    pub fn only_the_shape(&mut self, x: &Tensor) -> Result<Tensor> {
        x.reshape(self.embed.embeddings().dims())
    }

    pub fn weight_of_a_grandchild(&mut self, x: &Tensor) -> Result<Tensor> {
        // error: [child_weight_read] at `self.layers[0].proj.weight()` with a cut
        self.layers[0].proj.weight().sum_all()
    }

    pub fn grandchild_called(&mut self, x: &Tensor) -> Result<Tensor> {
        self.layers[0].proj.forward(x)
    }
}
