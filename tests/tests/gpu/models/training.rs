//! Training steps across GPUs.

use shardable_tests::for_each_golden;
use shardable_tests::golden::{Trainable, folder, load, reference};
use shardable_tests::gpus::{GIB, machine};

use super::train_one_step;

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
