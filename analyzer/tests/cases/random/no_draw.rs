//! What draws nothing on a device needs no declaration.

use candle_nn::{Activation, Dropout, Linear};

#[derive(Shardable)]
#[shard(no_split)]
struct Layer {
    proj: Linear,
    drop: Dropout,
    act: Activation,
}

impl Layer {
    pub fn dropout_off(&self, x: &Tensor) -> Result<Tensor> {
        self.drop.forward(x, false)
    }

    pub fn dropout_applied_off(&self, x: &Tensor) -> Result<Tensor> {
        x.apply_t(&self.drop, false)
    }

    pub fn dropout_off_in_a_function(&self, x: &Tensor) -> Result<Tensor> {
        dropped(&self.drop, x, false)
    }

    pub fn activation(&self, x: &Tensor, train: bool) -> Result<Tensor> {
        x.apply_t(&self.act, train)
    }

    pub fn drawn_on_the_host(&self, x: &Tensor) -> Result<Tensor> {
        Tensor::randn(0f32, 1., 8, &Device::Cpu)?.to_device(x.device())
    }

    pub fn helper_on_the_host(&self, x: &Tensor) -> Result<Tensor> {
        noise(&x.to_device(&Device::Cpu)?)
    }
}

fn noise(x: &Tensor) -> Result<Tensor> {
    x.rand_like(0., 1.)
}

fn dropped(drop: &Dropout, x: &Tensor, train: bool) -> Result<Tensor> {
    drop.forward(x, train)
}
