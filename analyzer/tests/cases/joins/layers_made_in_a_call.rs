//! A layer that is made during a call is on the device of the tensors that it is made from.

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;

#[derive(Shardable)]
#[shard(split)]
struct Model {
    a: Linear,
    b: Linear,
    table: Tensor,
}

#[shardable]
impl Model {
    pub fn from_an_argument(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        candle_nn::Linear::new(y.clone(), None).forward(x) // error: [unbridged_join]
    }

    pub fn assigned_to_a_field(&mut self, x: &Tensor) -> Result<Tensor> {
        self.a = Linear::new(self.table.clone(), None);
        dbg!(self.b.forward(x)) // error: [unrouted_call]
    }
}
