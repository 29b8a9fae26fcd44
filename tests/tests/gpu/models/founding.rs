//! Models on which users of other libraries were stuck, with the maps that they tried. The GPTQ
//! Llama is in `gptq_llama.rs`.

use std::path::Path;

use candle_core::{DType, Device};
use candle_nn::{VarBuilder, VarMap};
use serde_json::{Value, json};
use shardable::nn::Int8;
use shardable::{DeviceMap, Loader, MaxMemory, Place, Strategy};
use shardable_models::dpt::Dpt;
use shardable_models::pegasus_x::PegasusX;
use shardable_models::t5::T5;
use shardable_models::videomae::VideoMae;
use shardable_tests::golden::{Model, folder, kit, load};
use shardable_tests::gpus::{GIB, MIB, accounting_machine, machine};
use shardable_tests::sparse::sparse_checkpoint;

use super::{devices_used, layers_per_gpu, pixel_inputs, text_inputs, train_one_step};

/// Writes the `config.json` of `from` into `to`, with some settings changed.
fn change_config(from: &Path, to: &Path, changes: Value) {
    let mut config: Value = shardable_models::config::read(from).unwrap();
    for (key, value) in changes.as_object().unwrap() {
        config[key] = value.clone();
    }
    std::fs::write(to.join("config.json"), config.to_string()).unwrap();
}

#[test]
fn videomae_trains_a_new_head_on_two_gpus() {
    let _gpus = accounting_machine(2, 24 * GIB);
    let checkpoint = sparse_checkpoint("videomae-base");
    change_config(
        checkpoint.path(),
        checkpoint.path(),
        json!({"num_labels": 7}),
    );
    let model = load::<VideoMae>(checkpoint.path(), |loader| {
        loader.fresh("classifier").trainable(|_| true)
    });

    let inputs = pixel_inputs(&[1, 16, 3, 224, 224]);
    assert_eq!(
        model.forward(&inputs["pixel_values"]).unwrap().dims(),
        [1, 7]
    );
    assert_eq!(train_one_step(&model, &inputs), 2);
}

#[test]
fn videomae_in_8_bits_runs_and_trains_a_new_head_on_two_gpus() {
    let gpus = accounting_machine(2, 24 * GIB);
    let checkpoint = sparse_checkpoint("videomae-base");
    change_config(
        checkpoint.path(),
        checkpoint.path(),
        json!({"num_labels": 7}),
    );
    let model = load::<VideoMae>(checkpoint.path(), |loader| {
        let head = loader
            .fresh("classifier")
            .trainable(|name| name.starts_with("classifier."));
        head.quantize(Int8::new())
    });
    // In f32 each GPU holds about 165 MiB.
    for gpu in gpus.report().gpus() {
        assert!((40 * MIB..60 * MIB).contains(&gpu.live), "{gpu:?}");
    }
    assert_eq!(
        train_one_step(&model, &pixel_inputs(&[1, 16, 3, 224, 224])),
        1
    );
}

#[test]
fn pegasus_x_runs_offloaded_to_the_cpu_and_to_disk_at_once() {
    let gpus = accounting_machine(1, GIB);
    let checkpoint = sparse_checkpoint("pegasus-x-large");
    let budgets = MaxMemory::new().gpu(0, GIB).cpu(GIB / 4).disk(4 * GIB);
    let model = load::<PegasusX>(checkpoint.path(), |loader| loader.max_memory(budgets));

    assert_eq!(devices_used(model.plan()), 3);
    model.outputs(&text_inputs(16)).unwrap();
    assert_eq!(gpus.report().gpu(0).out_of_memory, 0);
}

#[test]
fn dpt_uses_both_gpus_although_its_embedding_is_most_of_it() {
    let _gpus = machine(2, GIB);
    let checkpoint = tempfile::tempdir().unwrap();
    let dir = checkpoint.path();
    change_config(&folder("dpt"), dir, json!({"patch_size": 32}));
    let weights = VarMap::new();
    Dpt::build(
        dir,
        VarBuilder::from_varmap(&weights, DType::F32, &Device::Cpu),
    )
    .unwrap();
    weights.save(dir.join("model.safetensors")).unwrap();
    let inputs = pixel_inputs(&[1, 3, 64, 64]);

    let model = load::<Dpt>(dir, |loader| loader);
    let sizes: Vec<_> = model
        .plan()
        .units()
        .iter()
        .map(|unit| unit.weights)
        .collect();
    assert!(sizes[0] > sizes[1..].iter().sum());
    assert_eq!(devices_used(model.plan()), 2);
    model.outputs(&inputs).unwrap();

    let nearly_all = sizes.iter().sum::<u64>() * 9 / 10;
    let in_order = |loader: Loader| {
        let budgets = MaxMemory::new().gpu(0, nearly_all).gpu(1, GIB);
        loader
            .max_memory(budgets)
            .headroom(0.)
            .strategy(Strategy::Sequential)
    };
    let model = load::<Dpt>(dir, in_order);
    assert_eq!(devices_used(model.plan()), 2);
    model.outputs(&inputs).unwrap();

    assert_eq!(
        kit::<Dpt>(dir, &inputs).every_cut().unwrap().plans,
        sizes.len() - 1
    );
}

#[test]
fn t5_trains_and_generates_with_its_blocks_mapped_3_7_7_7() {
    let _gpus = accounting_machine(4, 24 * GIB);
    let checkpoint = sparse_checkpoint("t5-large");
    let blocks = [0..=2, 3..=9, 10..=16, 17..=23].into_iter().enumerate();
    let map = blocks.fold(DeviceMap::new(), |map, (gpu, blocks)| {
        map.layers(blocks, Place::Gpu(gpu))
    });
    let inputs = text_inputs(16);

    for training in [false, true] {
        let model = load::<T5>(checkpoint.path(), |loader| {
            let loader = loader.device_map(map.clone());
            if training {
                loader.trainable(|_| true)
            } else {
                loader
            }
        });
        assert_eq!(layers_per_gpu(model.plan(), "encoder.block."), [3, 7, 7, 7]);
        assert_eq!(layers_per_gpu(model.plan(), "decoder.block."), [3, 7, 7, 7]);
        model.outputs(&inputs).unwrap();
        if training {
            assert_eq!(train_one_step(&model, &inputs), 4);
        }
    }
}
