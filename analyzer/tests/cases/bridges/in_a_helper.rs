//! A plain bridge in a helper is reported, unless it goes through the host.

use candle_core::{Device, Module, Result, Tensor};
use candle_nn::Linear;

mod plain {
    use super::*;

    fn helper(x: &Tensor, y: &Tensor) -> Result<Tensor> {
        x + y.to_device(x.device())? // error: [unordered_bridge] at `y.to_device(x.device())`
    }

    #[derive(Shardable)]
    #[shard(split)]
    struct Model {
        a: Linear,
        b: Linear,
    }

    #[shardable]
    impl Model {
        pub fn forward(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
            helper(&self.a.forward(x)?, &self.b.forward(x)?)
        }
    }
}

mod transfer {
    use super::*;

    fn helper(x: &Tensor, y: &Tensor) -> Result<Tensor> {
        x + shardable::transfer(y, x.device())?
    }

    #[derive(Shardable)]
    #[shard(split)]
    struct Model {
        a: Linear,
        b: Linear,
    }

    #[shardable]
    impl Model {
        pub fn forward(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
            helper(&self.a.forward(x)?, &self.b.forward(x)?)
        }
    }
}

mod through_the_host {
    use super::*;

    fn helper(x: &Tensor, y: &Tensor) -> Result<Tensor> {
        x + y.to_device(&Device::Cpu)?.to_device(x.device())?
    }

    #[derive(Shardable)]
    #[shard(split)]
    struct Model {
        a: Linear,
        b: Linear,
    }

    #[shardable]
    impl Model {
        pub fn forward(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
            helper(&self.a.forward(x)?, &self.b.forward(x)?)
        }
    }
}
