//! Training steps across GPUs.

use candle_core::{Device, Tensor};
use candle_nn::{AdamW, Optimizer, SGD};
use shardable::nn::Lora;
use shardable::{Loaded, Loader, MaxMemory, recompute};
use shardable_models::llama::{Cache, Llama};
use shardable_tests::blocks::{assert_attention_is_plain, assert_loss_is_plain};
use shardable_tests::for_each_golden;
use shardable_tests::golden::{Tensors, Trainable, distance, folder, load, reference};
use shardable_tests::gpus::{GIB, devices, machine};
use shardable_tests::training::{assert_same_gradients, disturb};

use super::{devices_used, train_one_step};

fn gives_every_parameter_a_gradient_on_its_own_gpu<M: Trainable>(name: &str) {
    let _gpus = machine(2, GIB);
    let inputs = reference(name);
    let model = load::<M>(&folder(name), |loader| loader.trainable(|_| true));
    let parameters = inputs
        .keys()
        .filter(|key| key.starts_with("gradient."))
        .count();
    assert_eq!(model.vars().len(), parameters);
    assert_eq!(train_one_step(&model, &inputs), 2);
}
for_each_golden!(trainable gives_every_parameter_a_gradient_on_its_own_gpu);

/// The loss and every gradient, in two steps of training. The second shows that the first was applied.
fn two_steps<M: Trainable>(model: &Loaded<M>, inputs: &Tensors) -> Tensors {
    let (mut optimizer, mut seen) = (SGD::new(model.vars(), 0.01).unwrap(), Tensors::new());
    for step in 0..2 {
        let loss = model.training_loss(inputs).unwrap();
        let gradients = loss.backward().unwrap();
        for (name, variable) in model.named_vars() {
            seen.insert(
                format!("{name}, step {step}"),
                gradients.get(variable).expect(name).clone(),
            );
        }
        seen.insert(format!("the loss, step {step}"), loss);
        optimizer.step(&gradients).unwrap();
    }
    seen
}

fn has_the_cpus_gradients_across_the_cuts<M: Trainable>(name: &str) {
    let _gpus = machine(4, GIB);
    let (folder, mut inputs) = (folder(name), reference(name));
    let on_cpu = load::<M>(&folder, |loader| {
        loader.trainable(|_| true).max_memory(MaxMemory::new())
    });
    let expected = two_steps(&on_cpu, &inputs);

    let split = load::<M>(&folder, |loader| loader.trainable(|_| true));
    assert_eq!(devices_used(split.plan()), 4);
    // The labels have to cross too.
    let [_, second] = devices();
    inputs.insert(
        "labels".into(),
        inputs["labels"].to_device(&second).unwrap(),
    );
    let (actual, mut worst) = (two_steps(&split, &inputs), 0f32);
    for (key, expected) in &expected {
        let largest = distance(expected, &expected.zeros_like().unwrap());
        let error = distance(&actual[key], expected) / (1. + largest);
        assert!(error < 1e-4, "{key} is off by {error}");
        worst = worst.max(error);
    }
    println!("{name}: {worst:e}");
}
for_each_golden!(trainable has_the_cpus_gradients_across_the_cuts);

fn recomputes_its_gradients_across_the_cuts<M: Trainable>(name: &str) {
    let _gpus = machine(4, GIB);
    let inputs = reference(name);
    let choices: [fn(Loader) -> Loader; 2] =
        [|it| it.trainable(|_| true), |it| it.lora(Lora::new(2))];
    for choice in choices {
        let model = load::<M>(&folder(name), choice);
        assert_eq!(devices_used(model.plan()), 4);
        disturb(&model.vars());
        let loss = || model.training_loss(&inputs);
        assert_same_gradients(&recompute(loss).unwrap(), &loss().unwrap(), &model.vars());
        let mut optimizer = SGD::new(model.vars(), 1e-3).unwrap();
        let before = recompute(loss).unwrap();
        optimizer.backward_step(&before).unwrap();
        assert!(loss().unwrap().to_scalar::<f32>().unwrap() < before.to_scalar().unwrap());
    }
}
for_each_golden!(trainable recomputes_its_gradients_across_the_cuts);

#[test]
fn attention_and_the_loss_in_blocks_are_the_plain_ones() -> candle_core::Result<()> {
    let _gpus = machine(1, GIB);
    let [gpu] = devices();
    assert_attention_is_plain(&gpu)?;
    assert_loss_is_plain(50, &gpu)
}

/// `scripts/check_peft.py` sets the variable, to load what this saves in PEFT.
#[test]
fn adapters_that_were_trained_across_gpus_load_again() -> candle_core::Result<()> {
    let _gpus = machine(4, GIB);
    let (base, inputs) = (folder("llama-untied"), reference("llama-untied"));
    let model = load::<Llama>(&base, |it| it.lora(Lora::new(4).alpha(8.)));
    let ids = Tensor::new(&[[5u32, 6, 7, 8]], &Device::Cpu)?;
    let logits = |model: &Llama| model.forward(&ids, None, &mut Cache::default()).unwrap();
    let (before, mut optimizer) = (logits(&model), AdamW::new_lr(model.vars(), 1e-2)?);
    for _ in 0..3 {
        optimizer.backward_step(&recompute(|| model.training_loss(&inputs))?)?;
    }
    let expected = logits(&model);
    assert!(devices_used(model.plan()) == 4 && distance(&expected, &before) > 1e-2);

    let scratch = tempfile::tempdir()?;
    let out = std::env::var_os("SHARDABLE_TEST_ADAPTERS")
        .map_or(scratch.path().into(), std::path::PathBuf::from);
    let (adapters, merged) = (out.join("adapters"), out.join("merged"));
    model.save_adapters(&adapters)?;
    model.save(&merged)?;
    expected.save_safetensors("logits", out.join("logits.safetensors"))?;
    let offloaded = load::<Llama>(&base, |it| {
        it.adapters(&adapters)
            .unwrap()
            .device_map("cpu=0-1,disk=2".parse().unwrap())
    });
    assert_ne!(
        offloaded.plan().units()[1].stored,
        offloaded.plan().units()[1].executes
    );
    for again in [
        offloaded,
        load(&base, |it| it.adapters(&adapters).unwrap()),
        load(&merged, |it| it),
    ] {
        assert!(distance(&logits(&again), &expected) < 1e-4);
    }
    Ok(())
}
