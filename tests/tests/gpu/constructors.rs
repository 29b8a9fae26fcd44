//! What constructors share, compute, transform and hide ends up on the right GPU.

use std::sync::{Arc, Mutex};

use candle_core::{DType, Device, DeviceLocation, Module, ModuleT, Result, Tensor};
use candle_nn::{BatchNorm, Func, GroupNorm, Linear, Sequential, VarBuilder};
use shardable::{Loader, Place, Shardable, shardable};
use shardable_tests::gpus::{GIB, machine};
use shardable_tests::toy::{
    Chain, Tower, WIDTH, bits, chain, checkpoint, dealt, input, linear, pinned, plain,
};

#[derive(Shardable)]
struct Rope {
    table: Tensor,
}

#[derive(Shardable)]
#[shard(no_split)]
struct Rotating {
    linear: Linear,
    rope: Arc<Rope>,
    device: Device,
}

impl Module for Rotating {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        (self.linear.forward(x)? + self.rope.table.narrow(0, 0, 2)?)?
            + Tensor::ones((2, WIDTH), DType::F32, &self.device)?
    }
}

#[test]
fn a_shared_table_gets_one_copy_per_device_and_is_planned_so() {
    let gpus = machine(2, GIB);
    let construct = |vb: VarBuilder| {
        let rope = Arc::new(Rope {
            table: Tensor::ones((1 << 16, WIDTH), DType::F32, vb.device())?,
        });
        chain(vb, |vb| {
            Ok(Rotating {
                device: vb.device().clone(),
                linear: linear(vb)?,
                rope: rope.clone(),
            })
        })
    };
    let before = gpus.report();
    let model = dealt(construct, 2);
    for gpu in 0..2 {
        let held = gpus.report().gpu(gpu).live - before.gpu(gpu).live;
        assert!(
            (2 << 20..3 << 20).contains(&held),
            "GPU {gpu} holds {held} bytes"
        );
        assert!((2 << 20..3 << 20).contains(&model.plan().device(Place::Gpu(gpu)).unwrap().peak));
    }
    model.forward(&input()).unwrap();
}

#[test]
fn tied_weights_that_a_map_separates_are_copied() {
    let _gpus = machine(2, GIB);
    let model = dealt(Tower::new, 2);
    let (table, head) = (model.embed.embeddings(), model.head.weight());
    assert_ne!(table.device().location(), head.device().location());
    assert_eq!(bits(table), bits(head));
    model.forward(&Tower::ids()).unwrap();
}

#[test]
fn a_tied_variable_stays_one_across_devices() {
    let _gpus = machine(2, GIB);
    let folder = checkpoint(Tower::new);
    let loader = pinned(&folder, Tower::new, |unit| Place::Gpu(unit % 2))
        .trainable(|name| name == "embed.weight");
    let model = loader.load(Tower::new).unwrap();
    let [table] = &model.vars()[..] else {
        panic!("the table is not one variable")
    };
    let through_head = model.head.weight().sum_all().unwrap().backward().unwrap();
    assert_eq!(
        through_head.get(table).unwrap().device().location(),
        table.device().location()
    );

    table.set(&table.ones_like().unwrap()).unwrap();
    model.forward(&Tower::ids()).unwrap();
    assert_ne!(
        model.head.weight().device().location(),
        table.device().location()
    );
    assert_eq!(bits(model.head.weight()), bits(table));
}

#[test]
fn weights_that_meet_a_table_in_the_constructor_load() {
    let _gpus = machine(2, GIB);
    let construct = |vb: VarBuilder| {
        chain(vb, |vb| {
            let halves = [
                vb.get((WIDTH / 2, WIDTH), "a")?,
                vb.get((WIDTH / 2, WIDTH), "b")?,
            ];
            Ok(Linear::new(
                (Tensor::cat(&halves, 0)? + Tensor::eye(WIDTH, DType::F32, vb.device())?)?,
                None,
            ))
        })
    };
    let folder = checkpoint(construct);
    let model = pinned(&folder, construct, |unit| Place::Gpu(unit % 2))
        .load(construct)
        .unwrap();
    model.forward(&input()).unwrap();
    assert_eq!(model.plan().units()[3].weights, (4 * WIDTH * WIDTH) as u64);
    assert_eq!(
        bits(model.layers[3].weight()),
        bits(plain(&folder, construct).layers[3].weight())
    );
}

#[derive(Shardable)]
#[shard(no_split)]
struct Hiding {
    linear: Linear,
    group: GroupNorm,
    batch: BatchNorm,
    closure: Func<'static>,
}

impl Module for Hiding {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let x = self.linear.forward(x)?.unsqueeze(2)?.apply(&self.group)?;
        self.batch
            .forward_t(&x, false)?
            .squeeze(2)?
            .apply(&self.closure)
    }
}

fn closure(vb: VarBuilder) -> Result<Func<'static>> {
    let inner = linear(vb)?;
    Ok(Func::new(move |x| inner.forward(x)))
}

#[test]
fn hidden_weights_go_with_the_unit_around_them_and_are_counted() {
    let _gpus = machine(4, GIB);
    let model = dealt(
        |vb: VarBuilder| {
            chain(vb, |vb| {
                Ok(Hiding {
                    closure: closure(vb.pp("closure"))?,
                    linear: linear(vb.pp("linear"))?,
                    group: candle_nn::group_norm(2, WIDTH, 1e-5, vb.pp("group"))?,
                    batch: candle_nn::batch_norm(WIDTH, 1e-5, vb.pp("batch"))?,
                })
            })
        },
        4,
    );
    model.forward(&input()).unwrap();
    assert_eq!(
        model.plan().units()[2].weights,
        4 * (2 * WIDTH * WIDTH + 6 * WIDTH) as u64
    );
}

#[test]
fn closures_are_called_on_the_devices_of_their_weights() {
    let _gpus = machine(4, GIB);
    let model = dealt(|vb: VarBuilder| chain(vb, closure), 4);
    let cloned = Chain {
        layers: model.layers.clone(),
    };
    for chain in [&*model, &cloned] {
        assert_eq!(
            chain.forward(&input()).unwrap().device().location(),
            DeviceLocation::Cuda { gpu_id: 3 }
        );
    }
    assert_eq!(
        model.device_of(&model.layers[2]).unwrap().location(),
        DeviceLocation::Cuda { gpu_id: 2 }
    );
}

#[derive(Shardable)]
#[shard(residual)]
struct Skipping(Sequential);

impl Module for Skipping {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.0.forward(x)? + x
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Hidden {
    first: Skipping,
    middle: Linear,
    last: Skipping,
}

#[shardable]
impl Hidden {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.apply(&self.first)?.apply(&self.middle)?.apply(&self.last)
    }
}

#[test]
fn hidden_weights_are_placed_whatever_their_names() {
    let _gpus = machine(3, GIB);
    let construct = |vb: VarBuilder| {
        let skipping =
            |name| linear(vb.pp(name)).map(|layer| Skipping(candle_nn::seq().add(layer)));
        Ok(Hidden {
            last: skipping("a")?,
            first: skipping("b")?,
            middle: linear(vb.pp("c"))?,
        })
    };
    let model = dealt(construct, 3);
    let names: Vec<_> = model.plan().units().iter().map(|unit| &unit.name).collect();
    assert_eq!(names, ["b", "c", "a"]);
    let output = model.forward(&input()).unwrap();
    assert_eq!(
        output.device().location(),
        DeviceLocation::Cuda { gpu_id: 2 }
    );
}

#[test]
fn a_closure_may_capture_a_weight_combined_with_a_table() {
    let _gpus = machine(3, GIB);
    let construct = |vb: VarBuilder| {
        let table = Tensor::ones((WIDTH, WIDTH), DType::F32, vb.device())?;
        let fused = (table + vb.get((WIDTH, WIDTH), "last.weight")?)?;
        Ok(Hidden {
            first: Skipping(candle_nn::seq()),
            middle: linear(vb.pp("middle"))?,
            last: Skipping(candle_nn::seq().add(Linear::new(fused, None))),
        })
    };
    let output = dealt(construct, 3).forward(&input()).unwrap();
    assert_eq!(
        output.device().location(),
        DeviceLocation::Cuda { gpu_id: 1 }
    );
}

#[test]
fn a_layer_that_hides_everything_is_refused_on_several_devices() {
    let _gpus = machine(2, GIB);
    let construct = |vb: VarBuilder| chain(vb, |vb| candle_nn::group_norm(2, WIDTH, 1e-5, vb));
    let folder = checkpoint(construct);
    let error = Loader::open(&folder).unwrap().load(construct).unwrap_err();
    assert!(
        error
            .to_string()
            .contains("`layers.0` hides all its weights"),
        "{error}"
    );
}

#[derive(Shardable)]
#[shard(no_split)]
struct Sharing {
    linear: Linear,
    last: Arc<Mutex<Option<Tensor>>>,
}

impl Module for Sharing {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let x = self.linear.forward(x)?;
        self.last
            .lock()
            .unwrap()
            .replace(x.clone())
            .map_or(Ok(x.clone()), |last| last + x)
    }
}

#[test]
fn layers_that_share_a_lock_share_a_device() {
    let _gpus = machine(4, GIB);
    let construct = |vb: VarBuilder| {
        let shared = Arc::new(Mutex::new(None));
        chain(vb, |vb| {
            let last = if vb.prefix() == "layers.3" {
                Arc::default()
            } else {
                shared.clone()
            };
            Ok(Sharing {
                linear: linear(vb)?,
                last,
            })
        })
    };
    let model = Loader::open(checkpoint(construct))
        .unwrap()
        .load(construct)
        .unwrap();
    let places: Vec<_> = model
        .plan()
        .units()
        .iter()
        .map(|unit| unit.executes)
        .collect();
    assert!(
        places[0] == places[2] && places[2] != places[3],
        "{places:?}"
    );
    model.forward(&input()).unwrap();
}

#[test]
fn a_constructor_may_use_an_operation_that_needs_a_contiguous_weight() {
    let _gpus = machine(2, GIB);
    let construct = |vb: VarBuilder| {
        chain(vb, |vb| {
            let rows = vb.get((2, WIDTH), "rows")?;
            let choice = Tensor::zeros(WIDTH, DType::U32, rows.device())?;
            Ok(Linear::new(rows.index_select(&choice, 0)?, None))
        })
    };
    let model = dealt(construct, 2);
    assert_eq!(model.plan().units()[1].name, "layers.1");
    model.forward(&input()).unwrap();
}

#[test]
fn a_closure_may_keep_the_builder_and_read_weights_at_each_call() {
    let _gpus = machine(4, GIB);
    let folder = checkpoint(|vb: VarBuilder| chain(vb, linear));
    for holders in [&[2][..], &[1, 3]] {
        let construct = |vb: VarBuilder<'static>| {
            let layer = |at: usize| {
                let own = closure(vb.pp("layers").pp(at))?;
                let kept = holders.contains(&at).then(|| vb.pp("layers.0"));
                Ok(Func::new(move |x| match &kept {
                    Some(vb) => x
                        .apply(&own)?
                        .apply(&linear(vb.clone())?)?
                        .to_device(vb.device()),
                    None => x.apply(&own),
                }))
            };
            Ok(Chain {
                layers: (0..4).map(layer).collect::<Result<_>>()?,
            })
        };
        let model = Loader::open(&folder).unwrap().load(construct).unwrap();
        let units = model.plan().units();
        assert_eq!(units.chunk_by(|a, b| a.executes == b.executes).count(), 4);
        assert!(model.forward(&input()).unwrap().device().is_cuda());
    }
}

#[test]
fn a_model_may_have_the_lifetime_of_its_builder() {
    fn closure(vb: VarBuilder<'_>) -> Result<Func<'_>> {
        let layer = linear(vb)?;
        Ok(Func::new(move |x| layer.forward(x)))
    }
    let _gpus = machine(2, GIB);
    let folder = checkpoint(linear);
    let model = Loader::open(folder.path()).unwrap().load(closure).unwrap();
    let x = input().to_device(model.input_device()).unwrap();
    assert!(model.forward(&x).unwrap().device().is_cuda());
}

#[derive(Shardable)]
#[shard(split)]
struct Choosy {
    chain: Chain<Linear>,
    device: Device,
}

#[shardable]
impl Choosy {
    fn needs_mask(&self) -> bool {
        !self.device.is_cpu()
    }
}

#[test]
fn a_type_that_asks_for_its_devices_kind_gets_one_kind() {
    let _gpus = machine(2, GIB);
    let construct = |vb: VarBuilder| {
        Ok(Choosy {
            device: vb.device().clone(),
            chain: chain(vb, linear)?,
        })
    };
    assert!(dealt(construct, 2).needs_mask());

    let folder = checkpoint(construct);
    let mixed = pinned(&folder, construct, |unit| {
        [Place::Cpu, Place::Gpu(0)][unit % 2]
    })
    .max_memory("0=1GiB,cpu=1GiB".parse().unwrap());
    assert!(mixed.load(construct).unwrap().needs_mask());
    let error = mixed
        .compute_on_cpu(true)
        .load(construct)
        .unwrap_err()
        .to_string();
    assert!(error.contains("`Choosy` asks one device"), "{error}");
}

#[test]
fn a_unit_is_not_named_after_the_weights_of_another() {
    let _gpus = machine(4, GIB);
    // `layers[0]` has the weights under `layers.0` and `layers.1`, and so no prefix of its own.
    let construct = |vb: VarBuilder| {
        let pair = |at: usize| {
            let vb = vb.pp("layers");
            let weight = vb.pp(2 * at).get((WIDTH, WIDTH), "weight")?;
            Ok(Linear::new(
                weight,
                Some(vb.pp(2 * at + 1).get(WIDTH, "bias")?),
            ))
        };
        Ok(Chain {
            layers: (0..4).map(pair).collect::<Result<_>>()?,
        })
    };
    let model = dealt(construct, 4);
    for (gpu_id, layer) in model.layers.iter().enumerate() {
        assert_eq!(
            layer.weight().device().location(),
            DeviceLocation::Cuda { gpu_id }
        );
    }
}
