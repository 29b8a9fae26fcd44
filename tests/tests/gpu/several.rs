//! Several models on one set of GPUs.

use candle_core::{DType, Device, Result, Tensor};
use candle_nn::VarBuilder;
use serde_json::json;
use shardable::{Description, Loaded, Loader, Place, Planner, Workload};
use shardable_models::llama::{Cache, Config, Llama};
use shardable_tests::golden::Model;
use shardable_tests::gpus::{GIB, MIB, accounting_machine, machine};
use shardable_tests::sparse::sparse_checkpoint;
use shardable_tests::toy::{Tower, bits, chain, checkpoint, input, linear};

const LENGTH: usize = 3072;

fn run(model: &Loaded<Llama>, length: usize) -> Result<Tensor> {
    let ids = Tensor::zeros((1, length), DType::U32, &Device::Cpu)?;
    model.hidden_states(&ids, None, &mut Cache::default())
}

#[test]
fn a_second_load_leaves_the_first_models_room_for_as_long_as_that_lives() -> Result<()> {
    let _gpus = accounting_machine(1, 6 * GIB);
    let folder = sparse_checkpoint("llama-3.2-1b");
    let load = |loader: Loader| loader.load(|vb| Llama::build(folder.path(), vb));
    let loader = Loader::open(&folder)?;
    let first = load(loader.clone().workload(Workload::inference(1, LENGTH)))?;
    let usage = first.plan().device(Place::Gpu(0)).unwrap();
    assert!(
        usage.peak + usage.weights > 6 * GIB && usage.weights < 3 * GIB,
        "{usage:?}"
    );

    for second in [
        loader.clone(),
        loader.clone().max_memory("0=6GiB".parse().unwrap()),
    ] {
        let error = load(second).err().unwrap();
        assert!(
            error.shortfall().is_some() && error.to_string().contains("already loaded"),
            "{error}"
        );
    }
    let offloaded = load(
        loader
            .clone()
            .max_memory("0=6GiB,disk=8GiB".parse().unwrap()),
    )?;
    run(&offloaded, 4)?;
    run(&first, LENGTH)?;

    drop((first, offloaded));
    let both = [load(loader.clone())?, load(loader)?];
    both.iter().try_for_each(|model| run(model, 4).map(drop))
}

#[test]
fn models_that_are_planned_together_each_load_their_part() -> Result<()> {
    let gpus = machine(3, GIB);
    let layers = |vb: VarBuilder| chain(vb, linear);
    let folders = [checkpoint(Tower::new), checkpoint(layers)];
    let [tower, stack] = [Loader::open(&folders[0])?, Loader::open(&folders[1])?];
    let all = [
        ("tower", tower.describe(Tower::new)?),
        ("stack", stack.describe(layers)?),
    ];
    let all = Description::together(all).unwrap();
    let plan = Planner::new(&all, "3x1GiB".parse().unwrap())
        .plan()
        .unwrap();
    let first = tower
        .clone()
        .replay(plan.part("tower").unwrap())
        .load(Tower::new)?;
    let second = stack
        .clone()
        .replay(plan.part("stack").unwrap())
        .load(layers)?;
    for gpu in 0..3 {
        assert_eq!(
            gpus.report().gpu(gpu).live,
            plan.device(Place::Gpu(gpu)).unwrap().weights
        );
    }
    let one = |loader: Loader| loader.max_memory("0=1GiB".parse().unwrap());
    let expected = one(tower).load(Tower::new)?.forward(&Tower::ids())?;
    assert_eq!(bits(&first.forward(&Tower::ids())?), bits(&expected));
    let expected = one(stack).load(layers)?.forward(&input())?;
    assert_eq!(bits(&second.forward(&input())?), bits(&expected));
    Ok(())
}

#[test]
fn a_model_whose_heads_are_narrower_than_its_estimate_guessed_keeps_its_room_too() -> Result<()> {
    let config = |inner: usize| -> Config {
        let sizes = json!({"model_type": "llama", "vocab_size": 32, "hidden_size": 192, "intermediate_size": inner,
            "num_hidden_layers": 1, "num_attention_heads": 6, "max_position_embeddings": 2048});
        serde_json::from_value(sizes).unwrap()
    };
    let load = |inner, configure: fn(Loader) -> Loader| {
        let construct = |vb: VarBuilder| Llama::new(&config(inner), vb);
        let folder = checkpoint(construct);
        configure(Loader::open(&folder)?).load(construct)
    };
    let _gpus = accounting_machine(1, 72 * MIB);
    let first = load(64, |loader| loader.workload(Workload::inference(1, 1024)))?;
    let mut others = Vec::new();
    let refusal = loop {
        match load(1024, |loader| loader) {
            Ok(other) => others.push(other),
            Err(error) => break error,
        }
    };
    assert!(refusal.shortfall().is_some(), "{refusal}");
    run(&first, 1024).map(drop)
}
