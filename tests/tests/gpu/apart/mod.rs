//! A child of a whole layer lives elsewhere: its arguments go there, and its result comes back.

mod calls;
mod plans;
mod state;

use candle_core::{Module, Result, Tensor};
use candle_nn::{Linear, VarBuilder};
use shardable::{Loader, Place, Shardable, shardable};
use shardable_tests::gpus::{GIB, machine};
use shardable_tests::mixture::{pinned_apart, within};
use shardable_tests::toy::{Construct, bits, checkpoint, linear};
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

/// It has no tensor of its own.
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
