//! A join is found however the operation is written.

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;

#[derive(Shardable)]
#[shard(split)]
struct Model {
    a: Linear,
    b: Linear,
}

#[shardable]
impl Model {
    pub fn operator(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        x.apply(&self.a)? + y.apply(&self.b)? // error: [unbridged_join]
    }

    pub fn method_by_path(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        Tensor::add(x, y) // error: [unbridged_join]
    }

    pub fn trait_method_by_path(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        use std::ops::Add;
        Add::add(x, y) // error: [unbridged_join]
    }

    pub fn tensor_as_index(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        x.i((.., y.as_ref())) // error: [unbridged_join]
    }

    pub fn tensor_as_bound(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        x.clamp(y, 1.) // error: [unbridged_join]
    }

    pub fn inside_and_then(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        Ok(-x.clone()).and_then(|h| h + y) // error: [unbridged_join]
    }

    pub fn inside_zip_and_map(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        Ok(Some(x).zip(Some(y)).map(|(p, q)| p + q).unwrap()?) // error: [unbridged_join]
    }
}
