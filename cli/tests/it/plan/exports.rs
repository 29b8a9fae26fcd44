//! What is printed for other engines.

use super::gguf_writer::write_llama_70b;
use super::sparse::sparse_checkpoint;
use super::transformers::described;
use super::{column, plan};

#[test]
fn vllm_is_told_which_gpus_to_use_when_one_is_idle() {
    let model = sparse_checkpoint("llama-3.1-8b");
    let idle = plan(&model, ". --gpus 24GiB,1MiB,24GiB --format vllm");
    idle.assert_fails(0, "CUDA_VISIBLE_DEVICES=0,2 VLLM_PP_LAYER_PARTITION=16,16");
    idle.assert_fails(0, "--pipeline-parallel-size 2 --max-model-len 131072");
    let short = plan(&model, ". --gpus 2x24GiB --length 4096 --format vllm");
    short.assert_fails(0, "--max-model-len 4096");
    short.assert_fails(0, "would fit on GPU 0 alone");
    let pinned = plan(
        &model,
        ". --gpus 3x24GiB --layers 0=0-9,2=22-31 --format vllm",
    );
    assert!(!pinned.stderr.contains("CUDA_VISIBLE_DEVICES"));
    assert_eq!(pinned.text(), "10,12,10\n");
}

#[test]
fn each_export_fixes_the_order_of_cards_from_nvidia_smi() {
    let folder = sparse_checkpoint("llama-3.1-8b");
    let gguf = tempfile::tempdir().unwrap();
    write_llama_70b(&gguf.path().join("m.gguf"));
    let listing = "--gpus memory.free\n24000\n48000";
    let fixed = "run `export CUDA_DEVICE_ORDER=PCI_BUS_ID;";
    let described = described("", "x = self.last(x)", false);
    plan(
        &described,
        &format!("model.json {listing} --format transformers"),
    )
    .assert_fails(0, fixed);
    plan(&gguf, &format!("m.gguf {listing} --format llama.cpp")).assert_fails(0, fixed);
    plan(&folder, &format!(". {listing} --format vllm"))
        .assert_fails(0, "run vLLM with CUDA_DEVICE_ORDER=PCI_BUS_ID ");

    plan(&folder, ". --gpus 12GiB,24GiB --format vllm")
        .assert_fails(0, "if the budgets are in nvidia-smi's order");
    let alike = plan(&folder, ". --gpus 2x24GiB --format vllm");
    assert!(!alike.stderr.contains("CUDA_DEVICE_ORDER"));
    plan(&folder, &format!(". {listing} --max-memory 1GiB"))
        .assert_fails(2, "GPU 0 is listed twice");
}

#[test]
fn llama_cpp_gets_its_servers_and_its_split() {
    let folder = tempfile::tempdir().unwrap();
    write_llama_70b(&folder.path().join("m.gguf"));
    let run = |options: &str| {
        plan(
            &folder,
            &format!("m.gguf --format llama.cpp --gpus 12GiB,24GiB,12GiB {options}"),
        )
    };
    let outcome = run("--rpc a:1,b:2");
    outcome.assert_fails(0, "local GPU 0 holds");
    let flags = "--rpc a:1,b:2 --fit off --n-gpu-layers 81 --split-mode layer --tensor-split 20,42,19 \
         --ctx-size 8192 --parallel 1 --flash-attn on\n";
    assert_eq!(outcome.text(), flags);
    run("--rpc a").assert_fails(2, "a host and a port");
    run("--rpc a:1;b").assert_fails(2, "a host and a port");
    run("--rpc a:1,a:2,a:3,a:4").assert_fails(2, "has no budget");
    run("--dtype f16").assert_fails(2, "as they are stored");
}

#[test]
fn budgets_of_different_forms_add_up() {
    let model = sparse_checkpoint("llama-3.2-1b");
    for others in ["{'cpu':'2GiB'}", "2G"] {
        let json = plan(
            &model,
            &format!(". --gpus 4GiB --max-memory {others} --format json"),
        )
        .json();
        assert_eq!(column(&json, "budget"), [4 << 30, 2 << 30]);
    }
}

#[test]
fn a_program_gets_the_notes_and_the_errors_as_data() {
    let model = sparse_checkpoint("llama-3.1-8b");
    let ask = |flags: &str, status| {
        let run = plan(&model, &format!(". --message-format json {flags}"));
        run.assert_fails(status, "");
        assert_eq!(run.stderr, "");
        serde_json::from_str::<serde_json::Value>(&run.stdout).unwrap()
    };

    let answer = ask("--gpus 80GiB,160GiB --length 200000 --format vllm", 0);
    assert!(answer["output"].as_str().unwrap().contains(','));
    let notes = answer["notes"].as_array().unwrap();
    let count = |kind| notes.iter().filter(|note| note["kind"] == kind).count();
    assert_eq!((count("warning"), count("numbering")), (1, 1), "{answer}");

    let answer = ask("--gpus 6GiB", 1);
    let facts = &answer["error"]["does_not_fit"];
    assert!(
        facts["device"] == 0 && facts["has"] == 6u64 << 30,
        "{answer}"
    );
    let more = &facts["remedies"][1];
    assert_eq!(more["kind"], "more_gpus");
    ask(&format!("--gpus {}x{}B", more["count"], more["bytes"]), 0);

    let error = &ask("--gpus 6", 2)["error"];
    assert!(error["does_not_fit"].is_null() && error["message"].is_string());
}
