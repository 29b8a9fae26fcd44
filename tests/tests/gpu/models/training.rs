//! Training steps across GPUs.

use candle_nn::{Optimizer, SGD};
use shardable::{Loaded, MaxMemory};
use shardable_tests::for_each_golden;
use shardable_tests::golden::{Tensors, Trainable, distance, folder, load, reference};
use shardable_tests::gpus::{GIB, devices, machine};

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
