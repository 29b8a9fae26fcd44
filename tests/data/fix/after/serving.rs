use std::sync::Arc;

use candle_core::{Module, Result, Tensor};
use candle_nn::{Linear, VarBuilder, linear};

use super::parts::WIDTH;
use shardable::{Shardable, shardable};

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
    shardable::transfer(&(&taps.first * 0.5)?, taps.last.device())? + &taps.last
}

fn paste(into: &Tensor, from: &Tensor) -> Result<()> {
    into.slice_set(&shardable::transfer(&from.narrow(0, 0, 1)?, into.device())?, 0, 1)
}

#[derive(Shardable)]
#[shard(split)]
pub struct Serving {
    layers: Vec<Linear>,
    #[shard(opaque)]
    head: Arc<dyn Method>,
}

#[shardable]
impl Serving {
    pub fn new(vb: VarBuilder) -> Result<Self> {
        let layers = (0..2).map(|at| linear(WIDTH, WIDTH, vb.pp("layers").pp(at)));
        Ok(Self { layers: layers.collect::<Result<_>>()?, head: Arc::new(linear(WIDTH, WIDTH, vb.pp("head"))?) })
    }

    pub fn all(&self, x: &Tensor) -> Result<Vec<Tensor>> {
        let first = x.apply(&self.layers[0])?;
        let last = first.apply(&self.layers[1])?;
        let (add, scale) = (|a, b| std::borrow::Borrow::<Tensor>::borrow(&a).to_device(std::borrow::Borrow::<Tensor>::borrow(&b).device())? + b, |h| { let head = self.head.forward(h)?; head.clone() * &last.to_device(head.device())? });
        let subtract = |a, b| std::borrow::Borrow::<Tensor>::borrow(&a).to_device(std::borrow::Borrow::<Tensor>::borrow(&b).device())? - b;
        let rows = x.zeros_like()?;
        paste(&rows, &last)?;
        let taps = Taps { first: first.clone(), last: last.clone() };
        Ok(vec![add(&first, &last)?, subtract(first.clone(), &last)?, scale(x)?, blend(&taps)?, ({ let device = shardable::device_of_opaque(&self.head, first.device()); project(&self.head, &first.to_device(&device)?) })?, rows])
    }
}
