//! What a split model stores may be on any device.

use candle_core::{Device, Module, Result, Tensor};
use candle_nn::Linear;

#[derive(Shardable)]
#[shard(split)]
struct Model {
    a: Linear,
    table: Tensor,
    cache: Option<(Tensor, Tensor)>,
    memo: Mutex<Vec<Tensor>>,
    device: Device,
}

#[shardable]
impl Model {
    pub fn table_replaced(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let d = self.table.device().clone();
        self.table = y.clone();
        x.to_device(&d)? + &self.table // error: [unbridged_join]
    }

    pub fn halves_of_a_cache(&mut self, x: &Tensor) -> Result<Tensor> {
        let (k, v) = self.cache.as_ref().unwrap();
        k + v // error: [unbridged_join]
    }

    pub fn behind_a_lock(&mut self, x: &Tensor) -> Result<Tensor> {
        x + &self.memo.lock().unwrap()[0] // error: [unbridged_join]
    }

    pub fn stored_device(&mut self, x: &Tensor) -> Result<Tensor> {
        x + Tensor::zeros(1, DType::F32, &self.device)? // error: [unbridged_join]
    }
}
