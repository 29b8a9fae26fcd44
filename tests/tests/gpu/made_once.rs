//! What a constructor makes is one thing, though it runs once for each device.

use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering};

use candle_core::{DType, Device, Module, Result, Tensor};
use candle_nn::{Func, Linear, VarBuilder};
use shardable::{Loader, Place, Shardable, shardable};
use shardable_tests::gpus::{GIB, assert_fails, machine};
use shardable_tests::toy::{
    WIDTH, assert_as_plain, bits, checkpoint, dealt, input, linear, list, pinned,
};

#[derive(Shardable)]
#[shard(no_split)]
struct Layer {
    proj: Linear,
    table: Tensor,
    number: usize,
    after: Option<Func<'static>>,
}

impl Layer {
    fn new(vb: VarBuilder, table: Tensor) -> Result<Self> {
        Ok(Self {
            proj: linear(vb)?,
            table,
            number: 0,
            after: None,
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let y = (self.proj.forward(x)? + &self.table)?.tanh()?;
        self.table.slice_set(&y, 0, 0)?;
        Ok(y)
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Net {
    layers: Vec<Layer>,
    whole: Option<Tensor>,
}

#[shardable]
impl Net {
    fn of(vb: VarBuilder, layer: impl Fn(VarBuilder) -> Result<Layer>) -> Result<Self> {
        Ok(Self {
            layers: list(4, vb, layer)?,
            whole: None,
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.layers
            .iter()
            .try_fold(x.clone(), |x, layer| layer.forward(&x))
    }
}

fn zeros(vb: &VarBuilder) -> Result<Tensor> {
    Tensor::zeros((2, WIDTH), DType::F32, vb.device())
}

fn distinct<T: Eq + std::hash::Hash>(net: &Net, of: impl Fn(&Layer) -> T) -> usize {
    net.layers.iter().map(of).collect::<HashSet<_>>().len()
}

#[test]
fn a_buffer_that_all_layers_write_is_one() {
    let _gpus = machine(4, GIB);
    let construct = |vb: VarBuilder| {
        let buffer = zeros(&vb)?;
        Net::of(vb, |vb| Layer::new(vb, buffer.clone()))
    };
    assert_as_plain(construct, |net, device| {
        net.forward(&input().to_device(device)?)
    });
}

#[test]
fn a_buffer_that_is_cut_among_the_layers_is_one() {
    let _gpus = machine(4, GIB);
    let construct = |vb: VarBuilder| {
        let whole = Tensor::zeros((4, 2, WIDTH), DType::F32, vb.device())?;
        let layers = (0..4)
            .map(|at| Layer::new(vb.pp(at), whole.get(at)?))
            .collect::<Result<_>>()?;
        Ok(Net {
            layers,
            whole: Some(whole),
        })
    };
    assert_as_plain(construct, |net, device| {
        let (x, whole) = (input().to_device(device)?, net.whole.as_ref().unwrap());
        whole.get(1)?.one_set()?;
        net.forward(&x)?;
        net.forward(&x)?;
        whole.copy()
    });
}

#[test]
fn a_random_table_is_drawn_once_on_any_device_and_beside_closures() -> Result<()> {
    let _gpus = machine(3, GIB);
    for (is_on_host, hides) in [(true, false), (true, true), (false, false), (false, true)] {
        let construct = |vb: VarBuilder| {
            let device = if is_on_host {
                &Device::Cpu
            } else {
                vb.device()
            };
            let table = Tensor::randn(0f32, 1., (2, WIDTH), device)?.to_device(vb.device())?;
            let after = hides.then(|| Func::new(|x| x.neg()));
            // Each layer has a tensor of its own, so only the values tie them.
            Net::of(vb, |vb| {
                Ok(Layer {
                    after: after.clone(),
                    ..Layer::new(vb, table.copy()?)?
                })
            })
        };
        let folder = checkpoint(construct);
        for last in [Place::Gpu(2), Place::Cpu] {
            let loader = pinned(&folder, construct, |unit| {
                if unit == 3 {
                    last
                } else {
                    Place::Gpu(unit % 2)
                }
            });
            let net = loader
                .max_memory("3x512MiB,cpu=1GiB".parse().unwrap())
                .compute_on_cpu(true)
                .load(construct)?;
            assert_eq!(distinct(&net, |layer| bits(&layer.table)), 1);
        }
    }
    Ok(())
}

#[test]
fn a_random_value_that_is_folded_into_weights_or_kept_as_a_number_is_drawn_once() {
    let _gpus = machine(4, GIB);
    let folded = |vb: VarBuilder| {
        let noise = Tensor::randn(0f32, 1., (WIDTH, WIDTH), &Device::Cpu)?;
        Net::of(vb, |vb| {
            let weight = vb.get((WIDTH, WIDTH), "other")?;
            let weight = ((&weight * 1e-30)? + noise.to_device(weight.device())?)?;
            Ok(Layer {
                proj: Linear::new(weight, None),
                ..Layer::new(vb.clone(), zeros(&vb)?)?
            })
        })
    };
    assert_eq!(
        distinct(&dealt(folded, 4), |layer| bits(layer.proj.weight())),
        1
    );
    assert_eq!(
        distinct(&dealt(|vb| counted(vb, false), 4), |layer| layer.number),
        1
    );
}

/// Gives all its layers the number of its run.
fn counted(vb: VarBuilder, hides: bool) -> Result<Net> {
    static RUNS: AtomicUsize = AtomicUsize::new(0);
    let number = RUNS.fetch_add(1, Ordering::Relaxed);
    Net::of(vb, |vb| {
        let after = hides.then(|| Func::new(|x| x.neg()));
        Ok(Layer {
            number,
            after,
            ..Layer::new(vb.clone(), zeros(&vb)?)?
        })
    })
}

#[test]
fn such_a_value_beside_closures_is_refused_by_name() -> Result<()> {
    let _gpus = machine(2, GIB);
    let construct = |vb: VarBuilder| counted(vb, true);
    assert_fails(
        Loader::open(checkpoint(construct))?.load(construct),
        "gives `layers.3.number` another value each time",
    );
    Ok(())
}
