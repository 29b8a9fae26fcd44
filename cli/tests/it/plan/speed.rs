//! Cards by name, and time in plans.

use std::fs;

use super::sparse::{headers_dir, sparse_checkpoint};
use super::{column, plan, plan_with};

#[test]
fn fastest_leaves_out_the_slow_card_and_reports_its_speed() {
    let model = sparse_checkpoint("llama-3.1-8b");
    let with = |arguments| plan_with(&model, arguments, &["--gpus", "2xRTX 4090,RTX 3060"]);
    let fastest = with(". --strategy fastest --format json").json();
    let even = with(". --format json").json();
    assert_eq!(column(&fastest, "weights")[1..], [0, 0]);
    assert!(!column(&even, "weights").contains(&0));
    for rate in ["prefill", "decode"] {
        let [fastest, even] = [&fastest, &even].map(|it| it["speed"][rate].as_f64().unwrap());
        assert!(fastest > 1.2 * even && even > 0.0, "{fastest} for {even}");
    }
    assert!(with(".").text().contains("`fastest` would be about"));

    let export = with(". --strategy fastest --format vllm --length 4096");
    assert!(
        export.stderr.contains("estimated speed: prefill")
            && export.stderr.contains("CUDA_VISIBLE_DEVICES=0 ")
    );
    assert_eq!(export.text(), "32\n");
}

#[test]
fn packed_weights_are_fewer_bytes_but_as_much_arithmetic() {
    let [plain, packed] = ["llama-3.1-8b", "llama-3.1-8b-gptq-int4"]
        .map(|name| plan(sparse_checkpoint(name), ". --gpus 4090 --format json").json());
    let gain = |rate: &str| {
        packed["speed"][rate].as_f64().unwrap() / plain["speed"][rate].as_f64().unwrap()
    };
    assert!((0.95..1.05).contains(&gain("prefill")) && (1.8..2.5).contains(&gain("decode")));
}

#[test]
fn an_unknown_card_is_refused_if_typed_and_planned_if_pasted() {
    let model = sparse_checkpoint("llama-3.2-1b");
    plan(&model, ". --gpus RTX4900").assert_fails(2, "the nearest are RTX 4090");
    plan(&model, ". --gpus 24GiB --strategy fastest").assert_fails(2, "give it by name");
    plan(&model, ". --gpus 4090 --in-chunks 512").assert_fails(2, "--length");
    let pasted = plan_with(&model, ". --gpus", &["Tesla P40, 24576 MiB"]);
    assert!(
        pasted
            .stderr
            .contains("speed is not estimated, since GPU 0 is `Tesla P40`")
    );
    assert_eq!(pasted.text(), plan(&model, ". --gpus 24GiB").text());
}

#[test]
fn the_picture_of_time_in_the_docs_is_what_the_command_draws() {
    let arguments = ". --gpus 4090,3090,3060 --length 8192 --in-chunks 512 --at-once 4 --strategy fastest --format svg";
    let drawn = plan(sparse_checkpoint("llama-3.1-8b"), arguments).text();
    let shown = fs::read_to_string(headers_dir("../../../docs/plan-speed.svg")).unwrap();
    assert!(
        drawn == shown,
        "redraw docs/plan-speed.svg with `plan {arguments}`"
    );
}
