use std::sync::Arc;

use candle_core::{Module, Result, Tensor};
use candle_nn::{Linear, VarBuilder, linear};

use super::parts::WIDTH;

/// No derive can see into an `Arc` of this.
pub trait Method {
    fn forward(&self, x: &Tensor) -> Result<Tensor>;
}

impl Method for Linear {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        Module::forward(self, x)
    }
}

fn project(head: &Arc<dyn Method>, x: &Tensor) -> Result<Tensor> {
    head.forward(x)?.tanh()
}

struct Taps {
    first: Tensor,
    last: Tensor,
}

fn blend(taps: &Taps) -> Result<Tensor> {
    (&taps.first * 0.5)? + &taps.last
}

fn paste(into: &Tensor, from: &Tensor) -> Result<()> {
    into.slice_set(&from.narrow(0, 0, 1)?, 0, 1)
}

pub struct Serving {
    layers: Vec<Linear>,
    head: Arc<dyn Method>,
}

impl Serving {
    pub fn new(vb: VarBuilder) -> Result<Self> {
        let layers = (0..2).map(|at| linear(WIDTH, WIDTH, vb.pp("layers").pp(at)));
        Ok(Self { layers: layers.collect::<Result<_>>()?, head: Arc::new(linear(WIDTH, WIDTH, vb.pp("head"))?) })
    }

    pub fn all(&self, x: &Tensor) -> Result<Vec<Tensor>> {
        let first = x.apply(&self.layers[0])?;
        let last = first.apply(&self.layers[1])?;
        let (add, scale) = (|a, b| a + b, |h| self.head.forward(h)? * &last);
        let subtract = |a, b| a - b;
        let rows = x.zeros_like()?;
        paste(&rows, &last)?;
        let taps = Taps { first: first.clone(), last: last.clone() };
        Ok(vec![add(&first, &last)?, subtract(first.clone(), &last)?, scale(x)?, blend(&taps)?, project(&self.head, &first)?, rows])
    }
}
