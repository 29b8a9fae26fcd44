//! A child that is chosen beside a trait object becomes one.

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;

#[derive(Shardable)]
#[shard(split)]
struct Model {
    a: Linear,
    custom: Option<Box<dyn Module>>,
}

#[shardable]
impl Model {
    pub fn unwrap_or(&mut self, x: &Tensor) -> Result<Tensor> {
        self.custom.as_deref().unwrap_or(&self.a).forward(x) // error: [unrouted_call]
    }

    pub fn unwrap_or_else(&mut self, x: &Tensor) -> Result<Tensor> {
        self.custom.as_deref().unwrap_or_else(|| &self.a).forward(x) // error: [unrouted_call]
    }

    pub fn match_arms(&mut self, x: &Tensor) -> Result<Tensor> {
        // error: [unrouted_call]
        (match &self.custom {
            Some(custom) => custom.as_ref(),
            None => &self.a,
        })
        .forward(x)
    }

    pub fn if_else(&mut self, x: &Tensor, flag: bool) -> Result<Tensor> {
        // error: [unrouted_call]
        (if flag {
            &self.a
        } else {
            &**self.custom.as_ref().unwrap()
        })
        .forward(x)
    }

    pub fn called_apart(&mut self, x: &Tensor) -> Result<Tensor> {
        match &self.custom {
            Some(custom) => custom.forward(x),
            None => self.a.forward(x),
        }
    }
}
