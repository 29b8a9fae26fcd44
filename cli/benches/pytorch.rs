//! `infer` on transformers' modeling files, against only parsing them with ruff's parser on one thread.
//!
//! Run it with `cargo bench -p cargo-shard-lint --bench pytorch`. pip downloads the files.

#[path = "../../tests/src/timing.rs"]
mod timing;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use timing::compare;

const PACKAGE: &str = "transformers==5.27.1";

fn run(command: &mut Command) {
    assert!(command.stdout(Stdio::null()).status().unwrap().success());
}

fn modeling_files() -> Vec<PathBuf> {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(PACKAGE);
    if !folder.exists() {
        let install = [
            "-m",
            "pip",
            "install",
            "--quiet",
            "--no-deps",
            "--no-compile",
            PACKAGE,
            "--target",
        ];
        run(Command::new("python3").args(install).arg(&folder));
    }
    let entries = walkdir::WalkDir::new(folder.join("transformers/models"))
        .max_depth(2)
        .sort_by_file_name();
    (entries.into_iter().map(Result::unwrap))
        .filter(|entry| entry.file_name().to_string_lossy().starts_with("modeling_"))
        .map(walkdir::DirEntry::into_path)
        .collect()
}

fn main() {
    let files = modeling_files();
    // First, while this process's peak is still that of the analysis.
    shardable_python::Project::new(files.clone()).infer();
    let work = format!(
        "`infer` on {} Python files{}",
        files.len(),
        timing::peak_memory()
    );
    let infer = || {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cargo-shard-lint"));
        run(command
            .args(["infer", "--quiet", "--format", "json"])
            .args(&files));
    };
    let parse = || {
        for file in &files {
            ruff_python_parser::parse_module(&std::fs::read_to_string(file).unwrap()).unwrap();
        }
    };
    compare(7, infer, parse).print(&work, "only parsing them with ruff's parser, on one thread");
}
