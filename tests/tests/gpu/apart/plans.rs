//! Which children a plan puts elsewhere, and what profiles and the kit make of them.

use std::sync::{Arc, Mutex};

use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{DType, Device, DeviceLocation, Module, Result, Tensor};
use candle_nn::{Linear, VarBuilder, linear_no_bias};
use shardable::testing::Kit;
use shardable::{Loader, Place, Plan, Shardable, Workload, shardable};
use shardable_tests::gpus::{GIB, MIB, assert_fails, devices, machine};
use shardable_tests::mixture::{Mixture, rows, within};
use shardable_tests::toy::{Block, Chain, bits, chain, checkpoint, dealt, input, linear, list};

use super::{Bare, DEALS, PLENTY, bare, loader};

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
struct ExpertsFirst {
    #[shard(apart)]
    experts: Arc<QTensor>,
    own: Linear,
}

#[test]
fn a_layer_runs_where_its_own_weights_are_although_a_quantized_child_comes_first() -> Result<()> {
    let _gpus = machine(2, GIB);
    let (model, [own, other]) = (dealt(Block::new, 1), devices());
    let ones = |device| Tensor::ones((2, 32), DType::F32, device);
    let layer = ExpertsFirst {
        experts: Arc::new(QTensor::quantize_onto(
            &ones(&Device::Cpu)?,
            GgmlDType::Q8_0,
            &other,
        )?),
        own: Linear::new(ones(&own)?, None),
    };
    assert_eq!(shardable::device_of(&layer)?.location(), own.location());
    let found = model.device_of(&Chain {
        layers: vec![layer],
    });
    assert_eq!(found.map(|it| it.location()), Some(own.location()));
    Ok(())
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
