//! Offloaded weights reach the GPU intact and in time.

use candle_core::{Result, Tensor};
use candle_nn::{Linear, VarBuilder};
use shardable::{Place, Shardable, shardable};
use shardable_tests::gpus::{GIB, machine};
use shardable_tests::toy::{Tower, bits, checkpoint, linear, list, pinned, plain};

/// A layer whose output is a view of its weight.
#[derive(Shardable)]
#[shard(no_split)]
struct Echo(Linear);

impl Echo {
    fn rows(&self, count: usize) -> Result<Tensor> {
        self.0.weight().narrow(0, 0, count)
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Echoes {
    layers: Vec<Echo>,
}

#[shardable]
impl Echoes {
    fn new(vb: VarBuilder) -> Result<Self> {
        Ok(Self {
            layers: list(7, vb.pp("layers"), |vb| linear(vb).map(Echo))?,
        })
    }

    fn rows(&self, count: usize) -> Result<Vec<Tensor>> {
        self.layers.iter().map(|layer| layer.rows(count)).collect()
    }
}

#[test]
fn each_layer_sees_its_own_weights_from_several_threads_with_no_race() {
    let gpus = machine(1, GIB);
    let folder = checkpoint(Echoes::new);
    let all = |model: &Echoes| -> Vec<_> { model.rows(3).unwrap().iter().map(bits).collect() };
    let expected = all(&plain(&folder, Echoes::new));
    for tiers in [[Place::Cpu; 2], [Place::Disk; 2], [Place::Cpu, Place::Disk]] {
        let place = |unit: usize| {
            if unit == 0 {
                Place::Gpu(0)
            } else {
                tiers[unit / 4]
            }
        };
        let model = pinned(&folder, Echoes::new, place)
            .load(Echoes::new)
            .unwrap();
        assert!(
            model.plan().units()[1..]
                .iter()
                .all(|unit| unit.stored != unit.executes),
            "{}",
            model.plan()
        );
        std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| (0..5).for_each(|_| assert_eq!(all(&model), expected)));
            }
        });
    }
    let races = gpus.take_races();
    assert!(races.is_empty(), "{races:?}");
}

#[test]
fn offloaded_units_can_compute_on_the_cpu_instead() {
    let gpus = machine(1, GIB);
    let folder = checkpoint(Tower::new);
    let place = |unit| match unit {
        2 | 3 => Place::Cpu,
        4..=6 => Place::Disk,
        _ => Place::Gpu(0),
    };
    let model = pinned(&folder, Tower::new, place)
        .compute_on_cpu(true)
        .load(Tower::new)
        .unwrap();
    assert!(
        model.layers[1..]
            .iter()
            .all(|layer| model.device_of(layer).unwrap().is_cpu())
    );
    gpus.reset();
    assert!(model.forward(&Tower::ids()).unwrap().device().is_cuda());
    assert_eq!(gpus.report().gpu(0).downloads.count, 1);
}
