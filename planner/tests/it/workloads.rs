//! Workloads, from profiles and from estimates.

use serde_json::json;
use shardable_planner::{
    Description, Optimizer, Place, Planner, Profile, Remedy, TensorKind, TensorSpec, Usage,
    Workload,
};

use crate::common::*;

/// Four layers of width 64, with 8 heads of which 2 have keys, in a two-byte type.
fn transformer() -> Description {
    let matrix = |key: String, rows: usize| {
        TensorSpec::new(key, rows as u64 * 128, &[rows, 64], TensorKind::Weight)
    };
    let layers =
        (0..4).flat_map(|i| ["q_proj", "up"].map(|p| matrix(format!("layers.{i}.{p}.weight"), 64)));
    let ends = ["embed", "lm_head"].map(|name| matrix(format!("{name}.weight"), 5000));
    let config = json!({
        "hidden_size": 64, "num_attention_heads": 8, "num_key_value_heads": "2", "vocab_size": 5000
    });
    Description::from_checkpoint(layers.chain(ends).collect(), Some(config))
}

fn usage(model: &Description, workload: Workload) -> Usage {
    let plan = Planner::new(model, gpus(&[GIB << 10]))
        .workload(workload)
        .plan()
        .unwrap();
    plan.device(Place::Gpu(0)).unwrap().clone()
}

#[test]
fn the_cache_is_keys_and_values_for_each_layer_token_and_key_head() {
    let cache = usage(&transformer(), Workload::inference(3, 100)).retained;
    assert_eq!(cache, 2 * 4 * (3 * 100) * (2 * 8) * 2);
}

#[test]
fn logits_and_attention_scores_count_when_they_are_stored() {
    let (model, work) = (transformer(), Workload::inference(1, 1000));
    let (scores, logits) = (8 * 1000 * 1000 * 2, 1000 * 5000 * 2);
    assert!(usage(&model, work).activations > scores);
    assert!(usage(&model, work.fused_attention()).activations < logits);
    assert!(usage(&model, work.fused_attention().all_logits()).activations > logits);
}

#[test]
fn training_adds_gradients_and_optimizer_state_for_what_trains() {
    let state = |model: &Description, optimizer| {
        usage(model, Workload::training(1, 1, optimizer)).training_state
    };
    let mut units = decoder(100, 2, 10);
    assert_eq!(state(&Description::new(units.clone()), Optimizer::Sgd), 220);
    assert_eq!(
        state(&Description::new(units.clone()), Optimizer::AdamW),
        3 * 220
    );
    units[3].tensors[0].kind = TensorKind::Trainable;
    assert_eq!(state(&Description::new(units), Optimizer::AdamW), 3 * 100);
}

#[test]
fn weights_that_fit_are_refused_when_their_cache_does_not() {
    let model = Description::new(decoder(GIB, 10, GIB));
    let planner = Planner::new(&model, gpus(&[7 * GIB; 2]));
    assert!(planner.plan().is_ok());
    let error = planner
        .profile(profile(&model, |_| (GIB / 4, 0)))
        .plan()
        .unwrap_err();
    assert_eq!(error.shortfall(), Some(GIB / 2));
}

#[test]
fn logits_make_the_split_uneven() {
    let model = Description::new(decoder(GIB, 26, GIB));
    let logits = profile(&model, |unit| (0, if unit == 27 { 3 * GIB } else { 0 }));
    let planner = Planner::new(&model, gpus(&[16 * GIB; 2])).profile(logits);
    assert_eq!(peaks(&planner.plan().unwrap()), [16 * GIB, 15 * GIB]);
    let even = planner.device_map(
        r#"{"embed": 0, "0": "0-12", "1": "13-25", "head": 1}"#
            .parse()
            .unwrap(),
    );
    assert_eq!(even.plan().unwrap_err().shortfall(), Some(GIB));
}

#[test]
fn chunks_are_offered_only_where_they_are_enough() {
    let model = transformer();
    let plan = |workload| {
        Planner::new(&model, gpus(&[512 * MIB; 2]))
            .workload(workload)
            .plan()
    };
    let offers_chunks = |workload| {
        let remedies = plan(workload)
            .unwrap_err()
            .does_not_fit()
            .unwrap()
            .remedies
            .clone();
        remedies
            .iter()
            .any(|it| matches!(it, Remedy::InChunks { tokens: 512, .. }))
    };
    let long = Workload::inference(1, 8192);
    assert!(offers_chunks(long) && plan(long.in_chunks(512)).is_ok());
    assert!(!offers_chunks(Workload::inference(64, 8192)));
    assert!(!offers_chunks(Workload::training(1, 8192, Optimizer::Sgd)));
}

#[test]
fn the_largest_batch_and_the_longest_context_are_the_last_that_plan() {
    let model = transformer();
    let at = |batch, length| {
        Planner::new(&model, gpus(&[64 * MIB; 2])).workload(Workload::inference(batch, length))
    };
    let batch = at(1, 256).largest_batch().unwrap();
    assert!(at(batch, 256).plan().is_ok());
    assert_says(
        at(batch + 1, 256).plan(),
        &format!("less work: batch {batch}, or length"),
    );
    let length = at(2, 1).longest_context().unwrap();
    assert!(at(2, length).plan().is_ok() && at(2, length + 1).plan().is_err());
    assert_eq!(at(1, 1 << 20).largest_batch().unwrap(), 0);
    assert_says(at(usize::MAX, usize::MAX).plan(), "does not fit");
    assert_says(at(0, 1).plan(), "at least 1");
}

#[test]
fn a_profile_bounds_the_sizes_that_it_did_not_measure() {
    let model = Description::new(vec![unit("layer", 0)]);
    let truth = |b: usize, l: usize| ((4 * b * l) as u64, (b * l * l + l * l + 9 * b * l) as u64);
    let mut profile = Profile::new(&model);
    for (b, l) in [(1, 8), (4, 8), (1, 32), (4, 32)] {
        record(&mut profile, &model, Workload::inference(b, l), |_| {
            truth(b, l)
        });
    }
    let planner = Planner::new(&model, gpus(&[GIB])).profile(profile);
    for (b, l) in (1..8).flat_map(|b| (1..50).map(move |l| (b, l))) {
        let plan = planner
            .clone()
            .workload(Workload::inference(b, l))
            .plan()
            .unwrap();
        let true_peak = truth(b, l).0 + truth(b, l).1;
        assert!(peaks(&plan)[0] >= true_peak, "{b} x {l}");
        // Memory is linear in the batch, so between two measured batches the bound is exact.
        assert!(
            peaks(&plan)[0] == true_peak || b > 4 || l != 32,
            "{b} x {l}"
        );
    }
}

#[test]
fn a_profile_of_another_model_or_another_kind_of_work_is_refused() {
    let (model, other) = (
        Description::new(decoder(1, 2, 2)),
        Description::new(decoder(1, 2, 4)),
    );
    let measured = profile(&model, |_| (1, 1));
    assert_says(
        Planner::new(&other, gpus(&[99]))
            .profile(measured.clone())
            .plan(),
        "another model",
    );
    let training = Workload::training(1, 1, Optimizer::Sgd);
    let planner = Planner::new(&model, gpus(&[99]))
        .profile(measured)
        .workload(training);
    assert_says(planner.plan(), "says nothing of training");
}
