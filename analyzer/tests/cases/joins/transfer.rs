//! The library's `transfer` is a bridge, however it is imported.

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;

#[derive(Shardable)]
#[shard(split)]
struct Model {
    a: Linear,
    b: Linear,
}

#[shardable]
impl Model {
    pub fn by_path(&mut self, x: &Tensor) -> Result<Tensor> {
        let h = self.a.forward(x)?;
        let g = self.b.forward(x)?;
        shardable::transfer(&g, h.device())? + &h
    }

    pub fn beside_the_attribute(&mut self, x: &Tensor) -> Result<Tensor> {
        use shardable::shardable;
        let h = self.a.forward(x)?;
        let g = self.b.forward(x)?;
        shardable::transfer(&g, h.device())? + &h
    }

    pub fn imported(&mut self, x: &Tensor) -> Result<Tensor> {
        use shardable::transfer;
        let h = self.a.forward(x)?;
        let g = self.b.forward(x)?;
        transfer(&g, h.device())? + &h
    }

    pub fn to_another_device(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let h = self.a.forward(x)?;
        let g = self.b.forward(x)?;
        shardable::transfer(&g, y.device())? + &h // error: [unbridged_join]
    }
}
