//! The reference models on virtual GPUs.

mod founding;
mod full_size;
mod kit;
mod llama;
mod training;
mod values;

use std::collections::BTreeSet;

use candle_core::{DType, Device, Tensor};
use shardable::{Loaded, Place, Plan};
use shardable_tests::golden::{Tensors, Trainable};

/// Inputs for any text model: a batch of two, with two tokens to generate.
fn text_inputs(length: usize) -> Tensors {
    let ones = |length| Tensor::ones((2, length), DType::I64, &Device::Cpu).unwrap();
    let lengths = [
        ("input_ids", length),
        ("attention_mask", length),
        ("decoder_input_ids", length),
        ("labels", length),
        ("greedy_tokens", 2),
    ];
    lengths
        .map(|(name, length)| (name.to_owned(), ones(length)))
        .into()
}

/// Inputs for a vision model.
fn pixel_inputs(shape: &[usize]) -> Tensors {
    let pixels = Tensor::zeros(shape, DType::F32, &Device::Cpu).unwrap();
    let labels = Tensor::zeros(shape[0], DType::I64, &Device::Cpu).unwrap();
    [("pixel_values".into(), pixels), ("labels".into(), labels)].into()
}

/// Compares a plan, or the reason that there is none, with its file in `snapshots/plans`.
fn assert_reviewed(name: &str, plan: impl std::fmt::Display) {
    insta::with_settings!({
        snapshot_path => "../../../../snapshots/plans",
        prepend_module_to_snapshot => false,
        omit_expression => true,
    }, {
        insta::assert_snapshot!(name, plan);
    });
}

/// How many elements of the stack with this checkpoint prefix are on each GPU.
fn layers_per_gpu<const GPUS: usize>(plan: &Plan, stack: &str) -> [usize; GPUS] {
    std::array::from_fn(|gpu| {
        let units = plan
            .units()
            .iter()
            .filter(|unit| unit.stored == Place::Gpu(gpu));
        units.filter(|unit| unit.name.starts_with(stack)).count()
    })
}

/// The number of devices that hold weights.
fn devices_used(plan: &Plan) -> usize {
    plan.devices()
        .iter()
        .filter(|device| device.weights > 0)
        .count()
}

/// Runs a step of AdamW, and checks that every variable gets a gradient on its own GPU. Returns the
/// number of GPUs that hold variables.
fn train_one_step<M: Trainable>(model: &Loaded<M>, inputs: &Tensors) -> usize {
    use candle_nn::Optimizer;

    let gradients = model.training_loss(inputs).unwrap().backward().unwrap();
    let mut homes = BTreeSet::new();
    for (name, variable) in model.named_vars() {
        let gradient = gradients
            .get(variable)
            .unwrap_or_else(|| panic!("{name} has no gradient"));
        assert!(variable.device().is_cuda(), "{name}");
        assert!(gradient.device().same_device(variable.device()), "{name}");
        assert_eq!(gradient.shape(), variable.shape(), "{name}");
        homes.insert(format!("{:?}", variable.device().location()));
    }
    candle_nn::AdamW::new_lr(model.vars(), 1e-3)
        .unwrap()
        .step(&gradients)
        .unwrap();
    homes.len()
}
