//! One method for each way in which values can meet.

use super::parts::{Timed, WIDTH};
use candle_core::{D, Module, Result, Tensor};
use candle_nn::{Init, VarBuilder};

fn masked(x: &Tensor, mask: Option<&Tensor>, extra: &[Tensor]) -> Result<Tensor> {
    let x = extra.iter().try_fold(x.clone(), |sum, term| sum + term)?;
    match mask {
        Some(mask) => x * mask,
        None => Ok(x),
    }
}

fn difference(left: Tensor, right: &Tensor) -> Result<Tensor> {
    left - right
}

fn squashed(layer: &Timed, x: &Tensor) -> Result<Tensor> {
    layer.forward(x)?.tanh()
}

pub struct Fusion {
    branches: Vec<Timed>,
    text: Timed,
    image: Timed,
    bias: Tensor,
}

impl Fusion {
    pub fn new(vb: VarBuilder) -> Result<Self> {
        Ok(Self {
            branches: (0..3).map(|index| Timed::new(vb.pp("branches").pp(index))).collect::<Result<_>>()?,
            text: Timed::new(vb.pp("text"))?,
            image: Timed::new(vb.pp("image"))?,
            bias: vb.get_with_hints((2, WIDTH), "bias", Init::Const(0.25))?,
        })
    }

    pub fn all(&self, x: &Tensor) -> Result<Vec<Tensor>> {
        Ok(vec![
            self.nested(x)?,
            self.results(x)?,
            self.listed(x, x)?,
            self.helpers(x, Some(x))?,
            self.folded(x)?,
            self.unwrapped(x),
            self.unrouted(x)?,
            self.written(x)?,
        ])
    }

    pub fn nested(&self, x: &Tensor) -> Result<Tensor> {
        ((self.text.forward(x)? + self.image.forward(x)?)? * &self.bias)? - x
    }

    pub fn results(&self, x: &Tensor) -> Result<Tensor> {
        let text = self.text.forward(x)?;
        self.image.forward(x) * &text + (text * 2.)?
    }

    pub fn listed(&self, x: &Tensor, prefix: &Tensor) -> Result<Tensor> {
        let (text, image) = (self.text.forward(x)?, self.image.forward(x)?);
        let borrowed = Tensor::cat(&[prefix, &text, &self.bias], 0)?;
        let owned = Tensor::cat(&[image, borrowed], 0)?;
        let (first, second) = (&owned, prefix);
        Tensor::cat(&[first, second], D::Minus2)
    }

    pub fn helpers(&self, x: &Tensor, mask: Option<&Tensor>) -> Result<Tensor> {
        let outputs = self.branches.iter().map(|branch| branch.forward(x)).collect::<Result<Vec<_>>>()?;
        let text = self.text.forward(x)?;
        let sum = masked(&text, mask, &outputs)?;
        let image = self.image.forward(x)?;
        let sum = masked(&image, Some(&sum), &[])?;
        difference(sum, &self.bias)
    }

    pub fn folded(&self, x: &Tensor) -> Result<Tensor> {
        self.branches.iter().try_fold(x.clone(), |sum, branch| sum + branch.forward(x)?)
    }

    pub fn unwrapped(&self, x: &Tensor) -> Tensor {
        self.text.forward(x).unwrap().add(&self.bias).unwrap()
    }

    pub fn unrouted(&self, x: &Tensor) -> Result<Tensor> {
        let x = squashed(&self.text, x)?;
        Module::forward(&self.image, &x)
    }

    pub fn written(&self, x: &Tensor) -> Result<Tensor> {
        let canvas = self.text.forward(x)?.copy()?;
        canvas.slice_set(&self.image.forward(x)?.narrow(0, 0, 1)?.contiguous()?, 0, 1)?;
        Ok(canvas)
    }
}
