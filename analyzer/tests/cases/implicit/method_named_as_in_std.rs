//! The crate's own method is run, though std has one of its name.

// clean with `p + q` as `p.relu()`

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;

trait Ext {
    fn concat(&self) -> Result<Tensor>;
}

impl Ext for Vec<Vec<Tensor>> {
    fn concat(&self) -> Result<Tensor> {
        let (p, q) = (&self[0][0], &self[0][1]);
        p + q
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Model {
    a: Linear,
}

#[shardable]
impl Model {
    pub fn forward(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        vec![vec![x.clone(), y.clone()]].concat(); // error: [unbridged_join]
        x.relu()
    }
}
