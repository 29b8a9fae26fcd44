//! A private method's result counts if code outside the models calls it.

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;

struct Plain {
    logits: Tensor,
}

#[derive(Shardable)]
#[shard(split)]
struct Model {
    a: Linear,
}

#[shardable]
impl Model {
    // error: [unmovable_result]
    fn inner(&self, x: &Tensor) -> Result<Plain> {
        Ok(Plain {
            logits: self.a.forward(x)?,
        })
    }

    pub fn run(&self, x: &Tensor) -> Result<Tensor> {
        Ok(self.inner(x)?.logits)
    }
}

fn serve(model: &Model, x: &Tensor) {
    model.inner(x);
}
