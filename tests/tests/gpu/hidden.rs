//! Each unit is built with its own device as `vb.device()`, so what it hides is there too.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use candle_core::{DType, Device, DeviceLocation, Module, Result, Tensor, bail};
use candle_nn::{Embedding, Func, Linear, VarBuilder};
use shardable::{Loader, Place, Shardable, shardable};
use shardable_tests::gpus::{GIB, MIB, machine};
use shardable_tests::toy::{
    Chain, Tower, WIDTH, assert_same_when_dealt, chain, checkpoint, dealt, input, linear,
};

/// Not `Shardable`, like a layer of another crate.
struct Foreign {
    linear: Linear,
    table: Tensor,
    device: Device,
}

impl Foreign {
    fn new(vb: VarBuilder) -> Result<Self> {
        let table = Tensor::arange(0f32, WIDTH as f32, vb.device())?.cos()?;
        Ok(Self {
            table,
            device: vb.device().clone(),
            linear: linear(vb)?,
        })
    }
}

impl Module for Foreign {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.linear.forward(x)?.broadcast_mul(&self.table)?
            + Tensor::ones(x.shape(), DType::F32, &self.device)?
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Boxes {
    layers: Vec<Box<dyn Module>>,
}

#[shardable]
impl Boxes {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.layers
            .iter()
            .try_fold(x.clone(), |x, layer| layer.forward(&x))
    }
}

#[test]
fn tables_and_devices_behind_boxes_sequences_and_closures() {
    let _gpus = machine(4, GIB);
    let boxed = |vb: VarBuilder| {
        let layer = |at| Ok(Box::new(Foreign::new(vb.pp("layers").pp(at))?) as Box<dyn Module>);
        (0..4)
            .map(layer)
            .collect::<Result<_>>()
            .map(|layers| Boxes { layers })
    };
    assert_same_when_dealt(boxed, |model| model.forward(&input()));
    let sequence = |vb: VarBuilder| chain(vb, |vb| Ok(candle_nn::seq().add(Foreign::new(vb)?)));
    assert_same_when_dealt(sequence, |model| model.forward(&input()));
    let closures = |vb: VarBuilder| {
        let shared = Tensor::arange(0f32, WIDTH as f32, vb.device())?;
        let mut layers = Vec::new();
        for at in 0..4 {
            let (layer, shared) = (Foreign::new(vb.pp(at))?, shared.clone());
            layers.push(Func::new(move |x| layer.forward(x)));
            layers.push(Func::new(move |x| x.broadcast_add(&shared)));
        }
        Ok(Chain { layers })
    };
    assert_same_when_dealt(closures, |model| model.forward(&input()));
}

#[derive(Shardable)]
#[shard(split)]
struct Tied {
    embed: Embedding,
    body: Chain<Linear>,
    head: Box<dyn Module>,
    closure: Func<'static>,
}

#[shardable]
impl Tied {
    fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        let x = self.body.forward(&self.embed.forward(ids)?)?;
        self.closure.forward(&self.head.forward(&x)?)
    }
}

#[test]
fn a_weight_tied_into_a_box_or_a_closure_is_placed_and_counted() {
    let _gpus = machine(4, GIB);
    for (in_box, in_closure) in [(true, false), (false, true), (true, true)] {
        let construct = |vb: VarBuilder| {
            let embed = candle_nn::embedding(16, WIDTH, vb.pp("embed"))?;
            let tied = |is_tied: bool| {
                is_tied.then(|| Linear::new(embed.embeddings().narrow(0, 0, WIDTH).unwrap(), None))
            };
            let (boxed, captured) = (tied(in_box), tied(in_closure));
            Ok(Tied {
                head: Box::new(move |x: &Tensor| x.apply(&boxed.as_ref())),
                closure: Func::new(move |x| x.apply(&captured.as_ref())),
                body: chain(vb, linear)?,
                embed,
            })
        };
        assert_same_when_dealt(construct, |model| model.forward(&Tower::ids()));
        let model = dealt(construct, 4);
        assert_eq!(
            model.plan().units().last().unwrap().weights,
            4 * 16 * WIDTH as u64
        );
    }
}

#[derive(Shardable)]
struct Choosy {
    linear: Linear,
    built_on: DeviceLocation,
}

#[test]
fn a_constructor_sees_its_own_gpu_and_may_insist_on_one() {
    let _gpus = machine(4, GIB);
    let construct = |vb: VarBuilder| {
        chain(vb, |vb| {
            if !vb.device().is_cuda() {
                bail!("flash attention needs a GPU");
            }
            Ok(Choosy {
                built_on: vb.device().location(),
                linear: linear(vb)?,
            })
        })
    };
    let folder = checkpoint(|vb: VarBuilder| chain(vb, linear));
    let loader = Loader::open(&folder).unwrap();
    for (gpu_id, layer) in loader.load(construct).unwrap().layers.iter().enumerate() {
        assert_eq!(layer.built_on, DeviceLocation::Cuda { gpu_id });
    }
    let error = loader
        .max_memory("cpu=1GiB".parse().unwrap())
        .load(construct)
        .unwrap_err();
    assert!(error.to_string().contains("needs a GPU"), "{error}");
}

#[derive(Shardable)]
#[shard(no_split)]
struct Scaled {
    linear: Linear,
    scale: f64,
}

impl Module for Scaled {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.linear.forward(x)? * self.scale
    }
}

#[test]
fn a_number_read_from_a_weight_of_another_gpu_is_the_true_one() {
    let _gpus = machine(4, GIB);
    let construct = |vb: VarBuilder| {
        let layers = chain(vb, linear)?.layers;
        let scale = f64::from(layers[1].weight().abs()?.max_all()?.to_scalar::<f32>()?);
        Ok(Chain {
            layers: layers
                .into_iter()
                .map(|linear| Scaled { linear, scale })
                .collect(),
        })
    };
    assert_same_when_dealt(construct, |model| model.forward(&input()));
}

#[derive(Shardable)]
#[shard(no_split)]
struct Counting {
    linear: Linear,
    #[shard(skip)]
    calls: Arc<AtomicUsize>,
    log: Option<Arc<Mutex<Vec<usize>>>>,
}

impl Module for Counting {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let number = self.calls.fetch_add(1, Ordering::Relaxed);
        self.log
            .iter()
            .for_each(|log| log.lock().unwrap().push(number));
        self.linear.forward(x)
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Logged {
    log: Arc<Mutex<Vec<usize>>>,
    chain: Chain<Counting>,
}

#[test]
fn what_the_constructor_shares_stays_one() {
    let _gpus = machine(4, GIB);
    let construct = |vb: VarBuilder| {
        let (calls, log) = (Arc::default(), Arc::default());
        let layer = |vb: VarBuilder| {
            let log = (vb.prefix() == "layers.2").then(|| Arc::clone(&log));
            Ok(Counting {
                linear: linear(vb)?,
                calls: Arc::clone(&calls),
                log,
            })
        };
        Ok(Logged {
            chain: chain(vb, layer)?,
            log,
        })
    };
    let model = dealt(construct, 4);
    model.chain.forward(&input()).unwrap();
    assert_eq!(model.chain.layers[0].calls.load(Ordering::Relaxed), 4);
    assert_eq!(*model.log.lock().unwrap(), [2]);
}

/// Loads on four GPUs that are too small for the whole model, and checks that none goes above `limit`.
fn assert_loads_within(limit: u64, layer: fn(VarBuilder) -> Result<Linear>) {
    let gpus = machine(4, GIB);
    let construct = |vb: VarBuilder| chain(vb, layer);
    let budgets = format!("4x{limit}B").parse().unwrap();
    let model = Loader::open(checkpoint(construct))
        .unwrap()
        .max_memory(budgets)
        .load(construct)
        .unwrap();
    assert!(
        gpus.report().gpus().iter().all(|gpu| gpu.peak <= limit),
        "{:?}\n{}",
        gpus.report(),
        model.plan()
    );
}

#[test]
fn what_is_computed_for_other_gpus_does_not_overfill_one() {
    fn half(vb: &VarBuilder, name: &str) -> Result<Tensor> {
        vb.get((512, 1024), name)
    }
    fn table(vb: &VarBuilder) -> Result<Tensor> {
        Tensor::ones((1024, 1024), DType::F32, vb.device())
    }
    assert_loads_within(9 * MIB, |vb| {
        Ok(Linear::new(
            Tensor::cat(&[half(&vb, "a")?, half(&vb, "b")?], 0)?,
            None,
        ))
    });
    assert_loads_within(7 * MIB, |vb| {
        Ok(Linear::new(half(&vb, "a")?, Some(table(&vb)?)))
    });
}

#[test]
fn what_a_conversion_needs_is_planned() {
    let gpus = machine(1, GIB);
    let construct = |vb: VarBuilder| {
        Ok(Linear::new(
            vb.get((1024, 1024), "weight")?.to_dtype(DType::F32)?,
            None,
        ))
    };
    let loader = Loader::open(checkpoint(construct))
        .unwrap()
        .dtype(DType::F16)
        .headroom(0.);
    let refusal = loader
        .clone()
        .max_memory("0=5MiB".parse().unwrap())
        .plan(construct)
        .unwrap_err();
    assert_eq!(refusal.shortfall(), Some(MIB));
    let model = loader.load(construct).unwrap();
    assert!(
        model
            .plan()
            .device(Place::Gpu(0))
            .unwrap()
            .peak
            .abs_diff(gpus.report().gpu(0).peak)
            < 1024
    );
}

#[test]
fn moving_each_weight_to_the_builders_device_costs_nothing() {
    assert_loads_within(5 * MIB, |vb| {
        Ok(Linear::new(
            vb.get((1024, 1024), "weight")?.to_device(vb.device())?,
            None,
        ))
    });
}
