//! What replaces an offloaded weight is offloaded too. Where it cannot be, a call fails before the budget is broken.

use std::sync::RwLock;

use candle_core::{DType, Device, Module, Result, Tensor, Var};
use candle_nn::{Linear, VarBuilder};
use shardable::{Loaded, Loader, Place, Shardable, shardable};
use shardable_tests::gpus::{GIB, assert_fails, machine};
use shardable_tests::toy::{bits, checkpoint, list};
use tempfile::TempDir;

const WIDE: usize = 128;
const WEIGHT: u64 = (WIDE * WIDE * 4) as u64;
const BUDGET: u64 = 4 * WEIGHT;

#[derive(Shardable)]
#[shard(no_split)]
struct Layer {
    weight: Tensor,
    cache: Option<Tensor>,
}

fn merged(weight: &Tensor) -> Result<Tensor> {
    weight * 1.25
}

impl Layer {
    fn new(vb: VarBuilder) -> Result<Self> {
        let weight = candle_nn::linear_no_bias(WIDE, WIDE, vb)?.weight().clone();
        Ok(Self {
            weight,
            cache: None,
        })
    }

    fn forward(&mut self, x: &Tensor) -> Result<Tensor> {
        let all = Tensor::cat(&Vec::from_iter(self.cache.iter().chain([x])), 0)?;
        self.cache
            .insert(all)
            .mean_keepdim(0)?
            .matmul(&self.weight)?
            .tanh()
    }

    fn merge(&mut self) -> Result<()> {
        self.weight = merged(&self.weight)?;
        Ok(())
    }

    fn merged(&self) -> Result<Self> {
        Ok(Self {
            weight: merged(&self.weight)?,
            cache: self.cache.clone(),
        })
    }

    fn lend<'a>(&'a mut self, all: &mut Vec<&'a mut Tensor>) {
        all.push(&mut self.weight);
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Net {
    layers: Vec<Layer>,
}

#[shardable]
impl Net {
    fn new(vb: VarBuilder) -> Result<Self> {
        Ok(Self {
            layers: list(12, vb.pp("layers"), Layer::new)?,
        })
    }

    fn forward(&mut self, x: &Tensor) -> Result<Tensor> {
        self.layers
            .iter_mut()
            .try_fold(x.clone(), |x, layer| layer.forward(&x))
    }

    fn merge_in_closure(&mut self) -> Result<()> {
        self.layers.iter_mut().try_for_each(|layer| layer.merge())
    }

    fn merge_in_loop(&mut self) -> Result<()> {
        for layer in &mut self.layers {
            layer.merge()?;
        }
        Ok(())
    }

    fn merge_by_index(&mut self) -> Result<()> {
        for at in 0..12 {
            self.layers[at].merge()?;
        }
        Ok(())
    }

    fn assign_layers(&mut self) -> Result<()> {
        for layer in &mut self.layers {
            *layer = layer.merged()?;
        }
        Ok(())
    }

    fn assign_fields(&mut self, weights: &[Tensor], device: &Device) -> Result<()> {
        for (layer, weight) in self.layers.iter_mut().zip(weights) {
            layer.weight = weight.to_device(device)?;
        }
        Ok(())
    }

    fn merge_and_collect(&mut self) -> Result<()> {
        self.layers.iter_mut().map(|layer| layer.merge()).collect()
    }

    /// The layer stays borrowed after its call, so nothing may look at it there.
    fn lend<'a>(&'a mut self, all: &mut Vec<&'a mut Tensor>) {
        for layer in &mut self.layers {
            layer.lend(all);
        }
    }
}

fn input() -> Tensor {
    Tensor::arange(0f32, WIDE as f32, &Device::Cpu)
        .and_then(|it| it.sin()?.unsqueeze(0))
        .unwrap()
}

fn load<M: Shardable>(
    base: &TempDir,
    budgets: &str,
    construct: fn(VarBuilder) -> Result<M>,
) -> Loaded<M> {
    let loader = Loader::open(base)
        .unwrap()
        .max_memory(budgets.parse().unwrap());
    loader.load(construct).unwrap()
}

/// After `change`, and two passes, an offloaded model must be within its budget and give the resident one's bits. If
/// the change `is_seen_at_once`, the GPU must never have held much more than that.
#[track_caller]
fn assert_offloaded(is_seen_at_once: bool, change: impl Fn(&mut Loaded<Net>) -> Result<()>) {
    let gpus = machine(1, GIB);
    let base = checkpoint(Net::new);
    let outputs = |model: &mut Loaded<Net>| {
        [(); 2].map(|()| {
            change(model).unwrap();
            bits(&model.forward(&input()).unwrap())
        })
    };
    let expected = outputs(&mut load(&base, "0=1GiB", Net::new));
    for store in ["cpu", "disk"] {
        gpus.reset();
        let mut model = load(&base, &format!("0={BUDGET}B,{store}=1GiB"), Net::new);
        assert!(
            model
                .plan()
                .units()
                .iter()
                .filter(|unit| unit.stored != Place::Gpu(0))
                .count()
                > 9
        );
        assert_eq!(outputs(&mut model), expected, "from {store}");
        let report = gpus.report();
        let usage = report.gpu(0);
        assert!(usage.live <= BUDGET, "{usage:?}");
        // A new weight is made while the old one is still there.
        assert!(
            !is_seen_at_once || usage.peak <= BUDGET + WEIGHT,
            "{usage:?}"
        );
    }
}

#[test]
fn what_a_routed_call_replaces_is_offloaded_at_once() {
    assert_offloaded(true, |model| model.merge_in_closure());
    assert_offloaded(true, |model| model.merge_in_loop());
    assert_offloaded(true, |model| model.merge_by_index());
}

#[test]
fn what_a_method_assigns_is_offloaded_at_once() {
    assert_offloaded(true, |model| model.assign_layers());
    let weights = Vec::from_iter(
        (0..12).map(|_| Tensor::randn(0f32, 0.1, (WIDE, WIDE), &Device::Cpu).unwrap()),
    );
    assert_offloaded(true, |model| {
        let device = model.input_device().clone();
        model.assign_fields(&weights, &device)
    });
}

#[test]
fn what_the_caller_replaces_is_offloaded_by_the_next_call() {
    assert_offloaded(true, |model| {
        (0..12).try_for_each(|at| model.layers[at].merge())
    });
    assert_offloaded(false, |model| {
        let (net, mut weights): (&mut Net, _) = (model, Vec::new());
        net.lend(&mut weights);
        for weight in weights {
            *weight = merged(weight)?;
        }
        net.forward(&input()).map(drop)
    });
    assert_offloaded(false, |model| {
        model.layers = model
            .layers
            .iter()
            .rev()
            .map(Layer::merged)
            .collect::<Result<_>>()?;
        Ok(())
    });
}

#[test]
fn a_replacement_may_be_a_view_or_be_written_in_place() {
    assert_offloaded(true, |model| {
        model.merge_in_loop()?;
        model.layers[7].weight = model.layers[7].weight.t()?;
        model.layers[8].weight = model.layers[9].weight.clone();
        model.layers[9].weight.get(3)?.zero_set()
    });
}

#[test]
fn a_call_fails_once_unseen_replacements_have_used_up_the_budget() {
    let gpus = machine(1, GIB);
    let base = checkpoint(Net::new);
    let mut model = load(&base, &format!("0={BUDGET}B,disk=1GiB"), Net::new);
    let error = model.merge_and_collect().unwrap_err().to_string();
    assert!(
        error.contains("the weights of `layers.") && error.contains("a statement of its own"),
        "{error}"
    );
    // By the next call they have been seen.
    model.forward(&input()).unwrap();
    assert!(gpus.report().gpu(0).live <= BUDGET);
}

#[test]
fn a_replacement_that_cannot_be_offloaded_fails_the_next_call() -> Result<()> {
    let _gpus = machine(1, GIB);
    let base = checkpoint(Net::new);
    let mut model = load(&base, &format!("0={BUDGET}B,disk=1GiB"), Net::new);
    let gain = Var::ones((), DType::F32, model.input_device())?;
    for at in 8..12 {
        model.layers[at].weight = model.layers[at].weight.broadcast_mul(&gain)?;
    }
    assert_fails(model.forward(&input()), "so `detach` it");
    for layer in &mut model.layers {
        layer.weight = layer.weight.detach();
    }
    model.forward(&input())?;

    model.layers[11].weight = model.layers[11].weight.repeat((1, 6))?;
    assert_fails(
        model.forward(&input()),
        "the weights of `layers.11` have been replaced",
    );
    Ok(())
}

#[test]
fn a_growing_cache_stays_on_the_gpu() -> Result<()> {
    let gpus = machine(1, GIB);
    let base = checkpoint(Net::new);
    let mut model = load(&base, &format!("0={BUDGET}B,disk=1GiB"), Net::new);
    for _ in 0..60 {
        model.forward(&input())?;
    }
    assert!(gpus.report().gpu(0).live >= (12 * 60 * WIDE * 4) as u64);
    Ok(())
}

#[derive(Shardable)]
#[shard(no_split)]
struct Swappable(RwLock<Linear>);

impl Module for Swappable {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.0.read().unwrap().forward(x)
    }
}

#[test]
fn a_layer_that_is_replaced_behind_a_lock_is_offloaded() -> Result<()> {
    let gpus = machine(1, GIB);
    let construct: fn(VarBuilder) -> Result<_> = |vb| {
        let layer =
            |vb: VarBuilder| Ok(Swappable(candle_nn::linear_no_bias(WIDE, WIDE, vb)?.into()));
        Ok(shardable_tests::toy::Chain {
            layers: list(12, vb.pp("layers"), layer)?,
        })
    };
    let base = checkpoint(construct);
    let output = |budgets: &str| {
        let model = load(&base, budgets, construct);
        for Swappable(layer) in &model.layers {
            let mut layer = layer.write().unwrap();
            *layer = Linear::new(merged(layer.weight())?, None);
        }
        Ok::<_, candle_core::Error>((bits(&model.forward(&input())?), gpus.report().gpu(0).live))
    };
    let (values, live) = output(&format!("0={BUDGET}B,disk=1GiB"))?;
    assert!(live <= BUDGET, "{live}");
    assert_eq!(values, output("0=1GiB")?.0);
    Ok(())
}
