//! `in_chunks` is a loop that gives its closure parts of its first argument, and returns what that does.

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;

#[derive(Shardable)]
#[shard(split)]
struct Model {
    first: Linear,
    last: Linear,
}

#[shardable]
impl Model {
    pub fn clean(&self, ids: &Tensor) -> Result<Tensor> {
        let xs = shardable::in_chunks(ids, 4, |chunk, _| self.first.forward(chunk))?;
        self.last.forward(&xs.narrow(1, xs.dim(1)? - 1, 1)?)
    }

    pub fn joins_a_chunk(&self, ids: &Tensor) -> Result<Tensor> {
        shardable::in_chunks(ids, 4, |chunk, _| self.last.forward(chunk)? + chunk) // error: [unbridged_join]
    }

    pub fn joins_the_result(&self, ids: &Tensor) -> Result<Tensor> {
        shardable::in_chunks(ids, 4, |chunk, _| self.last.forward(chunk))? + ids // error: [unbridged_join]
    }

    pub fn joins_two_chunks(&self, ids: &Tensor) -> Result<Tensor> {
        let mut earlier = ids.clone();
        shardable::in_chunks(ids, 4, |chunk, _| {
            let sum = (&earlier + chunk)?; // error: [unbridged_join]
            earlier = self.last.forward(&sum)?;
            Ok(sum)
        })
    }
}
