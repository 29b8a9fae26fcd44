//! These ways to bring values together are followed exactly, and are clean.

use candle_core::{Module, Result, Tensor};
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

    fn hooked(&self, x: &Tensor, hook: impl FnMut(&mut Tensor)) -> Result<Tensor> {
        todo!()
    }
}

fn step(h: &mut Tensor, y: &Tensor, x: &Tensor) -> Result<()> {
    *h = y.clone();
    y.dims2()?;
    *h = x.clone();
    Ok(())
}

struct Beam(Tensor);

#[derive(Shardable)]
#[shard(split)]
struct Model {
    layers: Vec<Block>,
}

#[shardable]
impl Model {
    pub fn error_returned(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let mut h = x.clone();
        step(&mut h, y, x)?;
        h + x
    }

    pub fn hook_that_moves(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        self.layers[0].hooked(x, |h| *h = y.to_device(h.device()).unwrap())
    }

    pub fn moved_unless_already_there(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let mut h = y.clone();
        if !h.device().same_device(x.device()) {
            h = h.to_device(x.device())?;
        }
        h + x
    }

    pub fn locations_compared(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let h = if y.device().location() == x.device().location() {
            y.clone()
        } else {
            y.to_device(x.device())?
        };
        h + x
    }

    pub fn each_element_replaced(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let mut all = vec![x.clone(), y.clone()];
        for h in &mut all {
            *h = h.to_device(x.device())?;
        }
        Tensor::cat(&all, 0)
    }

    pub fn scan(&mut self, x: &Tensor) -> Result<Tensor> {
        self.layers
            .iter()
            .scan(x.clone(), |h, layer| {
                *h = layer.forward(h).ok()?;
                Some(h.clone())
            })
            .last()
            .unwrap()
            .relu()
    }

    pub fn macro_hygiene(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        macro_rules! twice {
            ($t:expr) => {{
                let x = $t.relu()?;
                (&x + &x)?
            }};
        }
        (twice!(y) + y)?;
        x + x
    }
}
