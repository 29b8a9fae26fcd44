//! A trait object that is `Shardable` may be behind an `Arc` or an `Rc`, in a model or in an argument.

use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use candle_core::{Device, Module, Result, Tensor};
use candle_nn::{Linear, VarBuilder};
use shardable::testing::Kit;
use shardable::{Loader, Shardable, shardable};
use shardable_tests::gpus::{GIB, machine};
use shardable_tests::toy::{
    Block, Construct, assert_same_when_dealt, chain, checkpoint, input, linear, list,
};

trait Projection: Shardable + Send + Sync {
    fn project(&self, x: &Tensor) -> Result<Tensor>;
}

#[derive(Shardable)]
struct Dense<L>(L);

impl<L: Module + Shardable + Send + Sync> Projection for Dense<L> {
    fn project(&self, x: &Tensor) -> Result<Tensor> {
        self.0.forward(x)?.tanh()
    }
}

type Shared = Arc<dyn Projection>;

fn dense(vb: VarBuilder) -> Result<Shared> {
    Ok(Arc::new(Dense(linear(vb)?)))
}

#[derive(Shardable)]
#[shard(residual)]
struct Layer {
    own: Rc<dyn Projection>,
    gate: Option<Arc<dyn Projection>>,
    experts: Vec<Shared>,
}

impl Layer {
    fn new(vb: VarBuilder, gate: Shared) -> Result<Self> {
        let own = Rc::new(Dense(linear(vb.pp("own"))?));
        Ok(Self {
            own,
            gate: Some(gate),
            experts: list(2, vb.pp("experts"), dense)?,
        })
    }

    fn forward(&self, x: &Tensor, lent: &Shared, given: Option<Shared>) -> Result<Tensor> {
        let all = self
            .gate
            .iter()
            .chain(&self.experts)
            .chain([lent])
            .chain(&given);
        x + all
            .into_iter()
            .try_fold(self.own.project(x)?, |x, it| it.project(&x))?
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Net {
    layers: Vec<Layer>,
    heads: Vec<Shared>,
}

#[shardable]
impl Net {
    fn new(vb: VarBuilder, gate: impl Construct<Shared>) -> Result<Self> {
        let layers = list(3, vb.pp("layers"), |vb: VarBuilder| {
            Layer::new(vb.clone(), gate(vb.pp("gate"))?)
        })?;
        Ok(Self {
            layers,
            heads: list(2, vb.pp("heads"), dense)?,
        })
    }

    fn forward(&self, x: &Tensor, extra: &Shared) -> Result<Tensor> {
        let mut x = x.clone();
        for layer in &self.layers {
            x = layer.forward(&x, extra, Some(extra.clone()))?;
        }
        self.heads.iter().try_fold(x, |x, head| head.project(&x))
    }
}

fn run(net: &mut Net) -> Result<Tensor> {
    let weight = input().t()?.matmul(&input())?;
    net.forward(
        &input(),
        &(Arc::new(Dense(Linear::new(weight, None))) as Shared),
    )
}

#[test]
fn objects_are_placed_sent_and_offloaded() {
    let _gpus = machine(2, GIB);
    let construct = |vb: VarBuilder| Net::new(vb, dense);
    let base = checkpoint(construct);
    let loader = Loader::open(&base).unwrap();
    assert!(
        loader
            .describe(construct)
            .unwrap()
            .units()
            .iter()
            .all(|unit| !unit.resident)
    );
    let report = Kit::new(loader, construct, run).all().unwrap();
    assert_eq!((report.plans, report.compared), (10, 10));
}

#[test]
fn layers_on_several_gpus_may_share_an_object() {
    let _gpus = machine(4, GIB);
    let construct = |vb: VarBuilder| {
        let gate = dense(vb.pp("gate"))?;
        Net::new(vb, |_: VarBuilder| Ok(gate.clone()))
    };
    assert_same_when_dealt(construct, run);
}

#[test]
fn the_types_behind_a_shared_pointer_are_listed() {
    #[derive(Shardable)]
    struct Experts(Vec<Arc<Linear>>);

    #[derive(Shardable)]
    #[shard(split)]
    struct Model(Rc<Block>, Experts, Arc<dyn Projection>);

    assert_eq!(Model::no_split_modules(), ["Block", "Experts"]);
}

#[derive(Shardable)]
#[shard(no_split)]
struct Recording(Linear, Arc<Mutex<Option<Tensor>>>);

impl Module for Recording {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let before = self.1.lock().unwrap().replace(x.clone());
        self.0.forward(x)? + before.as_ref().unwrap_or(x)
    }
}

#[test]
fn the_kit_offloads_units_that_share_a_lock_together() {
    let _gpus = machine(2, GIB);
    let construct = |vb: VarBuilder| {
        let (locks, built) = ([Arc::default(), Arc::default()], AtomicUsize::new(0));
        let lock = || Arc::clone(&locks[built.fetch_add(1, Ordering::Relaxed) / 2]);
        chain(vb, |vb: VarBuilder| Ok(Recording(linear(vb)?, lock())))
    };
    let base = checkpoint(construct);
    let kit = Kit::new(Loader::open(&base).unwrap(), construct, |model| {
        model.forward(&input())?.to_device(&Device::Cpu)
    });
    assert_eq!(kit.all().unwrap().compared, 1 + 2 + 4);
}
