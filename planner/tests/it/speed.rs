//! The estimate of speed, and the memory of workloads that overlap.

use serde_json::{Value, json};
use shardable_planner::{
    Description, Engine, Optimizer, Place, Plan, Planner, Profile, Speed, Strategy, Workload,
};

use crate::common::*;

fn speed(model: &Description, gpus: &str, workload: Workload) -> Speed {
    on(model, gpus)
        .workload(workload)
        .plan()
        .unwrap()
        .speed()
        .unwrap()
}

#[track_caller]
fn assert_within(value: f64, range: std::ops::Range<f64>) {
    assert!(range.contains(&value), "{value} is not in {range:?}");
}

#[test]
fn chunks_and_requests_keep_several_gpus_busy() {
    let model = llama(32, 4096, false);
    let gain = |workload| {
        let [one, four] = ["A6000", "4xA6000"].map(|gpus| speed(&model, gpus, workload));
        (four.prefill / one.prefill, four.decode / one.decode)
    };
    let whole = Workload::inference(1, 8192);
    assert_within(gain(whole).0, 0.97..1.0);
    assert_within(gain(whole).1, 0.97..1.0);
    // The limit for 16 chunks on 4 GPUs is 3.37.
    assert_within(gain(whole.in_chunks(512)).0, 3.0..3.37);
    assert_within(gain(whole.resized(1, 512).at_once(8)).1, 3.3..4.0);
    assert_within(gain(whole.resized(1, 512).at_once(2)).1, 1.9..2.0);
}

#[test]
fn a_batch_shares_the_weights_and_a_long_cache_costs_time() {
    let model = llama(32, 4096, false);
    let decode = |batch, length| {
        speed(
            &model,
            "H200",
            Workload::inference(batch, length).fused_attention(),
        )
        .decode
    };
    assert_within(decode(8, 64) / decode(1, 64), 7.5..8.0);
    // 16 GiB of cache, read at 4.4 TB/s.
    assert_within(
        1.0 / decode(1, 131_072) - 1.0 / decode(1, 1),
        0.0037..0.0040,
    );
}

#[test]
fn an_offloaded_token_takes_as_long_as_its_uploads() {
    let (model, workload) = (llama(32, 4096, false), Workload::inference(1, 64));
    for (gpus, store, rate) in [
        ("4090@4GiB,cpu=64GiB", Place::Cpu, 25e9),
        ("4090@4GiB,disk=1TB", Place::Disk, 2e9),
    ] {
        let plan = on(&model, gpus).workload(workload).plan().unwrap();
        let upload = plan.device(store).unwrap().weights as f64 / rate;
        let decode = plan.speed().unwrap().decode;
        assert_within(1.0 / decode / upload, 0.9999..1.05);
        assert_eq!(
            plan.to_string()
                .contains("The disk is taken to read 2 GB/s"),
            store == Place::Disk
        );
        assert_within(
            speed(&model, gpus, workload.at_once(4)).decode / decode,
            3.7..4.01,
        );
    }
    let plan = on(&model, "4090@4GiB,cpu=64GiB")
        .compute_on_cpu(true)
        .plan()
        .unwrap();
    let reading = plan.device(Place::Cpu).unwrap().weights as f64 / 50e9;
    assert_within(1.0 / plan.speed().unwrap().decode / reading, 0.9..1.1);
    assert!(plan.to_string().contains("The CPU is taken to reach"));
}

#[test]
fn only_the_experts_of_a_token_are_read() {
    let experts =
        (0..8).map(|expert| format!(" model.layers.{{0-3}}.moe.experts.{expert}.w1:65536x4096"));
    let tensors = format!(
        "model.layers.{{0-3}}.self_attn.k_proj:64x4096{}",
        experts.collect::<String>()
    );
    let plan = |config: Value, batch| {
        let model = checkpoint(&tensors, config);
        on(&model, "4090")
            .workload(Workload::inference(batch, 1))
            .plan()
            .unwrap()
    };
    let config = json!({"vocab_size": 9, "num_local_experts": 8, "num_experts_per_tok": 2});
    let gain = |batch| {
        let [sparse, dense] =
            [config.clone(), json!({"vocab_size": 9})].map(|config| plan(config, batch));
        assert!(
            dense.to_string().contains("Every expert")
                && !sparse.to_string().contains("Every expert")
        );
        sparse.speed().unwrap().decode / dense.speed().unwrap().decode
    };
    assert_within(gain(1), 3.5..4.0);
    assert_within(gain(32), 0.99..1.05);
}

#[test]
fn an_encoder_takes_no_part_in_decoding() {
    let decoder = "decoder.layers.{0-3}.self_attn.k_proj:8192x4096";
    let both = format!("encoder.layers.{{0-3}}.self_attn.k_proj:8192x4096 {decoder}");
    let [alone, both] = [decoder, &both].map(|tensors| {
        speed(
            &checkpoint(tensors, json!({"vocab_size": 9})),
            "4090",
            Workload::inference(1, 512),
        )
    });
    assert_eq!(alone.decode, both.decode);
    assert_within(alone.prefill / both.prefill, 1.9..2.1);
}

#[test]
fn a_plan_says_why_it_has_no_speed() {
    let model = llama(4, 4096, false);
    let mixed = "NVIDIA L4, 23034 MiB\nTesla P40, 24576 MiB";
    let training = Workload::training(1, 8, Optimizer::Sgd);
    for (planner, cause) in [
        (
            on(&model, mixed),
            "GPU 1 is `Tesla P40`, which is not a known card",
        ),
        (on(&model, "L4,24GiB"), "as in `1=RTX 4090`"),
        (on(&model, "H200").workload(training), "only for inference"),
    ] {
        let plan = planner.plan().unwrap();
        assert!(
            plan.speed().is_none() && plan.to_string().contains(cause),
            "{plan}"
        );
    }
    assert!(
        on(&model, mixed)
            .strategy(Strategy::Sequential)
            .plan()
            .unwrap()
            .speed()
            .is_some()
    );
    let unnamed = on(&model, "2x24GiB").plan().unwrap();
    assert!(!(unnamed.to_json() + &unnamed.to_string() + &unnamed.to_svg()).contains("peed"));
}

#[test]
fn a_stored_plan_keeps_its_speed_until_other_cards_are_known() {
    let model = llama(32, 4096, false);
    let workload = Workload::inference(1, 2048).in_chunks(512).at_once(2);
    let plan = on(&model, "2x4090")
        .workload(workload)
        .strategy(Strategy::Fastest)
        .plan()
        .unwrap();
    let read = Plan::from_json(&plan.to_json()).unwrap();
    let replay = |gpus| on(&model, gpus).replay(&read).unwrap();
    assert_eq!(replay("2x4090"), plan);
    assert_eq!(replay("2x24GiB"), plan);
    assert_eq!(replay("A10,24GiB").speed(), None);
    let slower = replay("2xA10");
    assert_eq!(slower.units(), plan.units());
    assert_within(
        plan.speed().unwrap().decode / slower.speed().unwrap().decode,
        1.4..1.7,
    );
    assert!(slower.to_string().contains("NVIDIA A10: ") && !slower.to_string().contains("4090"));
}

#[test]
fn text_and_picture_show_time_beside_memory() {
    let model = llama(32, 4096, false);
    let plan = on(&model, "4090,3060,L4@0")
        .workload(Workload::inference(1, 2048))
        .plan()
        .unwrap();
    insta::assert_snapshot!(plan);
    let picture = plan.to_svg();
    assert!(picture.contains(&format!("Estimated speed: {}", plan.speed().unwrap())));
    assert_eq!(picture.matches("<title>each token ").count(), 2);
}

#[test]
fn chunks_need_less_memory_and_requests_more() {
    let model = llama(32, 4096, false);
    let usage = |workload| {
        on(&model, "1TiB")
            .workload(workload)
            .plan()
            .unwrap()
            .devices()[0]
            .clone()
    };
    let whole = Workload::inference(1, 8192);
    let (at_once, in_chunks, plain) = (
        usage(whole.at_once(3)),
        usage(whole.in_chunks(512)),
        usage(whole),
    );
    assert_eq!(usage(whole.in_chunks(8192).at_once(1)), plain);
    assert_eq!((in_chunks.retained, at_once.retained), (GIB, 3 * GIB));
    // Two matrices of scores, of 32 heads by 512 by 8,192.
    assert_within(in_chunks.activations as f64 / (512 * MIB) as f64, 1.0..2.0);
    assert_within(
        at_once.activations as f64 / plain.activations as f64,
        2.99..3.01,
    );
}

#[test]
fn a_profile_is_multiplied_for_requests_and_holds_only_for_its_own_chunks() {
    let model = Description::new(decoder(MIB, 2, MIB));
    let (whole, mut profile) = (Workload::inference(1, 64), Profile::new(&model));
    record(&mut profile, &model, whole, |_| (MIB, 5 * MIB));
    for (length, transient) in [(4, 1), (64, 64)] {
        let workload = whole.resized(1, length).in_chunks(16);
        record(&mut profile, &model, workload, |_| (0, transient * MIB));
    }
    let plan = |workload| {
        Planner::new(&model, gpus(&[GIB]))
            .profile(profile.clone())
            .workload(workload)
            .plan()
    };
    assert_eq!(peaks(&plan(whole.at_once(3)).unwrap()), [(4 + 3 * 9) * MIB]);
    assert_says(
        plan(whole.in_chunks(8)),
        "says nothing of inference at batch 1, length 64, in chunks of 8",
    );
    // Scores of 16 by 16 take 16 MiB, which is above the chord between the two measurements.
    assert_eq!(
        peaks(&plan(whole.resized(1, 16).in_chunks(16)).unwrap()),
        [20 * MIB]
    );
}

#[test]
fn senseless_workloads_are_refused() {
    let (model, whole) = (llama(2, 4096, false), Workload::inference(1, 64));
    let planner = |workload| on(&model, "4090").workload(workload);
    assert_says(planner(whole.in_chunks(0)).plan(), "at least 1 token");
    assert_says(planner(whole.at_once(0)).plan(), "at least 1 request");
    assert_says(planner(whole.at_once(usize::MAX)).plan(), "does not fit");
    assert_says(
        planner(Workload::training(1, 8, Optimizer::Sgd).in_chunks(4)).plan(),
        "for inference",
    );
    assert_says(
        planner(whole.at_once(2)).engine(Engine::Vllm).plan(),
        "as the batch",
    );
}
