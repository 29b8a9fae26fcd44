//! A variable keeps its type, so a child that is put where a trait object was is coerced, and its calls move nothing.

use candle_core::{Module, Result, Tensor};
use candle_nn::{Activation, Linear};

#[derive(Shardable)]
#[shard(split)]
struct Model {
    a: Linear,
    b: Linear,
    act: Activation,
    boxed: Box<dyn Module>,
    custom: Option<Box<dyn Module>>,
}

#[shardable]
impl Model {
    pub fn assigned(&self, x: &Tensor) -> Result<Tensor> {
        let mut head = &*self.boxed;
        head = &self.a;
        head.forward(x) // error: [unrouted_call]
    }

    pub fn assigned_in_an_option(&self, x: &Tensor) -> Result<Tensor> {
        let mut head = self.custom.as_deref();
        head = Some(&self.a);
        head.unwrap().forward(x) // error: [unrouted_call]
    }

    pub fn declared_first(&self, x: &Tensor) -> Result<Tensor> {
        let head: &dyn Module;
        head = &self.a;
        head.forward(x) // error: [unrouted_call]
    }

    pub fn after_a_layer_with_no_weights(&self, x: &Tensor) -> Result<Tensor> {
        let mut head: &dyn Module = &self.act;
        head = &self.a;
        head.forward(x) // error: [unrouted_call]
    }

    pub fn in_a_member(&self, x: &Tensor) -> Result<Tensor> {
        let mut chosen = (0, self.boxed.as_ref());
        chosen.1 = &self.a;
        chosen.1.forward(x) // error: [unrouted_call]
    }

    pub fn pushed(&self, x: &Tensor) -> Result<Tensor> {
        let mut heads = vec![self.boxed.as_ref()];
        heads.push(&self.a);
        heads[1].forward(x) // error: [unrouted_call]
    }

    pub fn beside_a_parameter(&self, x: &Tensor, given: Option<&dyn Module>) -> Result<Tensor> {
        given.unwrap_or(&self.a).forward(x) // error: [unbridged_join]
    }

    pub fn of_the_same_type(&self, x: &Tensor) -> Result<Tensor> {
        let mut head = &self.a;
        head = &self.b;
        head.forward(x)
    }
}
