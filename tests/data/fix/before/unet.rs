use candle_core::{Module, Result, Tensor};
use candle_nn::{self as nn, GroupNorm, Linear, VarBuilder};

use super::parts::WIDTH;

/// A stage of either kind.
pub trait Stage {
    fn run(&self, x: &Tensor) -> Result<Tensor>;
}

struct Plain(Linear);

impl Stage for Plain {
    fn run(&self, x: &Tensor) -> Result<Tensor> {
        self.0.forward(x)?.tanh()
    }
}

struct Gated {
    gate: Linear,
    value: Linear,
}

impl Stage for Gated {
    fn run(&self, x: &Tensor) -> Result<Tensor> {
        self.gate.forward(x)?.tanh()? * self.value.forward(x)?
    }
}

fn stages(vb: VarBuilder) -> Result<Vec<Box<dyn Stage>>> {
    let linear = |name| nn::linear(WIDTH, WIDTH, vb.pp(name));
    Ok(vec![Box::new(Plain(linear("0")?)), Box::new(Gated { gate: linear("1.gate")?, value: linear("1.value")? })])
}

pub struct UNet {
    down: Vec<Box<dyn Stage>>,
    up: Vec<Box<dyn Stage>>,
    group_norm: GroupNorm,
}

impl UNet {
    pub fn new(vb: VarBuilder) -> Result<Self> {
        let group_norm = nn::group_norm(2, WIDTH, 1e-5, vb.pp("norm"))?;
        Ok(Self { down: stages(vb.pp("down"))?, up: stages(vb.pp("up"))?, group_norm })
    }
}

impl Module for UNet {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let (mut x, mut skips) = (x.clone(), Vec::new());
        for stage in &self.down {
            x = stage.run(&x)?;
            skips.push(x.clone());
        }
        let pooled = Tensor::stack(&skips[..], 0)?.mean(0)?;
        for stage in &self.up {
            x = stage.run(&(x + skips.pop().unwrap())?)?;
        }
        x.unsqueeze(2)?.apply(&self.group_norm)?.squeeze(2)? + pooled
    }
}
