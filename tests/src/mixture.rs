//! A small mixture of experts whose router is its caller, and loaders that pin the children of layers.

use std::path::Path;

use candle_core::{Module, Result, Tensor};
use candle_nn::{Linear, VarBuilder, linear_no_bias};
use shardable::{DeviceMap, Loader, Place, Shardable, shardable};

use crate::toy::{Construct, list};

/// Of the hidden state.
pub const WIDTH: usize = 16;
/// In each layer.
pub const EXPERTS: usize = 16;
/// In the model.
pub const LAYERS: usize = 3;
const INNER: usize = 256;
/// The weights of one expert.
pub const EXPERT_BYTES: u64 = (2 * WIDTH * INNER * 4) as u64;

/// Two projections.
#[derive(Clone, Shardable)]
#[shard(no_split)]
pub struct Expert {
    /// The first.
    pub up: Linear,
    down: Linear,
}

impl Expert {
    /// Loads it.
    pub fn new(vb: VarBuilder) -> Result<Self> {
        Ok(Self {
            up: linear_no_bias(WIDTH, INNER, vb.pp("up"))?,
            down: linear_no_bias(INNER, WIDTH, vb.pp("down"))?,
        })
    }
}

impl Module for Expert {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.apply(&self.up)?.tanh()?.apply(&self.down)
    }
}

/// A residual layer. Its experts come first, so that a walk meets them before the layer's own weight.
#[derive(Clone, Shardable)]
#[shard(residual)]
pub struct Layer {
    /// They may live elsewhere.
    #[shard(apart)]
    pub experts: Vec<Expert>,
    mix: Linear,
}

#[shardable]
impl Layer {
    fn new(vb: VarBuilder) -> Result<Self> {
        Ok(Self {
            experts: list(EXPERTS, vb.pp("experts"), Expert::new)?,
            mix: linear_no_bias(WIDTH, WIDTH, vb.pp("mix"))?,
        })
    }

    /// It calls these of its experts.
    pub fn forward(&self, x: &Tensor, chosen: &[usize]) -> Result<Tensor> {
        let mixed = self.mix.forward(x)?.tanh()?;
        let mut sum = x.clone();
        for &expert in chosen {
            sum = (sum + self.experts[expert].forward(&mixed)?)?;
        }
        Ok(sum)
    }
}

/// A stack of those.
#[derive(Clone, Shardable)]
#[shard(split)]
pub struct Mixture {
    /// The stack.
    pub layers: Vec<Layer>,
}

#[shardable]
impl Mixture {
    /// Loads it.
    pub fn new(vb: VarBuilder) -> Result<Self> {
        Ok(Self {
            layers: list(LAYERS, vb.pp("layers"), Layer::new)?,
        })
    }

    /// Every layer calls these of its experts.
    pub fn forward(&self, x: &Tensor, chosen: &[usize]) -> Result<Tensor> {
        let mut x = x.clone();
        for layer in &self.layers {
            x = layer.forward(&x, chosen)?;
        }
        Ok(x)
    }
}

/// A loader that pins unit `i` to `unit(i)`, and the child `j` of that to `child(i, j)`.
pub fn pinned_apart<M: Shardable>(
    loader: Loader,
    construct: impl Construct<M>,
    unit: impl Fn(usize) -> Place,
    child: impl Fn(usize, usize) -> Place,
) -> Loader {
    let mut map = DeviceMap::new();
    for (i, described) in loader
        .describe(construct)
        .unwrap()
        .units()
        .iter()
        .enumerate()
    {
        map = map.pin(&described.name, unit(i));
        for (j, own) in described.children.iter().enumerate() {
            map = map.pin(&own.name, child(i, j));
        }
    }
    loader.device_map(map)
}

/// A loader with these budgets and no headroom.
pub fn within(checkpoint: impl AsRef<Path>, budgets: &str) -> Loader {
    Loader::open(checkpoint)
        .unwrap()
        .max_memory(budgets.parse().unwrap())
        .headroom(0.)
}

/// An input of so many rows, on the CPU.
pub fn rows(count: usize) -> Tensor {
    crate::quantized::wave(&[count, WIDTH])
}
