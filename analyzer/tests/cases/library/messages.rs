//! A number in a message is no tensor, however the macro is imported.

use anyhow::{Context, Result, anyhow, bail, ensure};
use candle_core::{Module, Tensor};
use candle_nn::Linear;

#[derive(Shardable)]
#[shard(split)]
struct Model {
    layers: Vec<Linear>,
    head: Linear,
    width: usize,
}

#[shardable]
impl Model {
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        ensure!(x.rank() == 2, "{} layers", self.layers.len());
        if x.dim(1)? != self.width {
            return Err(anyhow!("expected a width of {}", self.width));
        }
        let y = self.layers[0].forward(x);
        let y = y.map_err(|error| anyhow!("{error} at {} of {:?}", self.width, x.shape()))?;
        Ok(self.head.forward(&y)?)
    }

    pub fn in_an_unknown_macro(&self, x: &Tensor) -> Result<Tensor> {
        metrics::count!("calls", self.width);
        Ok(self.head.forward(x)?)
    }
}
