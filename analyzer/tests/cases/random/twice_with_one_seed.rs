//! A split type gets new seeds after each statement, but not inside a helper.

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;

fn main() {
    device().set_seed(1);
}

fn noise(x: &Tensor) -> Result<Tensor> {
    x.randn_like(0., 1.)
}

fn noises(x: &Tensor, y: &Tensor) -> Result<(Tensor, Tensor)> {
    Ok((noise(x)?, noise(y)?))
}

#[derive(Shardable)]
#[shard(split, random)]
struct Model {
    a: Linear,
    b: Linear,
}

#[shardable]
impl Model {
    pub fn in_two_statements(&self, x: &Tensor) -> Result<(Tensor, Tensor)> {
        let (a, b) = (self.a.forward(x)?, self.b.forward(x)?);
        let first = noise(&a)?;
        Ok((first, noise(&b)?))
    }

    pub fn written_out(&self, x: &Tensor) -> Result<(Tensor, Tensor)> {
        let (a, b) = (self.a.forward(x)?, self.b.forward(x)?);
        Ok((a.randn_like(0., 1.)?, b.randn_like(0., 1.)?))
    }

    pub fn on_one_device(&self, x: &Tensor) -> Result<(Tensor, Tensor)> {
        let a = self.a.forward(x)?;
        noises(&a, &a.exp()?)
    }

    pub fn in_a_helper(&self, x: &Tensor) -> Result<(Tensor, Tensor)> {
        let (a, b) = (self.a.forward(x)?, self.b.forward(x)?);
        // error: [undeclared_random]
        noises(&a, &b)
    }
}
