//! A body that belongs to no type is analysed for the type that it is called on.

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
struct Outer {
    inner: Inner,
    block: Block,
}

#[derive(Shardable)]
#[shard(split)]
struct Inner {
    a: Linear,
    b: Linear,
}

#[shardable]
impl Module for Inner {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.apply(&self.a)?.apply(&self.b)
    }
}

impl std::ops::Deref for Inner {
    fn deref(&self) -> &Linear {
        &self.a
    }
}

trait Skip {
    fn skip_over(&self, x: &Tensor) -> Result<Tensor>;
}

impl<M: Module> Skip for M {
    fn skip_over(&self, x: &Tensor) -> Result<Tensor> {
        x + self.forward(x)?
    }
}

#[shardable]
impl Outer {
    pub fn blanket_impl_on_a_whole_child(&self, x: &Tensor) -> Result<Tensor> {
        self.block.skip_over(x)
    }

    pub fn blanket_impl_on_a_split_child(&self, x: &Tensor) -> Result<Tensor> {
        self.inner.skip_over(x) // error: [unbridged_join]
    }

    pub fn method_through_deref(&self, x: &Tensor) -> Result<Tensor> {
        self.inner.project(x) // error: [unrouted_call]
    }

    pub fn weight_merged(&self, vb: VarBuilder) -> Result<Linear> {
        Ok(Linear::new(
            (self.inner.a.weight() + vb.get(1, "w")?)?, // error: [child_weight_read]
            None,
        ))
    }
}
