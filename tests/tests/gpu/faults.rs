//! Hardware that misbehaves, and memory that runs out.

use candle_core::{DType, Device, Module, Result, Tensor};
use candle_nn::{Linear, VarBuilder};
use shardable::nn::Int8;
use shardable::{Loader, MaxMemory, Place, Shardable, Workload, shardable};
use shardable_simulator::Fault;
use shardable_tests::gpus::{GIB, Setup, devices, machine, take};
use shardable_tests::toy::{Tower, bits, chain, checkpoint, dealt, list, pinned};

const MIB: u64 = 1 << 20;

#[test]
fn a_link_that_fails_or_delivers_zeros_is_replaced_by_the_host() {
    for fault in [
        Fault::CopyFails { from: 0, to: 1 },
        Fault::CopyDeliversZeros { from: 0, to: 1 },
    ] {
        let gpus = machine(2, GIB);
        gpus.inject(fault);
        let model = dealt(Tower::new, 2);
        assert_eq!(
            bits(model.head.weight()),
            bits(model.embed.embeddings()),
            "the copy of the tied table"
        );
        gpus.reset();
        model.forward(&Tower::ids()).unwrap();
        assert_eq!(gpus.report().between(0, 1).count, 0);
        assert_eq!(
            gpus.report().between(1, 0).count,
            3,
            "the sound direction stays direct"
        );
    }
}

#[test]
fn a_gpu_that_reports_no_free_memory_is_left_out() {
    let gpus = machine(2, GIB);
    let folder = checkpoint(Tower::new);
    let loader = Loader::open(&folder).unwrap();
    gpus.inject(Fault::ProbeReturnsZero { gpu: 0 });
    let plan = loader.plan(Tower::new).unwrap();
    assert!(
        plan.units()
            .iter()
            .all(|unit| unit.executes == Place::Gpu(1)),
        "{plan}"
    );

    gpus.inject(Fault::ProbeReturnsZero { gpu: 1 });
    let error = loader.plan(Tower::new).unwrap_err().to_string();
    assert!(
        error.contains("no free memory") && error.contains("max_memory"),
        "{error}"
    );
    loader
        .max_memory(MaxMemory::new().gpu(0, GIB))
        .load(Tower::new)
        .unwrap();
}

#[test]
fn a_budget_for_an_absent_gpu_is_refused() {
    let _gpus = machine(2, GIB);
    let folder = checkpoint(Tower::new);
    let error = Loader::open(&folder)
        .unwrap()
        .max_memory(MaxMemory::new().gpu(2, GIB))
        .load(Tower::new)
        .unwrap_err();
    assert!(
        error
            .to_string()
            .contains("uses GPU 2, but this machine shows 2"),
        "{error}"
    );
}

#[derive(Shardable)]
#[shard(split)]
struct Wide {
    layers: Vec<Linear>,
}

#[shardable]
impl Wide {
    /// Four layers of 4 MiB.
    fn new(vb: VarBuilder) -> Result<Self> {
        Ok(Self {
            layers: list(4, vb.pp("layers"), |vb| {
                Ok(Linear::new(vb.get((1024, 1024), "weight")?, None))
            })?,
        })
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.layers
            .iter()
            .try_fold(x.clone(), |x, layer| layer.forward(&x))
    }
}

#[test]
fn running_out_of_memory_names_the_unit_and_frees_what_was_loaded() {
    let taken = GIB - 10 * MIB;
    let gpus = take(Setup::new(&[GIB]).compute(true).overhead(taken));
    let folder = checkpoint(Wide::new);
    let error = Loader::open(&folder)
        .unwrap()
        .max_memory(MaxMemory::new().gpu(0, GIB))
        .load(Wide::new)
        .unwrap_err();
    assert_eq!(error.kind(), shardable::ErrorKind::OutOfMemory);
    assert_eq!(
        (error.place(), error.unit(), error.budget()),
        (Some(shardable::Place::Gpu(0)), Some("layers.2"), Some(GIB))
    );
    let error = error.to_string();
    assert!(
        error.contains("GPU 0 ran out of memory while loading `layers.2`")
            && error.contains("1.00 GiB"),
        "{error}"
    );
    assert_eq!(gpus.report().gpu(0).live, taken);
}

#[test]
fn an_argument_that_does_not_fit_is_an_error_of_the_call() {
    let _gpus = machine(1, 20 * MIB);
    let model = Loader::open(checkpoint(Wide::new))
        .unwrap()
        .load(Wide::new)
        .unwrap();
    let error = model
        .forward(&Tensor::zeros((4096, 1024), DType::F32, &Device::Cpu).unwrap())
        .unwrap_err();
    assert!(error.to_string().contains("OUT_OF_MEMORY"), "{error}");
}

#[test]
fn a_model_can_be_dropped_on_a_thread_that_never_used_a_gpu() {
    let gpus = machine(2, GIB);
    let before = gpus.report().gpu(1).live;
    let model = dealt(Tower::new, 2);
    std::thread::spawn(move || drop(model)).join().unwrap();
    assert_eq!(gpus.report().gpu(1).live, before);
}

#[test]
fn loading_and_running_order_every_copy_after_its_source() {
    let gpus = machine(3, GIB);
    let model = dealt(Tower::new, 3);
    bits(&model.forward(&Tower::ids()).unwrap());
    assert_eq!(gpus.take_races(), [""; 0]);
}

#[test]
fn gradients_avoid_a_broken_link_too() {
    let gpus = machine(2, GIB);
    gpus.inject(Fault::CopyDeliversZeros { from: 1, to: 0 });
    let folder = checkpoint(Tower::new);
    let loader = pinned(&folder, Tower::new, |unit| Place::Gpu(unit / 4));
    let model = loader
        .trainable(|name| name.starts_with("layers.0."))
        .load(Tower::new)
        .unwrap();
    gpus.reset();
    let gradients = model
        .forward(&Tower::ids())
        .unwrap()
        .sum_all()
        .unwrap()
        .backward()
        .unwrap();
    assert!(
        model
            .vars()
            .iter()
            .all(|variable| gradients.get(variable).is_some())
    );
    let report = gpus.report();
    assert_eq!(
        (report.between(0, 1).count, report.between(1, 0).count),
        (1, 0)
    );
}

#[test]
fn a_quantized_layer_takes_an_input_on_the_callers_own_handle() {
    let _gpus = machine(1, GIB);
    let construct = |vb: VarBuilder| chain(vb, |vb| shardable::nn::linear(64, 64, vb));
    let model = Loader::open(checkpoint(construct))
        .unwrap()
        .quantize(Int8::new())
        .load(construct)
        .unwrap();
    let output_on = |device| {
        bits(
            &model
                .forward(&Tensor::ones((1, 64), DType::F32, device).unwrap())
                .unwrap(),
        )
    };
    let [own] = devices();
    assert_eq!(output_on(&own), output_on(model.input_device()));
}

#[test]
fn probed_budgets_keep_a_reserve_and_headroom_adds_to_a_workload() {
    let _gpus = take(Setup::new(&[24 * GIB, GIB]).compute(false));
    let loader = Loader::open(checkpoint(Tower::new))
        .unwrap()
        .workload(Workload::inference(1, 4));
    let gpus = |loader: Loader| -> Vec<_> {
        loader
            .plan(Tower::new)
            .unwrap()
            .devices()
            .iter()
            .map(|gpu| (gpu.budget / MIB, gpu.headroom / MIB))
            .collect()
    };
    assert_eq!(gpus(loader.clone()), [(24064, 0), (960, 0)]);
    assert_eq!(gpus(loader.headroom(0.25)), [(24064, 6016), (960, 240)]);
}
