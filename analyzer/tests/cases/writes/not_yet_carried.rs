//! Until a write is carried, a tensor on another device may be a stale copy.

use candle_core::{DType, Device, Module, Result, Tensor};
use candle_nn::Linear;

#[derive(Shardable)]
#[shard(split)]
struct Model {
    a: Linear,
}

fn clear_then_sum(out: &Tensor, other: &Tensor) -> Result<Tensor> {
    out.zero_set()?;
    other.sum_all()
}

fn clear_all(all: &[Tensor]) -> Result<()> {
    all.iter().try_for_each(|rows| rows.narrow(0, 0, 1)?.zero_set())
}

#[shardable]
impl Model {
    pub fn in_a_helper(&self, x: &Tensor) -> Result<Tensor> {
        clear_then_sum(x, &self.a.forward(x)?) // error: [lost_write]
    }

    pub fn in_one_statement(&self, x: &Tensor) -> Result<Tensor> {
        let y = self.a.forward(x)?;
        x.zero_set().and_then(|()| y.relu()) // error: [lost_write]
    }

    pub fn after_a_call_on_one_path(&self, x: &Tensor, y: &Tensor, flag: bool) -> Result<Tensor> {
        (x.zero_set(), flag.then(|| self.a.forward(x)), y.relu()).2 // error: [lost_write]
    }

    pub fn on_the_same_device(&self, x: &Tensor) -> Result<Tensor> {
        self.a.forward(&clear_then_sum(x, &x.relu()?)?)
    }

    pub fn in_the_next_statement(&self, x: &Tensor, all: &[Tensor]) -> Result<Tensor> {
        let y = self.a.forward(x)?;
        clear_all(all)?;
        y.relu()
    }

    pub fn into_a_staging_buffer(&self, x: &Tensor) -> Result<Tensor> {
        let buffer = Tensor::ones(8, DType::F32, &Device::Cpu)?;
        let sent = buffer.to_device(x.device())?;
        buffer.zero_set()?; // error: [lost_write] "on the CPU"
        x + sent
    }
}
