//! Parts that compute with variables, from each place where one can come from.

use candle_core::{DType, Device, Module, Result, Tensor, Var};
use candle_nn::{Init, Linear, VarBuilder};
use shardable::{Shardable, shardable};

use crate::parts::{Block, Build, Reach, SIDE, Stock};

pub fn variable(device: &Device) -> Result<Var> {
    Var::ones((SIDE, SIDE), DType::F32, device)
}

/// Variables in state: one for each layer, and one for all.
#[derive(Shardable)]
pub struct Tuning {
    pub own: Vec<Var>,
    pub common: Var,
}

impl Block {
    pub fn scaled(&self, x: &Tensor, scale: &Var) -> Result<Tensor> {
        self.proj.forward(x)? * scale.as_tensor()
    }

    pub fn tuned(&self, x: &Tensor, layer: usize, tuning: &mut Tuning) -> Result<Tensor> {
        (self.scaled(x, &tuning.own[layer])? + tuning.common.as_tensor())?.tanh()
    }
}

#[derive(Shardable)]
#[shard(no_split)]
pub struct Adapter {
    proj: Linear,
    scale: Option<Tensor>,
}

impl Adapter {
    fn attach(&mut self, scale: &Var) -> Result<()> {
        self.scale = Some(scale.as_tensor().clone());
        Ok(())
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        (self.proj.forward(x)? * self.scale.as_ref().unwrap())?.tanh()
    }
}

/// Layers with a variable each. The field's name tells where those come from.
#[derive(Shardable)]
// `Reach` is to get the model's variables where they are.
#[shard(split, allow(unmovable_result))]
pub struct Adapters {
    layers: Vec<Adapter>,
    registry: Vec<Var>,
    name: String,
}

impl Build for Adapters {
    fn build(vb: VarBuilder, stock: &Stock) -> Result<Self> {
        let (name, mut layers, mut registry) = (vb.prefix(), Vec::new(), Vec::new());
        for index in 0..3 {
            let (vb, device) = (vb.pp(index), vb.device());
            let scale = match name.as_str() {
                "mapped" => Some(stock.map.get(
                    (SIDE, SIDE),
                    &vb.prefix(),
                    Init::Const(1.),
                    DType::F32,
                    device,
                )?),
                "listed" => {
                    let scale = variable(device)?;
                    stock.list.borrow_mut().push((vb.prefix(), scale.clone()));
                    Some(scale.into_inner())
                }
                "registered" => {
                    let scale = variable(device)?;
                    registry.push(scale.clone());
                    Some(scale.into_inner())
                }
                _ => None,
            };
            layers.push(Adapter {
                proj: Build::build(vb, stock)?,
                scale,
            });
        }
        Ok(Self {
            layers,
            registry,
            name,
        })
    }

    fn open(&mut self, reach: &mut Reach) -> Result<()> {
        let mut variables = self.registry.clone();
        for index in 0..3 {
            if self.name == "attached" {
                variables.push(variable(&reach.device)?);
                self.attach(index, &variables[index])?;
            } else if self.name == "assigned" {
                variables.push(assign(&mut self.layers[index])?);
            }
        }
        for (index, variable) in variables.into_iter().enumerate() {
            reach
                .variables
                .push((format!("{}.{index}", self.name), variable));
        }
        Ok(())
    }
}

/// Changes a layer with no call of the model.
fn assign(layer: &mut Adapter) -> Result<Var> {
    let scale = variable(layer.proj.weight().device())?;
    layer.scale = Some(scale.as_tensor().clone());
    Ok(scale)
}

#[shardable]
impl Adapters {
    fn attach(&mut self, index: usize, scale: &Var) -> Result<()> {
        self.layers[index].attach(scale)
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.layers
            .iter()
            .try_fold(x.clone(), |x, layer| layer.forward(&x))
    }
}
