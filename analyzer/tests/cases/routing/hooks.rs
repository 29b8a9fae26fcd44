//! A hook may be given numbers and tensors on the host. Any other tensor may meet those that it has captured.

use candle_core::{Device, Module, Result, Tensor};
use candle_nn::Linear;

type Hook = Box<dyn Fn(usize, &Tensor) -> Result<()> + Send + Sync>;

#[derive(Shardable)]
#[shard(split)]
struct Model {
    layers: Vec<Linear>,
    #[shard(opaque)]
    hooks: Vec<Hook>,
    #[shard(skip)]
    skipped: Vec<Hook>,
    #[shard(skip)]
    progress: Option<Box<dyn FnMut(usize) + Send>>,
}

#[shardable]
impl Model {
    pub fn on_the_host(&mut self, x: &Tensor, mut done: impl FnMut(usize, &Tensor)) -> Result<Tensor> {
        let mut x = x.clone();
        for (at, layer) in self.layers.iter().enumerate() {
            x = layer.forward(&x)?;
            let shown = x.to_device(&Device::Cpu)?;
            self.hooks.iter().try_for_each(|hook| hook(at, &shown))?;
            self.skipped.iter().try_for_each(|hook| hook(at, &shown))?;
            if let Some(progress) = &mut self.progress {
                progress(at);
            }
            done(at, &shown);
        }
        Ok(x)
    }

    pub fn on_a_layers_device(&self, x: &Tensor) -> Result<()> {
        let y = self.layers[0].forward(x)?;
        (self.hooks[0])(0, &y)?; // error: [unrouted_call] "Device::Cpu"
        (self.skipped[0])(0, &y) // error: [unrouted_call] "Device::Cpu"
    }
}
