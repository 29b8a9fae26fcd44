//! Every reference model passes the public test kit, and a faulty model does not.

use candle_core::{Device, Module, Result, Tensor};
use candle_nn::{Linear, VarBuilder, linear_no_bias};
use shardable::testing::Kit;
use shardable::{Loader, Shardable, shardable};
use shardable_models::llama::Llama;
use shardable_tests::for_each_golden;
use shardable_tests::golden::{Model, Tensors, distance, folder, kit, load, reference};
use shardable_tests::gpus::{Fault, GIB, accounting_machine, machine};
use shardable_tests::toy::{Tower, checkpoint};

/// A reference model's inputs, with two tokens to generate instead of eight.
fn brief_inputs(name: &str) -> Tensors {
    let mut inputs = reference(name);
    if let Some(tokens) = inputs.get_mut("greedy_tokens") {
        *tokens = tokens.narrow(1, 0, 2).unwrap();
    }
    inputs
}

fn passes_the_kit<M: Model>(name: &str) {
    let _gpus = machine(2, GIB);
    let (folder, inputs) = (folder(name), brief_inputs(name));
    let description = Loader::open(&folder)
        .unwrap()
        .describe(|vb| M::build(&folder, vb))
        .unwrap();
    let children = || description.units().iter().flat_map(|unit| &unit.children);
    let report = kit::<M>(&folder, &inputs).all().unwrap();
    // A cut after each unit but the last, and two plans for each of the three kinds of offload.
    // Children go to another GPU and to host memory, and to disk for the GPU and for the CPU.
    let apart = 2 * usize::from(children().next().is_some())
        + 2 * usize::from(children().any(|it| !it.in_memory));
    let plans = description.units().len() - 1 + 6 + apart;
    assert_eq!((report.plans, report.compared), (plans, plans));
}
for_each_golden!(passes_the_kit);

#[test]
fn pytorch_files_give_the_values_of_their_safetensors_split_and_offloaded() {
    let _gpus = machine(2, GIB);
    let (files, inputs) = (folder("../pytorch/llama"), brief_inputs("llama-tied"));
    let [ours, theirs] = [&files, &folder("llama-tied")].map(|folder| {
        load::<Llama>(folder, |loader| loader)
            .outputs(&inputs)
            .unwrap()
    });
    for ((key, ours), (_, theirs)) in ours.iter().zip(&theirs) {
        assert_eq!(distance(ours, theirs), 0., "{key}");
    }
    let report = kit::<Llama>(&files, &inputs).all().unwrap();
    assert_eq!(report.compared, report.plans);
}

fn takes_its_inputs_from_any_device<M: Model>(name: &str) {
    let _gpus = machine(3, GIB);
    let model = load::<M>(&folder(name), |loader| loader);
    let expected = model.outputs(&brief_inputs(name)).unwrap();
    let mut inputs: Vec<_> = brief_inputs(name).into_iter().collect();
    inputs.sort_by(|a, b| a.0.cmp(&b.0));
    let devices = shardable_tests::gpus::devices::<3>();
    for shift in 0..3 {
        let scattered = (inputs.iter().enumerate()).map(|(i, (key, input))| {
            (
                key.clone(),
                input.to_device(&devices[(i + shift) % 3]).unwrap(),
            )
        });
        let outputs = model.outputs(&scattered.collect()).unwrap();
        for ((key, output), (_, expected)) in outputs.iter().zip(&expected) {
            assert_eq!(distance(output, expected), 0., "{key}");
        }
    }
}
for_each_golden!(takes_its_inputs_from_any_device);

#[derive(Shardable)]
#[shard(split)]
struct Pair {
    first: Linear,
    second: Linear,
}

#[shardable]
impl Pair {
    fn new(vb: VarBuilder) -> Result<Self> {
        let project = |layer| {
            linear_no_bias(
                32,
                32,
                vb.pp(format!("model.layers.{layer}.self_attn.q_proj")),
            )
        };
        Ok(Self {
            first: project(0)?,
            second: project(1)?,
        })
    }

    fn forward(&self, xs: &Tensor) -> Result<(Tensor, Tensor)> {
        Ok((self.first.forward(xs)?, self.second.forward(xs)?))
    }
}

fn faulty_kit() -> Kit<'static, Pair> {
    Kit::new(
        Loader::open(folder("llama-tied")).unwrap(),
        Pair::new,
        |model| {
            let (first, second) = model.forward(&Tensor::new(&[[1f32; 32]], &Device::Cpu)?)?;
            first + second
        },
    )
}

#[test]
fn the_kit_names_the_cut_that_fails() {
    let _gpus = machine(2, GIB);
    let failure = faulty_kit().every_cut().unwrap_err().to_string();
    let cut = "cut between `model.layers.0.self_attn.q_proj` and `model.layers.1.self_attn.q_proj`";
    assert!(
        failure.starts_with(&format!("{cut}: device mismatch in add")),
        "{failure}"
    );
}

#[test]
fn the_kit_does_not_pass_with_nothing_to_check() {
    {
        let _gpus = machine(1, GIB);
        assert!(
            faulty_kit()
                .every_cut()
                .unwrap_err()
                .to_string()
                .contains("it has 1")
        );
    }
    let _gpus = machine(2, GIB);
    let build = |vb: VarBuilder| linear_no_bias(32, 96, vb.pp("lm_head"));
    let loader = Loader::open(folder("llama-untied")).unwrap();
    let kit = Kit::new(loader, build, |model| Ok(model.weight().clone()));
    assert!(
        kit.every_cut()
            .unwrap_err()
            .to_string()
            .contains("cannot be cut anywhere")
    );
}

/// The failure of the check of every cut, where `fault` starts once a model has loaded. The loader
/// would have routed around a link that was faulty before.
fn failure_under(fault: Fault) -> String {
    let (gpus, folder) = (machine(2, GIB), checkpoint(Tower::new));
    let check = |is_faulty: bool| {
        let run = |model: &mut Tower| {
            if is_faulty && gpus.report().gpu(1).live > 0 {
                gpus.inject(fault);
            }
            model.forward(&Tower::ids())
        };
        Kit::new(Loader::open(&folder).unwrap(), Tower::new, run).every_cut()
    };
    check(false).unwrap();
    check(true).unwrap_err().to_string()
}

#[test]
fn a_copy_that_delivers_wrong_bytes_fails_the_kit_by_its_values() {
    let failure = failure_under(Fault::CopyDeliversZeros { from: 0, to: 1 });
    assert!(
        failure.starts_with("cut between `embed` and `layers.0`: element 0 of output 0 is"),
        "{failure}"
    );
}

#[test]
fn a_transfer_with_its_ordering_removed_fails_the_kit_as_a_race() {
    let failure = failure_under(Fault::WaitsAreIgnored { gpu: 1 });
    assert!(
        failure.starts_with("cut between `embed` and `layers.0`: a race: "),
        "{failure}"
    );
}

#[test]
fn the_kit_says_when_it_could_not_compare_values() {
    let (_gpus, folder) = (accounting_machine(2, GIB), checkpoint(Tower::new));
    let run = |model: &mut Tower| model.forward(&Tower::ids());
    let report = Kit::new(Loader::open(&folder).unwrap(), Tower::new, run)
        .all()
        .unwrap();
    assert_eq!((report.plans, report.compared), (13, 2));
    assert!(
        report.to_string().contains("only shapes were") && report.to_string().contains("--compute")
    );
}
