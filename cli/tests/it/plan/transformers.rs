//! Maps for transformers, from descriptions that are written here. The tests that need transformers are Python's.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::sparse::sparse_checkpoint;
use super::{command, outcome, plan};

const CODE: &str = "\
import torch
from torch import nn
from transformers import AutoModel, PreTrainedModel

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(4)
        self.mlp = nn.Linear(4, 4)

    def forward(self, x):
        return x + self.mlp(self.norm(x))

class Model(PreTrainedModel):
    def __init__(self, config):
        super().__init__(config)
        self.first = nn.Linear(4, 4)
        self.layers = nn.ModuleList([Block() for _ in range(6)])
        self.drop = nn.Dropout()
        self.last = nn.Linear(4, 4)
        self.absent = nn.Linear(4, 4) if config.extra else None

    def forward(self, inputs):
        x = start = self.first(inputs)
        for layer in self.layers:
            x = layer(x); IN_LOOP
        AFTER
        return x
";

/// A folder with `model.json`, which describes eight units of 1 MiB and one with no weights.
pub fn described(in_loop: &str, after: &str, bridged: bool) -> TempDir {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("modeling.py");
    fs::write(
        &file,
        CODE.replace("IN_LOOP", in_loop).replace("AFTER", after),
    )
    .unwrap();
    let unit = |name: &str, stack: Value| {
        let weight =
            json!({"key": format!("{name}.weight"), "bytes": 1 << 20, "shape": [512, 512]});
        json!({"name": name, "stack": stack, "tensors": [weight]})
    };
    let mut units = vec![unit("first", Value::Null)];
    units.extend((0..6).map(|at| unit(&format!("layers.{at}"), json!(["layers", at]))));
    units.extend([
        json!({"name": "drop", "glued": true, "tensors": []}),
        unit("last", Value::Null),
    ]);
    let python = json!({"class": "Model", "file": file, "bridged": bridged, "notes": ["a word from Python"]});
    let description = json!({"format": 1, "units": units, "python": python});
    fs::write(folder.path().join("model.json"), description.to_string()).unwrap();
    folder
}

/// The place of each unit, in order, and the notes.
fn places(folder: &TempDir, options: &str) -> (String, String) {
    let outcome = plan(
        folder,
        &format!("model.json --format transformers {options}"),
    );
    let notes = outcome.stderr.clone();
    let text = outcome.text();
    let values = text.lines().filter_map(|line| line.split_once(": "));
    let places = values.map(|(_, place)| &place.trim_start_matches('"')[..1]);
    (places.collect(), notes)
}

#[test]
fn a_map_keeps_the_sides_of_each_join_together() {
    for (after, expected) in [
        ("x = self.last(x)", "000011111"),
        ("x = self.last(x) + start", "000111110"),
        ("x = self.last(x) * inputs", "000111110"),
        ("x = x + start", "000111001"),
        (
            "x = self.last(x) + start.to(self.last.weight.device)",
            "000011111",
        ),
        ("x = self.last(x) + self.absent(start)", "000011111"),
    ] {
        let (places, notes) = places(&described("", after, false), "--gpus 2x1GiB");
        assert_eq!(places, expected, "{after}");
        assert!(
            notes.contains("note: a word from Python") && !notes.contains("bridge"),
            "{notes}"
        );
    }
}

#[test]
fn a_bridged_model_is_cut_anywhere() {
    for (bridged, flag) in [(true, ""), (false, " --bridged")] {
        let folder = described("", "x = self.last(x) + start", bridged);
        let (places, notes) = places(&folder, &format!("--gpus 2x1GiB{flag}"));
        assert_eq!(places, "000011111");
        assert!(!notes.contains("bridge"), "{notes}");
    }
}

#[test]
fn a_join_that_is_not_avoided_is_named_with_its_fix() {
    let (in_each, at_end) = (
        described("x = x + start", "pass", false),
        described("", "x = self.last(x) + start", false),
    );
    for (folder, options, line) in [
        (&in_each, "--gpus 2x1GiB", 26),
        (&at_end, "--gpus 8x1500KiB", 27),
        (&at_end, "--gpus 2x1GiB --device-map pins.json", 27),
    ] {
        fs::write(
            folder.path().join("pins.json"),
            r#"{"first": 0, "last": 1}"#,
        )
        .unwrap();
        let (places, notes) = places(folder, options);
        assert!(places.contains('0') && places.contains('1'), "{places}");
        let words = format!("modeling.py:{line}; call `shard_lint.bridge(model)`");
        assert!(notes.contains(&words), "{options}: {notes}");
    }
    // Offloaded units run on the one GPU too.
    let (places, notes) = places(&in_each, "--gpus 5MiB --max-memory cpu=1GiB");
    assert!(
        places.contains('c') && !notes.contains("bridge"),
        "{places} {notes}"
    );
}

#[test]
fn the_cost_of_avoiding_a_join_is_told() {
    let folder = described("", "x = self.last(x) + x + start", false);
    let (_, notes) = places(&folder, "--gpus 4x1GiB");
    assert!(
        notes.contains("one GPU gets 38%") && notes.contains("--bridged brings that down to 25%"),
        "{notes}"
    );
}

#[test]
fn code_that_cannot_be_read_is_not_taken_to_be_safe() {
    let folder = described("", "pass", false);
    fs::remove_file(folder.path().join("modeling.py")).unwrap();
    let (_, notes) = places(&folder, "--gpus 2x1GiB");
    assert!(
        notes.contains("the code of `Model` could not be followed"),
        "{notes}"
    );
}

#[test]
fn the_options_of_transformers_are_refused_where_they_would_do_nothing() {
    let folder = described("", "pass", false);
    for flag in ["--class=X", "--trust-remote-code", "--bridged"] {
        plan(&folder, &format!("model.json --gpus 1GiB {flag}"))
            .assert_fails(2, "add --format transformers");
    }
    plan(
        &folder,
        "model.json --gpus 1GiB --format transformers --class X",
    )
    .assert_fails(2, "has config.json");
}

#[test]
fn with_no_python_it_says_what_to_install() {
    let folder = sparse_checkpoint("llama-3.1-8b");
    for (gpus, fits) in [("24GiB", true), ("1GiB", false)] {
        let outcome = outcome(
            command(&folder, &format!(". --gpus {gpus} --format transformers")).env_clear(),
        );
        outcome.assert_fails(2, "pip install torch transformers");
        assert_eq!(
            !outcome.stderr.contains("does not fit"),
            fits,
            "{outcome:?}"
        );
    }
}

#[cfg(unix)]
#[test]
fn a_deployment_passes_its_options_to_a_python_that_the_user_chose() {
    use std::os::unix::fs::PermissionsExt;
    let project = described("", "pass", false);
    let write = |name: &str, text: &str| {
        let path = project.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    };
    write("config.json", "{}");
    write(".venv/bin/python", "#!/bin/sh\necho \"$@\" >&2; exit 2\n");
    write("src/lib.rs", "");
    write(
        "Cargo.toml",
        "[package]\nname = \"app\"\n[package.metadata.shard-lint.plans.served]\nmodel = \".\"\ngpus = \"1GiB\"\n\
         format = \"transformers\"\nclass = \"Other\"\ntrust-remote-code = true\ndtype = \"float16\"\n",
    );
    let mut update = command(&project, "--update");
    let words = "--class=Other --trust-remote-code --dtype=f16 --output";
    outcome(update.env("VIRTUAL_ENV", project.path().join(".venv"))).assert_fails(2, words);

    // An environment in the model's folder may have come with the model.
    let mut unasked = command(&project, ". --gpus 1GiB --format transformers");
    outcome(unasked.env_clear()).assert_fails(2, "no Python was found");
}
