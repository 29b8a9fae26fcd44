//! Times the whole `plan` command, from the start of the process to the end of its output.
//!
//! Run with `cargo bench -p cargo-shard-lint --bench plan`.

#[path = "../../tests/src/sparse.rs"]
mod sparse;

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::json;
use tempfile::TempDir;

fn median(arguments: &[&str]) -> Duration {
    let run = |_| {
        let start = Instant::now();
        let output = Command::new(env!("CARGO_BIN_EXE_cargo-shard-lint"))
            .args(arguments)
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        start.elapsed()
    };
    let mut times: Vec<Duration> = (0..9).map(run).collect();
    times.sort();
    times[times.len() / 2]
}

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

fn report(name: &str, checkpoint: &Path, budgets: &str) {
    let path = checkpoint.to_str().unwrap();
    let time = median(&["plan", path, "--max-memory", budgets, "--format", "json"]);
    println!("{name:<36} {budgets:<24} {time:>10.1?}");
}

fn main() {
    println!(
        "{:<61} {:>10.1?}",
        "starting the process",
        median(&["--version"])
    );
    let llama = sparse::sparse_checkpoint("llama-3.1-405b");
    report("Llama 3.1 405B", llama.path(), "16x80GiB");
    report("Llama 3.1 405B", llama.path(), "8x80GiB,cpu=512GiB");
    for layers in [100, 100_000] {
        let (name, checkpoint) = (
            format!("100,000 tensors in {layers} layers"),
            synthetic(layers),
        );
        report(&name, checkpoint.path(), "16x80GiB");
        report(&name, checkpoint.path(), "8x80GiB,cpu=512GiB");
    }
}
