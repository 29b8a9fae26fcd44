//! The last lines of a run: what was checked, and what became of each model.

use std::process::Command;

use super::{BROKEN, folder, run};

#[test]
fn a_run_with_no_model_says_so_and_succeeds() {
    let folder = folder(&[
        ("plain.rs", "struct Config { layers: usize }"),
        ("plain.py", "class Config:\n    layers = 2\n"),
    ]);
    for arguments in [
        &["plain.rs"][..],
        &["plain.rs", "--fix"],
        &["plain.rs", "--diff"],
        &["plain.rs", "--format", "github"],
        &["infer", "plain.rs"],
        &["plain.py"],
        &["infer", "plain.py"],
    ] {
        let (code, output, error) = run(&folder, arguments);
        assert_eq!(code, 0, "{arguments:?}");
        assert!(!output.contains("clean"), "{arguments:?}: {output}");
        assert_eq!(error.matches("no model was found").count(), 1, "{error}");
    }
    assert_eq!(
        run(&folder, &["plain.rs"]).1,
        "checked 0 shardable types in 1 file: no model found\n"
    );
}

#[test]
fn a_models_outcome_fits_the_width_and_keeps_its_cause_and_fix() {
    let asks = BROKEN.replace(
        "let x =",
        "if ids.device().is_cpu() { return Ok(tokens) }\nlet x =",
    );
    let folder = folder(&[("some/deeply/nested/folder/of/the-models/model.rs", &asks)]);
    let summary = |columns: &str| {
        let output = Command::new(env!("CARGO_BIN_EXE_cargo-shard-lint"))
            .args(["--diff", "some"])
            .current_dir(&folder)
            .env("COLUMNS", columns)
            .output()
            .unwrap();
        let error = String::from_utf8(output.stderr).unwrap();
        error[error.find("       Split").unwrap()..].to_owned()
    };
    let line = summary("1000");
    assert_eq!(line.lines().count(), 1, "{line}");
    assert!(
        line.contains("(`device_kind_branch`); do the same"),
        "{line}"
    );
    for (columns, width) in [("", 80), ("70", 70)] {
        let wrapped = summary(columns);
        let widest = wrapped.lines().map(str::len).max().unwrap();
        assert!((width - 10..=width).contains(&widest), "{wrapped}");
        assert!(wrapped.split_whitespace().eq(line.split_whitespace()));
    }
}
