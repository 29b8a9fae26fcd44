//! `infer` on candle-transformers, against only parsing it with syn on one thread.
//!
//! Run it with `cargo bench -p cargo-shard-lint --bench infer`.

#[path = "../tests/it/corpus_path.rs"]
mod corpus_path;
#[path = "../../tests/src/timing.rs"]
mod timing;

use std::path::Path;
use std::process::{Command, Stdio};

use shardable_analyzer::Project;
use timing::compare;

const ROUNDS: usize = 9;

fn infer(folder: &Path) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cargo-shard-lint"));
    assert!(
        command
            .args(["infer", "--quiet", "--format", "json"])
            .arg(folder)
            .stdout(Stdio::null())
            .status()
            .unwrap()
            .success()
    );
}

fn main() {
    let corpus = corpus_path::sources();
    let files = corpus_path::files(&corpus);
    // First, while this process's peak is still that of the analysis.
    Project::new().file(corpus.join("lib.rs")).infer();
    let memory = timing::peak_memory();

    let tenfold = tempfile::tempdir().unwrap();
    for (copy, file) in (0..10).flat_map(|copy| files.iter().map(move |file| (copy, file))) {
        let target = tenfold
            .path()
            .join(copy.to_string())
            .join(file.strip_prefix(&corpus).unwrap());
        std::fs::create_dir_all(target.parent().unwrap()).unwrap();
        std::fs::copy(file, target).unwrap();
    }
    let parse = || {
        files.iter().for_each(|file| {
            drop(syn::parse_file(&std::fs::read_to_string(file).unwrap()).unwrap())
        })
    };
    compare(ROUNDS, || infer(&corpus), parse).print(
        &format!("`infer` on {} files{memory}", files.len()),
        "only parsing them with syn, on one thread",
    );
    compare(ROUNDS, || infer(tenfold.path()), || infer(&corpus))
        .print("`infer` on ten copies of them", "`infer` on one copy");
}
