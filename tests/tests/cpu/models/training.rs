//! Gradients against transformers, and training on the CPU.

use candle_core::{Device, Tensor};
use candle_nn::{AdamW, Optimizer};
use shardable_models::loss::{IGNORE, cross_entropy};
use shardable_tests::for_each_golden;
use shardable_tests::golden::{Trainable, distance, folder, load, reference};

fn has_the_gradients_of_transformers<M: Trainable>(name: &str) {
    let io = reference(name);
    let model = load::<M>(&folder(name), |loader| loader.trainable(|_| true));
    let loss = model.training_loss(&io).unwrap();
    assert!(distance(&loss, &io["loss"]) < 1e-4);

    let gradients = loss.backward().unwrap();
    for (name, variable) in model.named_vars() {
        let gradient = gradients
            .get(variable)
            .unwrap_or_else(|| panic!("{name} has no gradient"));
        let (norm, expected) = (gradient.norm().unwrap(), &io[&format!("gradient.{name}")]);
        let allowed = 1e-4 * (1. + expected.to_scalar::<f32>().unwrap());
        assert!(
            distance(&norm, expected) < allowed,
            "{name}: {norm} instead of {expected}"
        );
    }
    let parameters = io.keys().filter(|key| key.starts_with("gradient.")).count();
    assert_eq!(model.vars().len(), parameters);
}
for_each_golden!(trainable has_the_gradients_of_transformers);

/// The first norm's input is not tracked, and its weight is: the fused kernel would lose it.
fn trains_its_norms_alone<M: Trainable>(name: &str) {
    let io = reference(name);
    let model = load::<M>(&folder(name), |loader| {
        loader.trainable(|name| name.contains("norm"))
    });
    let gradients = model.training_loss(&io).unwrap().backward().unwrap();
    for (name, variable) in model.named_vars() {
        let norm = gradients.get(variable).expect(name).norm().unwrap();
        assert!(
            distance(&norm, &io[&format!("gradient.{name}")]) < 1e-3,
            "{name}"
        );
    }
}
for_each_golden!(trainable trains_its_norms_alone);

fn lowers_its_loss_in_a_few_steps<M: Trainable>(name: &str) {
    let io = reference(name);
    let model = load::<M>(&folder(name), |loader| loader.trainable(|_| true));
    let mut optimizer = AdamW::new_lr(model.vars(), 5e-3).unwrap();
    let losses = [(); 4].map(|()| {
        let loss = model.training_loss(&io).unwrap();
        optimizer.backward_step(&loss).unwrap();
        loss.to_scalar::<f32>().unwrap()
    });
    assert!(losses[3] < 0.8 * losses[0], "{losses:?}");
}
for_each_golden!(trainable lowers_its_loss_in_a_few_steps);

#[test]
fn a_batch_with_no_counted_label_has_no_loss() {
    let logits = Tensor::new(&[[1f32, 2.], [3., 5.]], &Device::Cpu).unwrap();
    let labels = Tensor::new(&[IGNORE; 2], &Device::Cpu).unwrap();
    assert_eq!(
        cross_entropy(&logits, &labels)
            .unwrap()
            .to_scalar::<f32>()
            .unwrap(),
        0.
    );
}
