//! Fixed models that read GGUF, on virtual GPUs.

use candle_core::quantized::GgmlDType;
use shardable::{Loader, Place};
use shardable_models::llama::{Config, Llama};
use shardable_tests::gguf_writer::write_llama_70b;
use shardable_tests::gpus::{GIB, accounting_machine, devices, machine};
use shardable_tests::packed::{FILE, TYPES, by_builder, by_content, expected, folder, weights};
use shardable_tests::toy::{Tower, bits, pinned};

#[test]
fn every_type_gives_on_four_gpus_the_bits_that_the_unfixed_model_gives_on_one() {
    for dtype in TYPES {
        let (_gpus, folder) = (machine(4, GIB), folder(&weights(dtype), 1));
        let [gpu] = devices();
        let dealt = |unit| Place::Gpu(unit % 4);
        let packed = pinned(&folder, by_content, dealt).load(by_content).unwrap();
        let built = pinned(&folder, by_builder, dealt).load(by_builder).unwrap();
        let outputs = [packed.forward(&Tower::ids()), built.forward(&Tower::ids())];
        assert!(
            outputs.map(|it| bits(&it.unwrap())) == expected(folder.path(), &gpu),
            "{dtype:?}"
        );
    }
}

#[test]
fn each_gpu_receives_only_its_own_weights_and_holds_what_was_planned() {
    let weights = weights(GgmlDType::Q4K);
    for weights in [&weights[..], &weights[..weights.len() - 1]] {
        let (gpus, folder) = (machine(4, GIB), folder(weights, 2));
        let loader = pinned(&folder, by_content, |unit| Place::Gpu(unit / 2));
        let model = loader.load(by_content).unwrap();
        for gpu in 0..4 {
            let planned = model.plan().device(Place::Gpu(gpu)).unwrap().weights;
            let usage = gpus.report().gpu(gpu);
            // candle keeps a little room for its quantized kernels.
            assert!((planned..planned + 1024).contains(&usage.live), "{usage:?}");
            assert!(usage.uploads.bytes < 2 * planned, "{usage:?}");
        }
    }
}

#[test]
fn offloaded_layers_give_the_same_bits_from_several_threads() {
    let (_gpus, folder) = (machine(2, GIB), folder(&weights(GgmlDType::Q6K), 1));
    let [gpu] = devices();
    let [expected, _] = expected(folder.path(), &gpu);
    let place = |unit| match unit {
        0 => Place::Gpu(0),
        1..4 => Place::Cpu,
        4..7 => Place::Disk,
        _ => Place::Gpu(1),
    };
    let model = pinned(&folder, by_content, place).load(by_content).unwrap();
    let units = &model.plan().units()[1..7];
    assert!(units.iter().all(|unit| unit.stored != unit.executes));
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                (0..3)
                    .for_each(|_| assert!(bits(&model.forward(&Tower::ids()).unwrap()) == expected))
            });
        }
    });
}

#[test]
fn a_70b_file_takes_what_was_planned_on_three_gpus() {
    let (gpus, folder) = (
        accounting_machine(3, 24 * GIB),
        tempfile::tempdir().unwrap(),
    );
    write_llama_70b(&folder.path().join(FILE));
    let config = Config::from_gguf(&folder).unwrap();
    let model = Loader::open(&folder)
        .unwrap()
        .load(|vb| Llama::new(&config, vb))
        .unwrap();
    for gpu in 0..3 {
        let planned = model.plan().device(Place::Gpu(gpu)).unwrap().weights;
        let peak = gpus.report().gpu(gpu).peak;
        println!("GPU {gpu}: {planned} bytes planned, {peak} at the peak");
        assert!(planned > 13 * GIB && peak.abs_diff(planned) < planned / 100);
    }
}
