//! The whole `plan` command, from the start of its process, beside only parsing the checkpoint's header as JSON.
//!
//! Run it with `cargo bench -p cargo-shard-lint --bench plan`.

#[path = "../../tests/src/sparse.rs"]
mod sparse;
#[path = "../../tests/src/timing.rs"]
mod timing;

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use shardable_planner::{Description, MaxMemory, Planner, TensorKind, TensorSpec, Unit};
use tempfile::TempDir;

/// A checkpoint of 100,000 tensors of 8 MiB, in this many layers.
fn synthetic(layers: usize) -> TempDir {
    let entry = json!({"dtype": "BF16", "shape": [2048, 2048], "data_offsets": [0, 8 << 20]});
    let tensor = |i| {
        (
            format!(
                "model.layers.{}.mlp.experts.{}.weight",
                i % layers,
                i / layers
            ),
            entry.clone(),
        )
    };
    let dir = TempDir::new().unwrap();
    sparse::write_sparse(
        &dir.path().join("model.safetensors"),
        (0..100_000).map(tensor).collect(),
    );
    dir
}

fn parse_header(checkpoint: &Path) -> Value {
    let mut file = File::open(checkpoint.join("model.safetensors")).unwrap();
    let mut length = [0; 8];
    file.read_exact(&mut length).unwrap();
    let mut header = vec![0; u64::from_le_bytes(length) as usize];
    file.read_exact(&mut header).unwrap();
    serde_json::from_slice(&header).unwrap()
}

fn plan(checkpoint: &Path, budgets: &str) {
    let output = Command::new(env!("CARGO_BIN_EXE_cargo-shard-lint"))
        .args(["plan", "--max-memory", budgets, "--format", "json"])
        .arg(checkpoint)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
}

fn report(work: &str, checkpoint: &Path, budgets: &str) {
    timing::compare(9, || plan(checkpoint, budgets), || parse_header(checkpoint))
        .print(work, "only parsing the header with serde_json");
}

/// The advice for 2,000 layers with 50 tied weights that do not fit on 64 GPUs, of unequal sizes and of equal ones.
fn advice() {
    let layer = |n: usize| {
        let weight = |key, bytes| TensorSpec::new(key, bytes, &[1], TensorKind::Weight);
        let tied = n
            .is_multiple_of(20)
            .then(|| weight(format!("tied.{}", n / 20 % 50), 64 << 20));
        let own = weight(format!("layers.{n}.weight"), (512 + n as u64 % 7) << 20);
        Unit::new(
            format!("layers.{n}"),
            tied.into_iter().chain([own]).collect(),
        )
    };
    let model = Description::new((0..2000).map(layer).collect());
    let refuse = |step: u64| {
        let size = |gpu| (8 << 30) + gpu as u64 * step;
        let budgets = (0..64).fold(MaxMemory::new(), |all, gpu| all.gpu(gpu, size(gpu)));
        Planner::new(&model, budgets).plan().unwrap_err()
    };
    timing::compare(5, || refuse(100 << 20), || refuse(0)).print(
        "Advice for 64 unequal GPUs and 50 tied weights",
        "the same for equal GPUs",
    );
}

fn main() {
    advice();
    let llama = sparse::sparse_checkpoint("llama-3.1-405b");
    report(
        "`plan` of Llama 3.1 405B on 16 GPUs",
        llama.path(),
        "16x80GiB",
    );
    report(
        "The same on 8, with offload",
        llama.path(),
        "8x80GiB,cpu=512GiB",
    );
    for (layers, work) in [
        (100, "`plan` of 100,000 tensors in 100 layers"),
        (100_000, "`plan` of 100,000 tensors, each a layer"),
    ] {
        report(work, synthetic(layers).path(), "16x80GiB");
    }
}
