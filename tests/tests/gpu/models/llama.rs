//! What Llama 3.1 costs, and what happens when it does not fit.

use candle_core::{DType, Device, Tensor};
use shardable::{Loaded, Loader, MaxMemory, Place, Workload};
use shardable_models::generation::LanguageModel;
use shardable_models::llama::Llama;
use shardable_tests::golden::{Model, load};
use shardable_tests::gpus::{Copies, GIB, MIB, Setup, accounting_machine, take};
use shardable_tests::sparse::sparse_checkpoint;

use super::{assert_reviewed, layers_per_gpu};

const BATCH: usize = 2;
const LENGTH: usize = 1024;
/// One token's hidden state in bf16, for the whole batch.
const STATE_BYTES: u64 = BATCH as u64 * 4096 * 2;

fn ids(length: usize) -> Tensor {
    Tensor::ones((BATCH, length), DType::U32, &Device::Cpu).unwrap()
}

fn copies(count: u64, each: u64) -> Copies {
    let mut copies = Copies::default();
    (copies.count, copies.bytes) = (count, count * each);
    copies
}

#[test]
fn only_the_hidden_state_crosses_between_gpus_and_each_gets_the_mask_once() {
    let gpus = accounting_machine(4, 24 * GIB);
    let checkpoint = sparse_checkpoint("llama-3.1-8b");
    let model: Loaded<Llama> = load(checkpoint.path(), |loader| loader);
    assert_eq!(layers_per_gpu(model.plan(), "model.layers."), [7, 9, 9, 7]);

    let padding = ids(LENGTH - 3).pad_with_zeros(1, 3, 0).unwrap();
    for (mask, mask_rows) in [(None, 1), (Some(&padding), BATCH)] {
        gpus.reset();
        let (_, mut cache) = model.prefill(&ids(LENGTH), mask).unwrap();
        let report = gpus.report();
        assert_eq!(
            report.between_gpus(),
            copies(3, LENGTH as u64 * STATE_BYTES)
        );
        // The mask comes from the host, and outweighs everything else that does.
        let mask_bytes = (mask_rows * LENGTH * LENGTH * 2) as u64;
        for gpu in report.gpus() {
            assert_eq!(gpu.uploads.bytes / mask_bytes, 1);
        }

        for _ in 0..2 {
            gpus.reset();
            let logits = model.step(&ids(1), &mut cache).unwrap();
            assert_eq!(logits.dims(), [BATCH, 128_256]);
            assert_eq!(gpus.report().between_gpus(), copies(3, STATE_BYTES));
            assert_eq!(gpus.report().downloads().count, 0);
        }
    }
}

#[test]
fn a_model_that_does_not_fit_is_refused_before_any_weight_is_read() {
    let gpus = accounting_machine(2, 6 * GIB);
    let checkpoint = sparse_checkpoint("llama-3.1-8b");
    let loader = Loader::open(checkpoint.path())
        .unwrap()
        .max_memory("2x6GiB".parse().unwrap());
    let loader = loader.progress(|progress| panic!("{} was read", progress.tensor));
    let error = loader
        .load(|vb| Llama::build(checkpoint.path(), vb))
        .unwrap_err();

    assert!(error.shortfall().is_some_and(|bytes| bytes > GIB));
    assert_eq!(gpus.report().uploads().count, 0);
    assert_reviewed("llama-3.1-8b-on-2x6GiB", error);
}

#[test]
fn llama_70b_runs_on_two_gpus_with_offload_and_within_their_budgets() {
    const BUDGET: u64 = 20 * GIB;
    let gpus = accounting_machine(2, 24 * GIB);
    let checkpoint = sparse_checkpoint("llama-3.1-70b");
    let budgets = MaxMemory::new()
        .gpu(0, BUDGET)
        .gpu(1, BUDGET)
        .disk(200 * GIB);
    let model: Loaded<Llama> = load(checkpoint.path(), |loader| {
        loader
            .max_memory(budgets)
            .workload(Workload::inference(BATCH, 128))
    });
    assert_reviewed("llama-3.1-70b-on-2x20GiB-and-disk", model.plan());

    gpus.reset();
    let (_, mut cache) = model.prefill(&ids(127), None).unwrap();
    model.step(&ids(1), &mut cache).unwrap();
    let (report, on_disk) = (
        gpus.report(),
        model.plan().device(Place::Disk).unwrap().weights,
    );
    assert!(on_disk > 90 * GIB && report.uploads().bytes > on_disk);
    assert!(
        report.gpus().iter().all(|gpu| gpu.peak <= BUDGET),
        "{report:?}"
    );
    assert_eq!(gpus.take_races().first(), None);
}

#[test]
fn llama_70b_fills_probed_gpus_and_survives_their_overhead() {
    let checkpoint = sparse_checkpoint("llama-3.1-70b");
    // These are just large enough, so only the reserve is left for the overhead.
    let gpus = take(
        Setup::new(&[34 * GIB + 100 * MIB; 4])
            .compute(false)
            .overhead(400 * MIB),
    );
    let model: Loaded<Llama> = load(checkpoint.path(), |loader| {
        loader.workload(Workload::inference(BATCH, 128))
    });
    let (_, mut cache) = model.prefill(&ids(127), None).unwrap();
    model.step(&ids(1), &mut cache).unwrap();
    let planned = model.plan().devices();
    assert!(
        planned.iter().any(|gpu| gpu.budget - gpu.peak < 64 * MIB),
        "{}",
        model.plan()
    );
    for (gpu, planned) in gpus.report().gpus().iter().zip(planned) {
        assert!(
            gpu.peak - 400 * MIB <= planned.budget,
            "{gpu:?} against {planned:?}"
        );
    }
}
