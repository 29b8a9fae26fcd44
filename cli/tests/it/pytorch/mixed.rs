//! Projects that have both Rust and Python.

use serde_json::{Value, json};

use super::{FILE, MODEL, flagged, project, sandbox};
use crate::lint::BROKEN;
use crate::sandbox::{CANDLE, RUNTIME, Sandbox, assert_has, finish, manifest};

const RUST: &str = "src/lib.rs";

fn mixed() -> Sandbox {
    let sandbox = sandbox();
    sandbox.write(RUST, BROKEN);
    sandbox.write("pyproject.toml", "");
    sandbox
}

#[test]
fn every_format_has_both_languages() {
    let mixed = mixed();
    for paths in [&[][..], &["."], &[FILE, RUST]] {
        assert_eq!(flagged(&mixed, paths), [RUST, FILE]);
    }
    for format in [
        "--format=github",
        "--format=sarif",
        "--message-format=short",
        "--message-format=json",
    ] {
        assert_has(&mixed.run(&[format], 1), &[RUST, FILE]);
    }
    let summary = "1 shardable type in 1 file, and 2 modules in 1 file: 3 errors";
    assert_has(
        &mixed.run(&[], 1),
        &["broadcast_add", "return x + first", summary],
    );
    let inferred: Value =
        serde_json::from_str(&mixed.run(&["infer", "-q", "--format=json"], 0)).unwrap();
    assert_eq!(
        [0, 1].map(|at| &inferred["roots"][at]["file"]),
        [RUST, FILE]
    );
    assert_has(&mixed.run(&["infer", "--type=Model"], 0), &[RUST, FILE]);
}

#[test]
fn each_language_has_its_own_levels_and_both_share_a_baseline() {
    let mixed = mixed();
    mixed.run(&["--baseline=known.json", "--update-baseline"], 0);
    mixed.run(&[FILE, "--baseline=known.json", "--update-baseline"], 0);
    mixed.run(&["--baseline=known.json"], 0);
    mixed.write(
        "pyproject.toml",
        "[tool.shard-lint]\nexposed_join = \"allow\"",
    );
    assert_eq!(flagged(&mixed, &[]), [RUST]);
    let levels = "[package.metadata.shard-lint]\nunbridged_join = \"allow\"";
    mixed.write("Cargo.toml", &manifest("app", "0.1.0", levels));
    assert!(flagged(&mixed, &[]).is_empty());
}

#[test]
fn one_fix_mends_both() {
    let mixed = mixed();
    mixed.write(
        "Cargo.toml",
        &manifest("app", "0.1.0", &[CANDLE, RUNTIME].concat()),
    );
    assert_has(
        &mixed.run(&["--diff"], 1),
        &["+++ src/lib.rs", "+++ models/"],
    );
    assert_has(&mixed.run(&["--fix", "--allow-dirty"], 0), &["clean"]);
    assert!(mixed.read(RUST) != BROKEN && mixed.read(FILE) != MODEL);
}

#[test]
fn a_loose_rust_file_or_a_missing_cargo_hides_no_python() {
    let project = project();
    project.write("models/kernel.rs", "fn main() {}");
    assert_eq!(flagged(&project, &[]), [FILE]);
    assert_eq!(flagged(&project, &["models"]), [FILE]);

    let mixed = mixed();
    let mut command = mixed.command(env!("CARGO_BIN_EXE_cargo-shard-lint"));
    let log = finish(command.env("CARGO", mixed.path("absent")), 1);
    assert_has(&log, &["cargo cannot read", "3 errors"]);
}

#[test]
fn cargos_subcommand_keeps_to_its_packages_and_says_so() {
    let sandbox = sandbox();
    let note = "not Python such as models/modeling_a.py";
    assert_has(&sandbox.run(&[], 0), &[note]);
    sandbox.write("pyproject.toml", "");
    assert_has(&sandbox.run(&["shard-lint"], 0), &[note]);
    assert_has(&sandbox.run(&["--workspace"], 0), &[note]);
    assert_eq!(flagged(&sandbox, &["shard-lint", "."]), [FILE]);
    sandbox.write(FILE, "print 'a helper script'\n");
    assert!(!sandbox.run(&["shard-lint"], 0).contains("Python"));
}

#[test]
fn statistics_count_the_findings_of_each_lint() {
    let mixed = mixed();
    mixed.write(
        "pyproject.toml",
        "[tool.shard-lint]\nexposed_join = \"warn\"",
    );
    let log = mixed.run(&["--statistics"], 1);
    assert!(
        log.starts_with("2  warning  exposed_join\n1  error    unbridged_join\nchecked"),
        "{log}"
    );
    let report = mixed.run(&[FILE, "-q", "--statistics", "--format=json"], 0);
    assert_eq!(
        serde_json::from_str::<Value>(&report).unwrap()["statistics"],
        json!([{"lint": "exposed_join", "level": "warning", "count": 2}])
    );
    assert_has(
        &mixed.run(&["--statistics", "--format=sarif"], 2),
        &["`json` only"],
    );
}
