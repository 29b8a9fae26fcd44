//! Users of multi-GPU placement have met this failure: a mask is chosen by one device's kind.

use candle_core::{Device, Module, Result, Tensor};
use candle_nn::Linear;

#[derive(Shardable)]
#[shard(residual)]
struct Block {
    proj: Linear,
}

impl Block {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x + self.proj.forward(x)?
    }

    fn masked(&self, x: &Tensor, mask: Option<&Tensor>) -> Result<Tensor> {
        todo!()
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Model {
    layers: Vec<Block>,
    device: Device,
}

#[shardable]
impl Model {
    pub fn kind_of_the_input(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        // error: [device_kind_branch] at `x.device().is_cpu()` with a cut
        let mask = if x.device().is_cpu() { None } else { Some(y) };
        self.layers[0].masked(x, mask)
    }

    pub fn mended(&mut self, x: &Tensor, y: &Tensor, flag: bool) -> Result<Tensor> {
        let mask = if flag { None } else { Some(y) };
        self.layers[0].masked(x, mask)
    }

    pub fn kind_of_a_stored_device(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        // warning: [stored_device_kind] at `self.device.is_cpu()` with a cut
        let mask = if self.device.is_cpu() { None } else { Some(y) };
        self.layers[0].masked(x, mask)
    }

    pub fn kind_in_a_pattern(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        // error: [device_kind_branch] at `Device::Cuda` with a cut
        let mask = if matches!(x.device(), Device::Cuda(_)) {
            None
        } else {
            Some(y)
        };
        self.layers[0].masked(x, mask)
    }
}
