//! One method for each way in which values can meet.

use super::parts::{Timed, WIDTH};
use candle_core::{D, Module, Result, Tensor};
use candle_nn::{Init, VarBuilder};
use shardable::{Shardable, shardable};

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

#[derive(Shardable)]
#[shard(split)]
pub struct Fusion {
    branches: Vec<Timed>,
    text: Timed,
    image: Timed,
    bias: Tensor,
}

#[shardable]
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
        let text = self.text.forward(x)?;
        let image = self.image.forward(x)?;
        let text_2 = ((text.to_device(image.device())? + image)?.to_device(self.bias.device())? * &self.bias)?;
        text_2.clone() - x.to_device(text_2.device())?
    }

    pub fn results(&self, x: &Tensor) -> Result<Tensor> {
        let text = self.text.forward(x)?;
        let image = self.image.forward(x)?;
        let image_2 = (image.clone() * &text.to_device(image.device())?)?;
        image_2.clone() + (text * 2.)?.to_device(image_2.device())?
    }

    pub fn listed(&self, x: &Tensor, prefix: &Tensor) -> Result<Tensor> {
        let (text, image) = (self.text.forward(x)?, self.image.forward(x)?);
        let borrowed = Tensor::cat(&[&prefix.to_device(self.bias.device())?, &text.to_device(self.bias.device())?, &self.bias], 0)?;
        let owned = Tensor::cat(&[image.clone(), borrowed.to_device(image.device())?], 0)?;
        let (first, second) = (&owned, prefix);
        Tensor::cat(&[first.clone(), second.to_device(first.device())?], D::Minus2)
    }

    pub fn helpers(&self, x: &Tensor, mask: Option<&Tensor>) -> Result<Tensor> {
        let outputs = self.branches.iter().map(|branch| branch.forward(x)).collect::<Result<Vec<_>>>()?;
        let text = self.text.forward(x)?;
        let sum = masked(&text, mask.as_ref().map(|tensor| tensor.to_device(text.device())).transpose()?.as_ref(), &outputs.iter().map(|tensor| tensor.to_device(text.device())).collect::<Result<Vec<_>>>()?)?;
        let image = self.image.forward(x)?;
        let sum = masked(&image, Some(&sum.to_device(image.device())?), &[])?;
        difference(sum.to_device(self.bias.device())?, &self.bias)
    }

    pub fn folded(&self, x: &Tensor) -> Result<Tensor> {
        self.branches.iter().try_fold(x.clone(), |sum, branch| { let branch_2 = branch.forward(x)?; sum.to_device(branch_2.device())? + branch_2 })
    }

    pub fn unwrapped(&self, x: &Tensor) -> Tensor {
        self.text.forward(x).unwrap().to_device(self.bias.device()).unwrap().add(&self.bias).unwrap()
    }

    pub fn unrouted(&self, x: &Tensor) -> Result<Tensor> {
        let device = shardable::device_of(&self.text)?;
        let x = squashed(&self.text, &x.to_device(&device)?)?;
        let device_2 = shardable::device_of(&self.image)?;
        Module::forward(&self.image, &x.to_device(&device_2)?)
    }

    pub fn written(&self, x: &Tensor) -> Result<Tensor> {
        let canvas = self.text.forward(x)?.copy()?;
        canvas.slice_set(&self.image.forward(x)?.narrow(0, 0, 1)?.contiguous()?.to_device(canvas.device())?, 0, 1)?;
        Ok(canvas)
    }
}
