//! Parts that draw random numbers.

use candle_core::{Device, Module, Result, Tensor};
use candle_nn::{Dropout, Linear, VarBuilder};
use shardable::Shardable;

use crate::parts::{Build, Stock};

/// The lint demands `random` only of code that sets a seed, so the caller sets it through this.
pub fn seed(device: &Device, seed: u64) -> Result<()> {
    device.set_seed(seed)
}

pub fn noise(x: &Tensor) -> Result<Tensor> {
    x + x.rand_like(-1., 1.)?
}

impl Build for Dropout {
    fn build(_: VarBuilder, _: &Stock) -> Result<Self> {
        Ok(Self::new(0.5))
    }
}

#[derive(Shardable)]
#[shard(residual, random)]
pub struct Noisy {
    proj: Linear,
    dropout: Dropout,
}

impl Build for Noisy {
    fn build(vb: VarBuilder, stock: &Stock) -> Result<Self> {
        Ok(Self {
            proj: Build::build(vb, stock)?,
            dropout: Dropout::new(0.5),
        })
    }
}

impl Noisy {
    pub fn forward(&self, x: &Tensor, train: bool) -> Result<Tensor> {
        noise(x)? + self.dropout.forward(&self.proj.forward(x)?, train)?
    }
}

/// A layer with no weights, which draws wherever its input is.
#[derive(Shardable)]
#[shard(random)]
pub struct Jitter {
    spread: f64,
}

impl Build for Jitter {
    fn build(_: VarBuilder, _: &Stock) -> Result<Self> {
        Ok(Self { spread: 0.5 })
    }
}

impl Jitter {
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x + x.randn_like(0., self.spread)?
    }
}
