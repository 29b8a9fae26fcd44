//! A child does not gather what it is not sent.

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

    fn sum<I: IntoIterator<Item = Result<Tensor>>>(&self, all: I) -> Result<Tensor> {
        todo!()
    }

    fn train(&self, head: &mut Linear) {}
}

#[derive(Shardable)]
#[shard(no_split)]
struct Pair {
    p: Tensor,
    q: Tensor,
}

#[derive(Shardable)]
#[shard(split)]
struct Model {
    a: Linear,
    layers: Vec<Block>,
    pair: Pair,
}

#[shardable]
impl Model {
    pub fn fields_from_one_source(&mut self, x: &Tensor) -> Result<Tensor> {
        self.pair.p = x.clone();
        self.pair.q = x.relu()?;
        x.relu()
    }

    pub fn fields_from_two_sources(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        self.pair.p = x.clone();
        self.pair.q = y.clone(); // error: [unbridged_join]
        x.relu()
    }

    pub fn lazy_argument(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let late = std::sync::LazyLock::new(|| y.clone());
        self.a.forward(&late) // error: [unrouted_call]
    }

    pub fn generic_argument(&mut self, x: &Tensor) -> Result<Tensor> {
        self.layers[0].sum([x.relu()]) // error: [not_shardable]
    }

    pub fn child_lent_to_another(&mut self, x: &Tensor) -> Result<Tensor> {
        let h = self.a.forward(x)?;
        self.layers[0].train(&mut self.a);
        h + self.a.forward(x)? // error: [unbridged_join]
    }
}
