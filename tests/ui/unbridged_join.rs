use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;
use shardable::{Shardable, shardable};

#[derive(Shardable)]
#[shard(split)]
struct Attention {
    query: Linear,
    key: Linear,
}

#[shardable]
impl Module for Attention {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let (q, k) = (x.apply(&self.query)?, x.apply(&self.key)?);
        q.matmul(&k.t()?)?.relu()
    }
}

fn main() {}
