//! A call to a child behind a trait object is not routed.

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;

struct Step<'a> {
    module: &'a dyn Module,
}

#[derive(Shardable)]
#[shard(split)]
struct Model {
    a: Linear,
    b: Linear,
}

#[shardable]
impl Model {
    pub fn typed_binding(&mut self, x: &Tensor) -> Result<Tensor> {
        let m: &dyn Module = &self.a;
        m.forward(x) // error: [unrouted_call]
    }

    fn pick(&self) -> &dyn Module {
        &self.a
    }

    pub fn cast(&mut self, x: &Tensor) -> Result<Tensor> {
        (&self.a as &dyn Module).forward(x) // error: [unrouted_call]
    }

    pub fn boxed(&mut self, x: &Tensor) -> Result<Tensor> {
        let m: Box<dyn Module> = Box::new(self.a.clone());
        x.apply(&m) // error: [unrouted_call]
    }

    pub fn array(&mut self, x: &Tensor) -> Result<Tensor> {
        let all: [&dyn Module; 2] = [&self.a, &self.b];
        for m in all {
            m.forward(x)?; // error: [unrouted_call]
        }
        x.relu()
    }

    pub fn pushed(&mut self, x: &Tensor) -> Result<Tensor> {
        let mut all: Vec<&dyn Module> = vec![];
        all.push(&self.a);
        all[0].forward(x) // error: [unrouted_call]
    }

    pub fn closure_parameter(&mut self, x: &Tensor) -> Result<Tensor> {
        let run = |m: &dyn Module| m.forward(x); // error: [unrouted_call]
        run(&self.a)
    }

    pub fn field_of_a_struct(&mut self, x: &Tensor) -> Result<Tensor> {
        let step = Step { module: &self.a };
        step.module.forward(x) // error: [unrouted_call]
    }

    pub fn returned(&mut self, x: &Tensor) -> Result<Tensor> {
        self.pick().forward(x) // error: [unrouted_call]
    }

    pub fn plain_reference(&mut self, x: &Tensor, flag: bool) -> Result<Tensor> {
        let m: &Linear = if flag { &self.a } else { &self.b };
        m.forward(x)
    }
}
