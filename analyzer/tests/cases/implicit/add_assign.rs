//! The crate's own `AddAssign` is unknown code, which may join its operands.

// clean with `y.clone()` as `x.relu()?`

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;

impl std::ops::AddAssign<Tensor> for One {
    fn add_assign(&mut self, q: Tensor) {
        let p = &self.0;
        self.0 = (p + q).unwrap()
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
        let mut one = One(x.clone());
        one += y.clone(); // error: [unbridged_join]
        Ok(one.0)
    }
}
