//! A child of a whole layer lives elsewhere: its arguments go there, and its result comes back.

use std::sync::{Arc, Mutex};

use candle_core::{DType, Device, DeviceLocation, Module, Result, Tensor};
use candle_nn::{Linear, VarBuilder, linear_no_bias};
use shardable::testing::Kit;
use shardable::{Loader, Place, Plan, Shardable, Workload, recompute, shardable};
use shardable_tests::gpus::{GIB, MIB, assert_fails, machine};
use shardable_tests::mixture::{Mixture, pinned_apart, rows, within};
use shardable_tests::toy::{
    Block, Chain, Construct, WIDTH, bits, chain, checkpoint, input, linear, list,
};
use tempfile::TempDir;

const PLENTY: &str = "0=1GiB,1=1GiB,2=1GiB,cpu=1GiB,disk=1GiB";

type Deal = (fn(usize) -> Place, fn(usize, usize) -> Place);

const ON_ONE: Deal = (|_| Place::Gpu(0), |_, _| Place::Gpu(0));
/// Children on the device of an earlier run of the constructor, of a later one, and of none.
const DEALS: [Deal; 5] = [
    (|_| Place::Gpu(0), |_, _| Place::Gpu(1)),
    (
        |unit| Place::Gpu(unit % 3),
        |unit, child| Place::Gpu((unit + child + 1) % 3),
    ),
    (
        |unit| Place::Gpu(unit % 3),
        |unit, child| Place::Gpu((unit + child + 2) % 3),
    ),
    (
        |unit| Place::Gpu(unit % 2),
        |_, child| [Place::Cpu, Place::Disk, Place::Gpu(2)][child % 3],
    ),
    (
        |_| Place::Cpu,
        |_, child| [Place::Gpu(1), Place::Disk][child % 2],
    ),
];

fn loader<M: Shardable>(
    folder: &TempDir,
    construct: impl Construct<M>,
    (unit, child): Deal,
) -> Loader {
    pinned_apart(within(folder, PLENTY), construct, unit, child)
}

/// Checks that two runs give the values of one GPU under each deal: exactly, unless the CPU computes.
#[track_caller]
fn assert_same_apart<M: Shardable>(
    construct: impl Construct<M>,
    run: impl Fn(&mut M) -> Result<Tensor>,
) {
    let (_gpus, folder) = (machine(3, GIB), checkpoint(&construct));
    let outputs = |loader: Loader| {
        let mut model = loader.load(&construct).unwrap();
        let plan = model.plan().clone();
        let values = [(); 2]
            .map(|()| bits(&run(&mut model).unwrap_or_else(|error| panic!("{error}\n{plan}"))));
        (values.concat().into_iter().map(f32::from_bits), plan)
    };
    let expected = Vec::from_iter(outputs(loader(&folder, &construct, ON_ONE)).0);
    let on_cpu = loader(
        &folder,
        &construct,
        (|unit| Place::Gpu(unit % 2), |_, _| Place::Cpu),
    )
    .compute_on_cpu(true);
    for loader in DEALS
        .map(|deal| loader(&folder, &construct, deal))
        .into_iter()
        .chain([on_cpu])
    {
        let (values, plan) = outputs(loader);
        let children = Vec::from_iter(plan.units().iter().flat_map(|unit| &unit.apart));
        assert!(!children.is_empty(), "{plan}");
        let uses_cpu = plan
            .units()
            .iter()
            .chain(children)
            .any(|it| it.executes == Place::Cpu);
        for (got, expected) in values.zip(&expected) {
            let bound = if uses_cpu {
                1e-3 * (1. + expected.abs())
            } else {
                0.
            };
            assert!(
                (got - expected).abs() <= bound,
                "{got}, and not {expected}, under\n{plan}"
            );
        }
    }
}

#[test]
fn experts_give_the_values_of_one_gpu_wherever_they_are() {
    assert_same_apart(Mixture::new, |model| {
        model.forward(&rows(3), &[0, 4, 5, 15])
    });
}

/// It has no tensor of its own, and is the child of [`Nested`] too.
#[derive(Shardable)]
#[shard(residual)]
struct Bare {
    #[shard(apart)]
    up: Linear,
    #[shard(apart)]
    down: Option<Box<Linear>>,
}

#[shardable]
impl Module for Bare {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let mut y = (x + x.apply(&self.up)?)?.tanh()?;
        if let Some(down) = &self.down {
            y = down.forward(&y)?;
        }
        x + y
    }
}

fn bare(vb: VarBuilder) -> Result<Bare> {
    Ok(Bare {
        up: linear(vb.pp("up"))?,
        down: Some(Box::new(linear(vb.pp("down"))?)),
    })
}

#[test]
fn a_layer_may_have_nothing_but_children() {
    assert_same_apart(|vb| chain(vb, bare), |model| model.forward(&input()));
}

#[derive(Shardable)]
#[shard(residual)]
enum Nested {
    Two {
        #[shard(apart)]
        inner: Vec<Bare>,
        own: Linear,
    },
}

#[shardable]
impl Module for Nested {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let Self::Two { inner, own } = self;
        let mut sum = own.forward(x)?;
        for child in inner {
            sum = (sum + child.forward(x)?)?;
        }
        Ok(sum)
    }
}

#[test]
fn a_child_is_whole_although_it_declares_children() {
    let nested = |vb: VarBuilder| {
        Ok(Nested::Two {
            inner: list(2, vb.pp("inner"), bare)?,
            own: linear(vb.pp("own"))?,
        })
    };
    assert_same_apart(|vb| chain(vb, nested), |model| model.forward(&input()));
}

/// It keeps a table that all layers share, its device and a cache, and hands out that cache.
#[derive(Shardable)]
#[shard(no_split)]
struct Remembering {
    project: Linear,
    table: Arc<Tensor>,
    device: Device,
    last: Option<Tensor>,
}

impl Remembering {
    fn forward(&mut self, x: &Tensor) -> Result<(Tensor, Option<Tensor>)> {
        let ones = Tensor::ones(WIDTH, DType::F32, &self.device)?;
        let y = self
            .project
            .forward(x)?
            .broadcast_mul(&(&*self.table + ones)?)?;
        Ok((y.clone(), self.last.replace(y)))
    }

    fn double(&mut self) -> Result<()> {
        self.project = Linear::new((self.project.weight() * 2.)?, None);
        (self.table, self.last) = (Arc::new(self.table.copy()?), None);
        Ok(())
    }
}

#[derive(Shardable)]
#[shard(residual)]
struct Host {
    #[shard(apart)]
    child: Remembering,
    table: Arc<Tensor>,
    own: Linear,
}

#[shardable]
impl Host {
    fn forward(&mut self, x: &Tensor) -> Result<Tensor> {
        let (now, before) = self.child.forward(x)?;
        let x = (self.own.forward(x)? + now)?
            .broadcast_add(&self.table)?
            .tanh()?;
        before.map_or(Ok(x.clone()), |before| x + before)
    }

    fn double(&mut self) -> Result<()> {
        self.child.double()
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Hosts {
    layers: Vec<Host>,
}

#[shardable]
impl Hosts {
    fn new(vb: VarBuilder) -> Result<Self> {
        let table = Arc::new(Tensor::arange(0f32, WIDTH as f32, vb.device())?.cos()?);
        let host = |vb: VarBuilder| {
            let (project, device) = (linear(vb.pp("child"))?, vb.device().clone());
            let child = Remembering {
                project,
                table: table.clone(),
                device,
                last: None,
            };
            Ok(Host {
                child,
                table: table.clone(),
                own: linear(vb.pp("own"))?,
            })
        };
        Ok(Self {
            layers: list(3, vb.pp("layers"), host)?,
        })
    }

    fn forward(&mut self, x: &Tensor) -> Result<Tensor> {
        let mut x = x.clone();
        for layer in &mut self.layers {
            x = layer.forward(&x)?;
        }
        Ok(x)
    }

    /// Calls each child itself, and joins the result with one of its host's.
    fn reach_in(&mut self, x: &Tensor) -> Result<Tensor> {
        let mut x = x.clone();
        for layer in &mut self.layers {
            x = (layer.child.forward(&x)?.0 + layer.own.forward(&x)?)?;
        }
        Ok(x)
    }

    fn double(&mut self) -> Result<()> {
        for layer in &mut self.layers {
            layer.double()?;
        }
        Ok(())
    }
}

#[test]
fn a_child_keeps_its_cache_its_table_and_its_device() {
    assert_same_apart(Hosts::new, |model| model.forward(&input()));
}

#[test]
fn the_owner_of_a_stack_may_call_a_child_itself() {
    assert_same_apart(Hosts::new, |model| model.reach_in(&input()));
}

#[test]
fn a_child_whose_weights_were_replaced_still_sends_its_result_back() {
    assert_same_apart(Hosts::new, |model| {
        model.double().and_then(|()| model.forward(&input()))
    });
}

#[test]
fn each_request_has_the_caches_of_its_children_to_itself() {
    let (_gpus, folder) = (machine(3, GIB), checkpoint(Hosts::new));
    let outputs = [ON_ONE, DEALS[1]].map(|deal| {
        let model = loader(&folder, Hosts::new, deal).load(Hosts::new).unwrap();
        [(); 2].map(|()| bits(&model.for_request().unwrap().forward(&input()).unwrap()))
    });
    assert_eq!(
        outputs,
        [
            [&outputs[0][0]; 2].map(Clone::clone),
            [&outputs[0][0]; 2].map(Clone::clone)
        ]
    );
}

#[test]
fn gradients_pass_through_children_on_other_gpus() {
    let (_gpus, folder) = (machine(3, GIB), checkpoint(Mixture::new));
    let gradients = |deal, recomputes: bool| {
        let model = loader(&folder, Mixture::new, deal)
            .trainable(|_| true)
            .load(Mixture::new)
            .unwrap();
        let loss = || model.forward(&rows(2), &[1, 2])?.sqr()?.mean_all();
        let found = match recomputes {
            true => recompute(loss).unwrap().backward().unwrap(),
            false => loss().unwrap().backward().unwrap(),
        };
        let all = model
            .vars()
            .into_iter()
            .filter_map(|variable| found.get(&variable).map(bits));
        let mut all = Vec::from_iter(all);
        all.sort();
        all
    };
    for recomputes in [false, true] {
        let expected = gradients(ON_ONE, recomputes);
        assert_eq!(expected.len(), 3 * 5);
        assert_eq!(gradients(DEALS[1], recomputes), expected);
    }
}

#[derive(Shardable)]
#[shard(no_split)]
struct Picky {
    project: Linear,
}

impl Picky {
    /// Gives a view of its argument, its projection, and a number that it has computed on the CPU.
    fn forward(&self, x: &Tensor, on_cpu: &Tensor) -> Result<(Tensor, Tensor, Tensor)> {
        Ok((
            x.narrow(0, 1, 1)?,
            self.project.forward(x)?,
            (on_cpu + Tensor::new(1f32, &Device::Cpu)?)?,
        ))
    }
}

#[derive(Shardable)]
#[shard(residual)]
struct Writing {
    own: Picky,
    #[shard(apart)]
    child: Picky,
}

#[shardable]
impl Module for Writing {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let (_, x, number) = self.own.forward(x, &Tensor::new(2f32, &Device::Cpu)?)?;
        let (view, y, number) = self.child.forward(&x, &number)?;
        view.slice_set(&y.narrow(0, 0, 1)?, 0, 0)?;
        let number = (number * Tensor::new(0.1f32, &Device::Cpu)?)?.to_scalar::<f32>()?;
        x * f64::from(number)
    }
}

#[test]
fn a_view_of_an_argument_comes_back_as_a_view_and_what_is_on_the_cpu_stays() {
    let picky = |vb: VarBuilder| {
        Ok::<_, candle_core::Error>(Picky {
            project: linear(vb)?,
        })
    };
    let writing = |vb: VarBuilder| {
        Ok(Writing {
            own: picky(vb.pp("own"))?,
            child: picky(vb.pp("child"))?,
        })
    };
    let construct = |vb: VarBuilder| chain(vb, writing);
    let (_gpus, folder) = (machine(3, GIB), checkpoint(construct));
    let outputs = [ON_ONE, DEALS[0], DEALS[1], DEALS[3]].map(|deal| {
        bits(
            &loader(&folder, construct, deal)
                .load(construct)
                .unwrap()
                .forward(&input())
                .unwrap(),
        )
    });
    assert!(outputs.iter().all(|output| *output == outputs[0]));
}

#[derive(Shardable)]
#[shard(residual, random)]
struct Noisy {
    #[shard(apart)]
    block: Block,
    own: Linear,
}

#[shardable]
impl Module for Noisy {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let y = (self.block.forward(x)? + x.randn_like(0., 1.)?)?;
        self.own.forward(&y)? + x.randn_like(0., 1.)?
    }
}

#[test]
fn a_host_draws_the_same_numbers_wherever_its_child_is() {
    let noisy = |vb: VarBuilder| {
        Ok(Noisy {
            block: Block::new(vb.pp("block"))?,
            own: linear(vb.pp("own"))?,
        })
    };
    let construct = |vb: VarBuilder| chain(vb, noisy);
    let (_gpus, folder) = (machine(3, GIB), checkpoint(construct));
    let outputs = [ON_ONE, DEALS[0], DEALS[1]].map(|deal| {
        let model = loader(&folder, construct, deal).load(construct).unwrap();
        model.input_device().set_seed(7).unwrap();
        bits(
            &model
                .forward(&input().to_device(model.input_device()).unwrap())
                .unwrap(),
        )
    });
    assert!(outputs[0] == outputs[1] && outputs[0] == outputs[2]);
}

#[derive(Shardable)]
#[shard(no_split)]
struct Counting {
    layer: Linear,
    shared: Arc<Mutex<Option<Tensor>>>,
}

#[derive(Shardable)]
#[shard(residual)]
struct Entangled {
    own: Linear,
    shared: Arc<Mutex<Option<Tensor>>>,
    #[shard(apart)]
    tied: Linear,
    #[shard(apart)]
    locked: Counting,
    #[shard(apart)]
    free: Linear,
}

#[test]
fn a_child_that_shares_a_weight_or_a_lock_stays_with_its_layer() {
    let entangled = |vb: VarBuilder| {
        let (own, shared) = (linear(vb.pp("own"))?, Arc::<Mutex<_>>::default());
        let locked = Counting {
            layer: linear(vb.pp("locked"))?,
            shared: shared.clone(),
        };
        Ok(Entangled {
            tied: own.clone(),
            own,
            shared,
            locked,
            free: linear(vb.pp("free"))?,
        })
    };
    let construct = |vb: VarBuilder| chain(vb, entangled);
    let (_gpus, folder) = (machine(3, GIB), checkpoint(construct));
    let description = within(&folder, PLENTY).describe(construct).unwrap();
    let children = description.units()[0]
        .children
        .iter()
        .map(|child| child.name.as_str());
    assert_eq!(Vec::from_iter(children), ["layers.0.free"]);
    let pinned =
        within(&folder, PLENTY).device_map(r#"{"": 0, "layers.0.locked": 1}"#.parse().unwrap());
    assert_fails(pinned.load(construct), "layers.0.locked");
}

#[test]
fn a_declaration_changes_no_list_and_no_plan_that_fits() {
    assert_eq!(Chain::<Bare>::no_split_modules(), ["Bare"]);
    let (declared, plain) = (
        |vb: VarBuilder| chain(vb, bare),
        |vb: VarBuilder| chain(vb, Block::new),
    );
    let loader = within(checkpoint(plain), "0=1GiB,1=1GiB");
    assert_eq!(
        loader.plan(declared).unwrap().to_json(),
        loader.plan(plain).unwrap().to_json()
    );
}

#[test]
fn a_save_has_what_was_written_to_children_wherever_they_are() {
    let (_gpus, folder) = (machine(3, GIB), checkpoint(Mixture::new));
    let outputs = [ON_ONE, DEALS[1], DEALS[3]].map(|deal| {
        let model = loader(&folder, Mixture::new, deal)
            .load(Mixture::new)
            .unwrap();
        for expert in &model.layers[1].experts[..3] {
            let weight = expert.up.weight();
            weight.slice_set(&(weight * 2.).unwrap(), 0, 0).unwrap();
        }
        let (saved, run) = (TempDir::new().unwrap(), |model: &Mixture| {
            bits(&model.forward(&rows(1), &[0, 1, 2]).unwrap())
        });
        model.save(saved.path()).unwrap();
        let again = within(&saved, "0=1GiB").load(Mixture::new).unwrap();
        assert_eq!(run(&again), run(&model));
        run(&again)
    });
    assert!(outputs.iter().all(|output| *output == outputs[0]));
}

#[test]
fn a_stored_plan_that_cuts_inside_layers_is_followed() {
    let (gpus, folder) = (machine(3, GIB), checkpoint(Mixture::new));
    let stored = loader(&folder, Mixture::new, DEALS[0])
        .plan(Mixture::new)
        .unwrap()
        .to_json();
    let model = Loader::open(&folder)
        .unwrap()
        .replay(Plan::from_json(&stored).unwrap())
        .load(Mixture::new)
        .unwrap();
    assert!(gpus.report().gpu(1).live > 100 * gpus.report().gpu(0).live);
    model.forward(&rows(1), &[3]).unwrap();
    let (layer, expert) = (&model.layers[1], &model.layers[1].experts[0]);
    let places = [model.device_of(layer), model.device_of(expert)].map(|it| it.unwrap().location());
    assert_eq!(places, [0, 1].map(|gpu_id| DeviceLocation::Cuda { gpu_id }));
}

#[derive(Shardable)]
#[shard(residual)]
struct Wide {
    #[shard(apart)]
    gate: Linear,
    #[shard(apart)]
    up: Linear,
    #[shard(apart)]
    down: Linear,
    mix: Linear,
}

#[shardable]
impl Module for Wide {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let mixed = self.mix.forward(x)?;
        x + (mixed.apply(&self.gate)?.silu()? * mixed.apply(&self.up)?)?.apply(&self.down)?
    }
}

#[test]
fn a_layer_of_one_and_a_half_gpus_runs_on_four_with_no_offload() {
    // Each projection has 1 MiB.
    let wide = |vb: VarBuilder| {
        let [gate, up] = ["gate", "up"].map(|name| linear_no_bias(64, 4096, vb.pp(name)));
        let (down, mix) = (
            linear_no_bias(4096, 64, vb.pp("down"))?,
            linear_no_bias(64, 64, vb.pp("mix"))?,
        );
        Ok(Wide {
            gate: gate?,
            up: up?,
            down,
            mix,
        })
    };
    let construct = |vb: VarBuilder| {
        Ok(Chain {
            layers: list(1, vb.pp("layers"), wide)?,
        })
    };
    let (folder, x) = (
        checkpoint(construct),
        Tensor::ones((1, 64), DType::F32, &Device::Cpu).unwrap(),
    );
    let expected = {
        let _gpus = machine(1, GIB);
        bits(
            &Loader::open(&folder)
                .unwrap()
                .load(construct)
                .unwrap()
                .forward(&x)
                .unwrap(),
        )
    };
    let gpus = machine(4, 2 * MIB);
    let model = Loader::open(&folder).unwrap().load(construct).unwrap();
    gpus.reset();
    assert_eq!(bits(&model.forward(&x).unwrap()), expected);
    assert!(gpus.report().uploads().bytes < 1024, "{}", model.plan());
}

#[test]
fn a_profile_sees_a_layer_with_children_as_one_call() {
    let _gpus = machine(1, GIB);
    let (declared, plain) = (
        |vb: VarBuilder| chain(vb, bare),
        |vb: VarBuilder| chain(vb, Block::new),
    );
    let (loader, workloads) = (
        Loader::open(checkpoint(plain)).unwrap(),
        [Workload::inference(1, 2)],
    );
    let profile = loader
        .measure(declared, &workloads, |model, _| model.forward(&input()))
        .unwrap();
    let plan = loader
        .profile(profile)
        .workload(workloads[0])
        .plan(declared)
        .unwrap();
    let usage = plan.device(Place::Gpu(0)).unwrap();
    assert!(
        usage.activations > 0 && usage.retained < usage.activations,
        "{plan}"
    );
}

#[test]
fn the_kit_tries_the_children_apart() {
    let (_gpus, folder) = (machine(2, GIB), checkpoint(Mixture::new));
    let kit = Kit::new(Loader::open(&folder).unwrap(), Mixture::new, |model| {
        model.forward(&rows(2), &[1, 8])
    });
    let counts =
        [kit.every_cut(), kit.cpu_offload(), kit.disk_offload()].map(|it| it.unwrap().compared);
    assert_eq!(counts, [2 + 1, 2 + 1, 2 * (2 + 1)]);
}
