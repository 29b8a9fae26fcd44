//! Predictions of memory against what the full-size Llama 3.1 8B allocates on virtual GPUs.

use std::sync::OnceLock;

use candle_core::{DType, Device, Result, Tensor};
use candle_nn::{AdamW, Optimizer as _, VarBuilder};
use shardable::{
    Description, Loaded, Loader, MaxMemory, Optimizer, Place, Plan, Planner, Profile, Shardable,
    Workload,
};
use shardable_models::generation::LanguageModel;
use shardable_models::llama::Llama;
use shardable_models::t5::T5;
use shardable_tests::gpus::{GIB, VirtualGpus, accounting_machine};
use shardable_tests::sparse::{headers_dir, sparse_checkpoint};

const HUGE: u64 = 4096 * GIB;

fn llama(vb: VarBuilder) -> Result<Llama> {
    Llama::new(
        &shardable_models::config::read(headers_dir("llama-3.1-8b"))?,
        vb,
    )
}

fn tokens(batch: usize, length: usize) -> Result<Tensor> {
    Tensor::zeros((batch, length), DType::U32, &Device::Cpu)
}

/// Fills the context, with a prefill and then one decoded token; or computes a loss.
fn work<M: LanguageModel>(model: &mut Loaded<M>, workload: Workload) -> Result<Tensor> {
    let (batch, length) = (workload.batch(), workload.length());
    if workload.is_training() {
        let ids = tokens(batch, length)?;
        return model.loss(&ids, None, &ids);
    }
    let (_, mut cache) = model.prefill(&tokens(batch, length - 1)?, None)?;
    model.step(&tokens(batch, 1)?, &mut cache)
}

fn workloads() -> [Workload; 4] {
    [(1, 4096), (4, 1024), (128, 256), (32, 1024)].map(|(b, l)| Workload::inference(b, l))
}

/// Measured once, since each measurement loads the model.
fn measured() -> &'static (Description, Profile) {
    static MEASURED: OnceLock<(Description, Profile)> = OnceLock::new();
    MEASURED.get_or_init(|| {
        let _gpus = accounting_machine(1, HUGE);
        let checkpoint = sparse_checkpoint("llama-3.1-8b");
        let loader = Loader::open(&checkpoint).unwrap();
        let profile = loader.measure(llama, &workloads(), work).unwrap();
        (
            loader.describe(llama).unwrap(),
            Profile::from_json(&profile.to_json()).unwrap(),
        )
    })
}

/// Asserts that no GPU went above the plan, and that the plan is at most `tolerance` above any.
#[track_caller]
fn assert_predicts(plan: &Plan, gpus: &VirtualGpus, tolerance: f64) {
    let report = gpus.report();
    let ratios: Vec<f64> = (0..4)
        .map(|gpu| plan.device(Place::Gpu(gpu)).unwrap().peak as f64 / report.gpu(gpu).peak as f64)
        .collect();
    let title = plan.to_string();
    println!(
        "{}: predicted / measured {ratios:.4?}",
        title.lines().next().unwrap()
    );
    assert!(
        ratios
            .iter()
            .all(|ratio| (1.0..=1.0 + tolerance).contains(ratio)),
        "{ratios:?}\n{plan}"
    );
}

#[test]
fn peaks_are_within_3_percent_of_a_profile_and_25_percent_of_the_estimate() -> Result<()> {
    let profile = &measured().1;
    let gpus = accounting_machine(4, 24 * GIB);
    let checkpoint = sparse_checkpoint("llama-3.1-8b");
    for &workload in &workloads()[..3] {
        let estimated = Loader::open(&checkpoint)?.workload(workload);
        for (loader, tolerance) in [
            (estimated.clone().profile(profile.clone()), 0.03),
            (estimated, 0.25),
        ] {
            gpus.reset();
            let mut model = loader.load(llama)?;
            work(&mut model, workload)?;
            assert_predicts(model.plan(), &gpus, tolerance);
        }
    }
    Ok(())
}

#[test]
fn the_largest_batch_runs_and_the_next_is_refused() -> Result<()> {
    let (description, profile) = measured();
    let _gpus = accounting_machine(4, 10 * GIB);
    let budgets: MaxMemory = "4x10GiB".parse().unwrap();
    let at = |batch| Workload::inference(batch, 1024);
    let planner = Planner::new(description, budgets.clone())
        .profile(profile.clone())
        .workload(at(1));
    let batch = planner.largest_batch().unwrap();
    let theirs = r#"{"model.embed_tokens": 0, "0": "0-6", "1": "7-18", "2": "19-30", "3": [31],
                     "model.norm": 3, "lm_head": 3}"#;
    let theirs = planner.device_map(theirs.parse().unwrap());
    let theirs = theirs.largest_batch().unwrap();
    println!("largest batch: {batch}; under transformers' map: {theirs}");
    assert!(batch > theirs);

    let checkpoint = sparse_checkpoint("llama-3.1-8b");
    let loader = Loader::open(&checkpoint)?
        .max_memory(budgets)
        .profile(profile.clone());
    let refused = loader
        .clone()
        .workload(at(batch + 1))
        .plan(llama)
        .unwrap_err();
    assert!(refused.shortfall().is_some(), "{refused}");
    let mut model = loader.workload(at(batch)).load(llama)?;
    work(&mut model, at(batch))?;
    // The plan is tight to within one sequence.
    let overrun = work(&mut model, at(batch + 2)).unwrap_err();
    assert!(overrun.to_string().contains("OUT_OF_MEMORY"), "{overrun}");
    Ok(())
}

#[test]
fn a_training_step_stays_within_its_prediction() -> Result<()> {
    let checkpoint = sparse_checkpoint("llama-3.1-8b");
    for (part, batch, length) in [("", 2, 512), ("q_proj", 1, 2048), ("q_proj", 32, 128)] {
        let workload = Workload::training(batch, length, Optimizer::AdamW).in_blocks();
        let loader = Loader::open(&checkpoint)?.trainable(move |name| name.contains(part));
        let gpus = accounting_machine(1, HUGE);
        let profile = loader.measure(llama, &[workload], work)?;
        drop(gpus);
        let gpus = accounting_machine(4, 80 * GIB);
        for (loader, tolerance) in [
            (loader.clone().profile(profile), 0.02),
            (loader.workload(workload), 0.35),
        ] {
            gpus.reset();
            let mut model = loader.load(llama)?;
            let mut optimizer = AdamW::new_lr(model.vars(), 1e-4)?;
            optimizer.backward_step(&work(&mut model, workload)?)?;
            assert_predicts(model.plan(), &gpus, tolerance);
        }
    }
    Ok(())
}

#[test]
fn measuring_on_a_gpu_that_is_too_small_says_how_to_get_a_larger_one() -> Result<()> {
    let checkpoint = sparse_checkpoint("llama-3.1-8b");
    for capacity in [8 * GIB, 16 * GIB] {
        let _gpus = accounting_machine(1, capacity);
        let error = Loader::open(&checkpoint)?
            .measure(llama, &workloads(), work)
            .unwrap_err();
        assert!(
            error.to_string().contains("simulate --gpus 1x4TiB"),
            "{error}"
        );
    }
    Ok(())
}

/// Measures on one GPU, and checks the prediction on four.
fn assert_profile_carries_over<M: Shardable + LanguageModel>(
    name: &str,
    construct: impl Fn(VarBuilder) -> Result<M>,
    tolerance: f64,
) -> Result<()> {
    let (checkpoint, workload) = (sparse_checkpoint(name), Workload::inference(8, 512));
    let loader = Loader::open(&checkpoint)?;
    let gpus = accounting_machine(1, HUGE);
    let profile = loader.measure(&construct, &[workload], work)?;
    drop(gpus);
    let gpus = accounting_machine(4, 24 * GIB);
    let mut model = loader.profile(profile).load(&construct)?;
    work(&mut model, workload)?;
    assert_predicts(model.plan(), &gpus, tolerance);
    Ok(())
}

#[test]
fn a_profile_bounds_models_with_tied_weights_and_with_two_stacks() -> Result<()> {
    let config = shardable_models::config::read(headers_dir("llama-3.2-1b"))?;
    assert_profile_carries_over("llama-3.2-1b", |vb| Llama::new(&config, vb), 0.03)?;
    let config = shardable_models::config::read(headers_dir("t5-large"))?;
    assert_profile_carries_over("t5-large", |vb| T5::new(&config, vb), 0.25)
}
