//! Options, formats and exit codes.

use std::fs;

use serde_json::json;

use super::sparse::{headers_dir, sparse_checkpoint};
use super::{column, plan};

#[test]
fn json_has_the_documented_fields_and_counts_only_weights() {
    let plan = plan(
        sparse_checkpoint("llama-3.1-8b"),
        ". --gpus 4x24GiB --format json",
    )
    .json();
    assert_eq!(plan["format"], 1);
    assert_eq!(plan["device_map"]["model.layers.7"], 1);
    let first = json!({"device": 0, "budget": 24u64 << 30, "weights": 4104241152u64, "peak": 4104241152u64});
    assert_eq!(plan["devices"][0], first);
}

#[test]
fn a_bare_checkpoint_needs_no_config_and_is_said_to_be_assumed() {
    let checkpoint = sparse_checkpoint("llama-3.1-8b");
    let with_config = plan(&checkpoint, ". --gpus 4x24GiB").text();
    assert!(with_config.contains("assumed from tensor names, not proven"));
    fs::remove_file(checkpoint.path().join("config.json")).unwrap();
    assert_eq!(
        plan(&checkpoint, "model.safetensors --gpus 4x24GiB").text(),
        with_config
    );
    let estimate = plan(&checkpoint, ". --gpus 1x80GiB --length 1024 --format json").json();
    assert_eq!(column(&estimate, "retained"), [2 * 32 * 1024 * 1024 * 2]);
}

#[test]
fn a_manual_split_of_the_layers_keeps_the_ends_beside_them() {
    let checkpoint = sparse_checkpoint("llama-3.1-8b-gptq-int4");
    let arguments = ". --gpus 4x24GiB --layers 0=0-10,1=11-18,2=19-26,3=27-31 --format vllm";
    assert_eq!(plan(checkpoint, arguments).text(), "11,8,8,5\n");
}

#[test]
fn vllm_gets_the_layers_of_each_rank_with_a_tied_head_on_the_last() {
    let partition = |model| {
        plan(
            sparse_checkpoint(model),
            ". --gpus 4x24GiB --length 16 --format vllm",
        )
        .text()
    };
    assert_eq!(partition("llama-3.1-8b"), "7,9,9,7\n");
    assert_eq!(partition("llama-3.2-1b"), "2,6,6,2\n");
}

#[test]
fn transformers_gets_room_on_its_first_gpu_for_an_offloaded_layer() {
    let checkpoint = sparse_checkpoint("llama-3.1-70b");
    // With no config, Python is not asked.
    std::fs::remove_file(checkpoint.path().join("config.json")).unwrap();
    let on_first = |format: &str| {
        let output = plan(
            &checkpoint,
            &format!(". --gpus 2x24GiB --max-memory cpu=1TB --format {format}"),
        )
        .json();
        let map = output
            .get("device_map")
            .unwrap_or(&output)
            .as_object()
            .unwrap();
        map.values().filter(|&device| device == 0).count()
    };
    assert_eq!(on_first("transformers"), on_first("json") - 1);
}

#[test]
fn the_largest_batch_plans_and_the_next_does_not() {
    let checkpoint = sparse_checkpoint("llama-3.1-8b-gptq-int4");
    let training = ". --gpus 4x24GiB --train --length 256 --format json";
    let largest = plan(&checkpoint, &format!("{training} --largest batch")).json();
    let batch = largest["workload"]["batch"].as_u64().unwrap();
    assert!(batch > 1);
    assert_eq!(
        plan(&checkpoint, &format!("{training} --batch {batch}")).json(),
        largest
    );
    let next = plan(&checkpoint, &format!("{training} --batch {}", batch + 1));
    next.assert_fails(1, &format!("less work: batch {batch}"));
    let longest = plan(&checkpoint, ". --gpus 4x24GiB --largest context").text();
    assert!(longest.starts_with("Longest context that fits at batch 1: "));
}

#[test]
fn a_description_and_its_profile_are_planned_from_files() {
    let fixtures = headers_dir("../../../planner/tests/fixtures");
    let arguments = "description-v1.json --profile profile-v1.json --format json \
                     --max-memory 2x5GiB,cpu=2GiB,disk=1TB";
    let expected = fs::read_to_string(fixtures.join("plan-v1.json")).unwrap();
    assert_eq!(plan(&fixtures, arguments).text(), expected);
    plan(&fixtures, "plan-v1.json --gpus 1GB")
        .assert_fails(2, "plan-v1.json: this is a plan, not a model");
}

#[test]
fn no_fit_exits_with_1_and_bad_input_with_2_and_neither_touches_the_output() {
    let checkpoint = sparse_checkpoint("llama-3.2-1b");
    let output = checkpoint.path().join("out.txt");
    fs::write(&output, "kept").unwrap();
    for (arguments, code, words) in [
        (". --gpus 2x1GiB", 1, "173.05 MiB short"),
        (". --gpus -1GB", 2, "negative"),
        (". --max-memory 0=24", 2, "no unit"),
        (
            ". --gpus 2x8GB --max-memory 1=8GB",
            2,
            "GPU 1 is listed twice",
        ),
        (".", 2, "no budget is given"),
        ("absent --gpus 8GB", 2, "absent: no such file"),
        (". --gpus 8GB --batch 4", 2, "--length"),
        (". --gpus 8GB --strategy even", 2, "not a strategy"),
        (
            ". --gpus 8GB --device-map config.json",
            2,
            "config.json: device map entry",
        ),
        (". --gpus 8GB --layers 0=0-16", 2, "has layers 0-15"),
    ] {
        plan(&checkpoint, &format!("{arguments} -o out.txt")).assert_fails(code, words);
    }
    assert_eq!(fs::read_to_string(&output).unwrap(), "kept");
    assert_eq!(plan(&checkpoint, ". --gpus 8GB -o out.txt").text(), "");
    assert!(fs::read_to_string(&output).unwrap().starts_with("Plan: "));
}

#[test]
fn the_picture_in_the_docs_is_what_the_command_draws() {
    let arguments = ". --gpus 24GiB,24GiB,16GiB,16GiB --batch 8 --length 2048 --format svg";
    let drawn = plan(sparse_checkpoint("llama-3.1-8b"), arguments).text();
    let shown = fs::read_to_string(headers_dir("../../../docs/plan.svg")).unwrap();
    assert!(
        drawn == shown,
        "redraw docs/plan.svg with `plan {arguments}`"
    );
}

#[test]
fn a_file_with_fewer_layers_than_its_config_is_not_a_whole_model() {
    let checkpoint = sparse_checkpoint("llama-3.2-1b");
    let config = r#"{"architectures": ["LlamaForCausalLM"], "num_hidden_layers": 28}"#;
    fs::write(checkpoint.path().join("config.json"), config).unwrap();
    plan(&checkpoint, ". --gpus 24GiB").assert_fails(2, "holds 16 of the 28 layers");
}
