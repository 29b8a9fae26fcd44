//! Fields that are declared opaque, and types that list their own members.

use std::collections::LinkedList;
use std::sync::Arc;

use candle_core::{Module, Result, StreamTensor, Tensor};
use candle_nn::{Linear, VarBuilder};
use shardable::{Loader, Members, Place, Shardable, shardable};
use shardable_tests::gpus::{GIB, machine};
use shardable_tests::toy::{WIDTH, assert_same_when_dealt, checkpoint, input, linear, list};

/// Stands for a crate that knows nothing of `Shardable`.
mod other {
    use super::*;

    pub trait Method {
        fn run(&self, x: &Tensor, extra: Option<&Tensor>) -> Result<Tensor>;
    }

    pub struct Layer(Linear, Tensor);

    pub fn layer(vb: VarBuilder) -> Result<Layer> {
        let table = Tensor::arange(0f32, WIDTH as f32, vb.device())?;
        Ok(Layer(linear(vb)?, table))
    }

    impl Method for Layer {
        fn run(&self, x: &Tensor, extra: Option<&Tensor>) -> Result<Tensor> {
            self.0.forward(x)?.broadcast_add(extra.unwrap_or(&self.1))
        }
    }

    pub struct Sum;

    impl Sum {
        pub fn of(&self, one: &Tensor, other: &Tensor) -> Result<Tensor> {
            one + other
        }
    }

    pub fn project(method: &Arc<dyn Method>, x: &Tensor) -> Result<Tensor> {
        method.run(x, None)
    }
}

use other::Method;

#[derive(Shardable)]
enum Either {
    Dense(Linear),
    Other(#[shard(opaque)] other::Layer),
}

#[derive(Shardable)]
#[shard(residual)]
struct Block {
    norm: Linear,
    #[shard(opaque)]
    proj: Arc<dyn Method>,
}

#[derive(Shardable)]
#[shard(split)]
struct Model {
    #[shard(opaque)]
    first: Option<other::Layer>,
    #[shard(opaque)]
    layers: Vec<other::Layer>,
    eithers: Vec<Either>,
    block: Block,
    #[shard(opaque)]
    sum: other::Sum,
    #[shard(opaque)]
    head: Arc<dyn Method>,
}

#[shardable]
impl Model {
    /// The checkpoint's names are not those of the fields.
    fn new(vb: VarBuilder) -> Result<Self> {
        let vb = vb.pp("model");
        Ok(Self {
            first: Some(other::layer(vb.pp("first"))?),
            layers: list(4, vb.pp("h"), other::layer)?,
            eithers: vec![
                Either::Other(other::layer(vb.pp("eithers.0"))?),
                Either::Dense(linear(vb.pp("eithers.1"))?),
            ],
            block: Block {
                norm: linear(vb.pp("block.norm"))?,
                proj: Arc::new(other::layer(vb.pp("block.proj"))?),
            },
            sum: other::Sum,
            head: Arc::new(other::layer(vb.pp("head"))?),
        })
    }

    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let mut x = input.clone();
        if let Some(first) = &self.first {
            x = first.run(&x, None)?;
        }
        for layer in &self.layers {
            x = layer.run(&x, Some(input))?;
        }
        for either in &self.eithers {
            x = match either {
                Either::Dense(dense) => dense.forward(&x)?,
                Either::Other(layer) => layer.run(&x, None)?,
            };
        }
        let x = self
            .block
            .proj
            .run(&self.block.norm.forward(&x)?, Some(input))?;
        let x = self.sum.of(&x, &self.head.run(input, None)?)?;
        let device = shardable::device_of_opaque(&self.head, x.device());
        other::project(&self.head, &x.to_device(&device)?)
    }
}

#[test]
fn opaque_children_are_built_and_called_on_their_own_devices() {
    let _gpus = machine(4, GIB);
    assert_same_when_dealt(Model::new, |model| model.forward(&input()));
}

#[test]
fn a_plan_spreads_opaque_layers_and_counts_their_weights() {
    let _gpus = machine(4, GIB);
    let folder = checkpoint(Model::new);
    let model = Loader::open(folder.path())
        .unwrap()
        .load(Model::new)
        .unwrap();
    let plan = model.plan();
    assert_eq!(plan.units().len(), 9);
    assert!((0..4).all(|gpu| {
        plan.units()
            .iter()
            .any(|unit| unit.executes == Place::Gpu(gpu))
    }));
    let weights: u64 = plan.devices().iter().map(|usage| usage.weights).sum();
    assert_eq!(weights as usize, 10 * 4 * (WIDTH * WIDTH + WIDTH));
}

#[derive(Clone, Shardable)]
#[shard(no_split, manual)]
struct Listed<T: Shardable + Clone> {
    items: LinkedList<T>,
}

impl<T: Shardable + Clone> Members for Listed<T> {
    fn members(&self) -> impl Iterator<Item = &dyn Shardable> {
        self.items.iter().map(|item| item as _)
    }

    fn members_mut(&mut self) -> impl Iterator<Item = &mut dyn Shardable> {
        self.items.iter_mut().map(|item| item as _)
    }
}

impl Listed<Linear> {
    fn forward(
        &self,
        x: &Tensor,
        shifts: Option<&Listed<Tensor>>,
        seen: &mut Listed<Tensor>,
    ) -> Result<Tensor> {
        let mut x = self
            .items
            .iter()
            .try_fold(x.clone(), |x, layer| layer.forward(&x))?;
        for other in shifts
            .iter()
            .flat_map(|shifts| &shifts.items)
            .chain(&seen.items)
        {
            x = (x + other)?;
        }
        seen.items.push_back(x.clone());
        Ok(x)
    }
}

/// Like the streaming tensors of audio models, it has an `apply` of its own.
#[derive(Shardable)]
struct Stream(Option<Tensor>);

impl Stream {
    fn apply(&self, module: &impl Module) -> Result<Self> {
        Ok(Self(self.0.as_ref().map(|x| x.apply(module)).transpose()?))
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Lists {
    layers: Vec<Listed<Linear>>,
    norm: Linear,
    head: Option<Linear>,
}

#[shardable]
impl Lists {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let shifts = Listed {
            items: [x.relu()?, x.neg()?].into(),
        };
        let (mut x, mut seen) = (x.clone(), Listed { items: [].into() });
        for layer in &self.layers {
            x = layer.forward(&x, Some(&shifts), &mut seen)?;
        }
        let x = StreamTensor::from_tensor(x).apply(&self.norm)?;
        Ok(Stream(x.as_option().cloned())
            .apply(&self.head.as_ref())?
            .0
            .unwrap())
    }
}

#[test]
fn a_manual_type_is_a_unit_an_argument_and_state() {
    let _gpus = machine(4, GIB);
    let new = |vb: VarBuilder| {
        let layer = |vb: VarBuilder| {
            Ok(Listed {
                items: list(2, vb, linear)?.into_iter().collect(),
            })
        };
        Ok(Lists {
            layers: list(4, vb.pp("layers"), layer)?,
            norm: linear(vb.pp("norm"))?,
            head: Some(linear(vb.pp("head"))?),
        })
    };
    assert_same_when_dealt(new, |model| model.forward(&input()));
    assert_eq!(Lists::no_split_modules(), ["Listed"]);
}
