//! Two calls of one method end on one device, if the last child that it calls is the same each time.

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;

#[derive(Shardable)]
#[shard(split)]
struct Tower {
    layers: Vec<Linear>,
    norm: Linear,
    extra: Option<Linear>,
}

#[shardable]
impl Tower {
    pub fn normed(&self, x: &Tensor) -> Result<Tensor> {
        self.norm.forward(&self.looped(x)?)
    }

    pub fn looped(&self, x: &Tensor) -> Result<Tensor> {
        let mut x = x.clone();
        for (_, layer) in self.layers.iter().enumerate() {
            x = layer.forward(&x)?;
        }
        Ok(x)
    }

    pub fn folded(&self, x: &Tensor) -> Result<Tensor> {
        (self.layers.iter()).try_fold(x.clone(), |x, layer| layer.forward(&x))
    }

    pub fn first(&self, x: &Tensor, count: usize) -> Result<Tensor> {
        (self.layers.iter().take(count)).try_fold(x.clone(), |x, layer| layer.forward(&x))
    }

    pub fn until(&self, x: &Tensor, count: usize) -> Result<Tensor> {
        let mut x = x.clone();
        for (at, layer) in self.layers.iter().enumerate() {
            if at >= count {
                continue;
            }
            x = layer.forward(&x)?;
        }
        Ok(x)
    }

    pub fn one(&self, x: &Tensor, at: usize) -> Result<Tensor> {
        self.layers[at].forward(x)
    }

    pub fn two_values(&self, mut x: Tensor, mut y: Tensor) -> Result<Tensor> {
        for layer in &self.layers {
            (x, y) = (layer.forward(&x)?, layer.forward(&y)?);
        }
        x + y // error: [unbridged_join]
    }

    pub fn own_methods(&self, x: &Tensor, y: &Tensor) -> Result<()> {
        (self.looped(x)? - self.looped(y)?)?;
        (self.folded(x)? - self.looped(y)?)?;
        (self.first(x, 1)? - self.first(y, 2)?)?; // error: [unbridged_join]
        (self.until(x, 1)? - self.until(y, 2)?)?; // error: [unbridged_join]
        (self.looped(x)? - x)?; // error: [unbridged_join]
        Ok(())
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Model {
    tower: Tower,
    other: Tower,
}

#[shardable]
impl Model {
    pub fn methods_of_a_split_child(&self, x: &Tensor, y: &Tensor) -> Result<()> {
        (self.tower.normed(x)? - self.tower.normed(y)?)?;
        (self.tower.looped(x)? - self.tower.looped(y)?)?;
        (self.tower.normed(x)? - self.tower.looped(y)?)?; // error: [unbridged_join]
        (self.tower.normed(x)? - self.other.normed(y)?)?; // error: [unbridged_join]
        (self.tower.one(x, 0)? - self.tower.one(y, 1)?)?; // error: [unbridged_join]
        (self.tower.first(x, 1)? - self.tower.first(y, 2)?)?; // error: [unbridged_join]
        Ok(())
    }
}
