//! The crate's own `PartialEq` is unknown code, also inside an option.

// clean with `y.clone()` as `x.relu()?`

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;

impl PartialEq for One {
    fn eq(&self, other: &Self) -> bool {
        let (p, q) = (&self.0, &other.0);
        (p + q).is_ok()
    }
}

struct One(Tensor);

#[derive(Shardable)]
#[shard(split)]
struct Model {
    a: Linear,
}

#[shardable]
impl Model {
    pub fn forward(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        if Some(One(x.clone())) == Some(One(y.clone())) {} // error: [unbridged_join]
        x.relu()
    }
}
