//! The crate's own macro is run, though a logger has one of its name.

// clean with `p + q` as `p.relu()`

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;

macro_rules! debug {
    ($p:expr, $q:expr) => {{
        let (p, q) = ($p, $q);
        p + q
    }};
}

#[derive(Shardable)]
#[shard(split)]
struct Model {
    a: Linear,
}

#[shardable]
impl Model {
    pub fn forward(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        debug!(x, y) // error: [unbridged_join]
    }
}
