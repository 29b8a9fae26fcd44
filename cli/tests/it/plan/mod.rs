//! `plan`, on the headers of full-size models.

mod exports;
mod gguf;
#[path = "../../../../tests/src/gguf_writer.rs"]
pub mod gguf_writer;
mod hub;
mod llama_cpp;
mod options;
mod reference;
mod several;
mod sizes;
mod snapshots;
#[path = "../../../../tests/src/sparse.rs"]
pub mod sparse;
mod speed;
mod training;
mod transformers;

use std::path::Path;
use std::process::Command;

use serde_json::Value;

#[derive(Debug)]
struct Outcome {
    code: i32,
    stdout: String,
    stderr: String,
}

impl Outcome {
    #[track_caller]
    fn text(self) -> String {
        assert_eq!(self.code, 0, "{}", self.stderr);
        self.stdout
    }

    #[track_caller]
    fn json(self) -> Value {
        serde_json::from_str(&self.text()).unwrap()
    }

    #[track_caller]
    fn assert_fails(&self, code: i32, words: &str) {
        assert!(
            self.code == code && self.stderr.contains(words),
            "{self:#?}"
        );
    }
}

/// Runs `plan` in `folder`, with arguments that are separated by spaces.
fn plan(folder: impl AsRef<Path>, arguments: &str) -> Outcome {
    plan_with(folder, arguments, &[])
}

/// The same, with further arguments that have spaces in them.
fn plan_with(folder: impl AsRef<Path>, arguments: &str, more: &[&str]) -> Outcome {
    outcome(command(&folder, arguments).args(more))
}

fn command(folder: impl AsRef<Path>, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cargo-shard-lint"));
    command
        .current_dir(folder.as_ref())
        .env("HF_HUB_OFFLINE", "1")
        .arg("plan")
        .args(arguments.split(' '));
    command
}

fn outcome(command: &mut Command) -> Outcome {
    let output = command.output().unwrap();
    Outcome {
        code: output.status.code().unwrap(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

/// One field of each device of a plan's JSON.
fn column(plan: &Value, field: &str) -> Vec<u64> {
    let devices = plan["devices"].as_array().unwrap();
    devices
        .iter()
        .map(|device| device[field].as_u64().unwrap())
        .collect()
}
