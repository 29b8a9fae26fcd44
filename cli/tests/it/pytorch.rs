//! The command on PyTorch models.

mod installed;
mod mixed;
mod selection;

use serde_json::{Value, json};

use crate::sandbox::{Sandbox, assert_has};

const FILE: &str = "models/modeling_a.py";
const MODEL: &str = "\
from torch import nn
from transformers import PreTrainedModel

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(4)
        self.mlp = nn.Linear(4, 4)

    def forward(self, x):
        return x + self.mlp(self.norm(x))

class Model(PreTrainedModel):
    _no_split_modules = []

    def __init__(self, config):
        super().__init__(config)
        self.layers = nn.ModuleList(Block() for _ in range(config.depth))
        self.head = nn.Linear(4, 4)

    def forward(self, x):
        first = x
        for layer in self.layers:
            x = layer(x)
        x = self.head(x)
        return x + first
";

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new("");
    sandbox.write(FILE, MODEL);
    sandbox.commit(".");
    sandbox
}

/// A Python project with no Rust, whose only model is [`FILE`].
fn project() -> Sandbox {
    let sandbox = sandbox();
    sandbox.git(".", &["rm", "-r", "Cargo.toml", "src"]);
    sandbox.write("pyproject.toml", "[project]\nname = \"zoo\"\n");
    sandbox.commit(".");
    sandbox
}

/// The files that have a finding, in the order of the report.
#[track_caller]
fn flagged(sandbox: &Sandbox, arguments: &[&str]) -> Vec<String> {
    let mut command = sandbox.command(env!("CARGO_BIN_EXE_cargo-shard-lint"));
    let output = command
        .args(arguments)
        .arg("--format=json")
        .output()
        .unwrap();
    let report: Value =
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    let findings = report["findings"].as_array().unwrap().iter();
    let mut files = Vec::from_iter(findings.map(|it| it["file"].as_str().unwrap().to_owned()));
    files.dedup();
    assert_eq!(output.status.code(), Some((!files.is_empty()).into()));
    files
}

#[test]
fn infer_gives_the_list_and_what_is_exposed() {
    let report = sandbox().run(&["infer", "--quiet", "--format=json", "models"], 0);
    let root = &serde_json::from_str::<Value>(&report).unwrap()["roots"][0];
    assert_eq!(
        (&root["no_split_modules"], &root["declared"]),
        (&json!(["Block"]), &json!([])),
        "{root}"
    );
    let exposed = json!([{"file": FILE, "class": "Block", "line": 11}, {"file": FILE, "class": "Model", "line": 26}]);
    assert_eq!(root["exposed"], exposed);
}

#[test]
fn a_fix_leaves_the_model_clean() {
    let sandbox = sandbox();
    assert_has(
        &sandbox.run(&["models", "--format=github"], 1),
        &["::error file=models/modeling_a.py,line=11"],
    );
    assert_has(&sandbox.run(&["--fix", "models"], 0), &["clean"]);
    assert_eq!(
        sandbox.read(FILE),
        MODEL
            .replace("[]", "[\"Block\"]")
            .replace("+ first", "+ first.to(x.device)")
    );
}

#[test]
fn pyproject_sets_levels() {
    let sandbox = sandbox();
    sandbox.write(
        "pyproject.toml",
        "[tool.shard-lint]\nexposed_join = \"warn\"\n",
    );
    assert_has(&sandbox.run(&["models"], 0), &["2 warnings"]);
    sandbox.run(&["models", "--deny-warnings"], 1);
    sandbox.write("pyproject.toml", "[tool.shard-lint]\nexposed = \"warn\"\n");
    assert_has(
        &sandbox.run(&["models"], 2),
        &["pyproject.toml", "`exposed`"],
    );
}

#[test]
fn a_baseline_accepts_only_the_findings_that_it_has() {
    let sandbox = sandbox();
    let lint = |code| sandbox.run(&["models", "--baseline=known.json"], code);
    assert_has(&lint(2), &["--update-baseline"]);
    sandbox.run(&["models", "--baseline=known.json", "--update-baseline"], 0);
    sandbox.write(FILE, &format!("# A new line moves the others.\n{MODEL}"));
    lint(0);
    sandbox.write(FILE, &MODEL.replace("x + first", "x * first"));
    assert_has(&lint(1), &["x * first", "1 error"]);
}
