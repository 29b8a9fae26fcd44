//! The lint, `infer` and `explain`: selection, levels, formats and exit codes.

mod summary;
mod tools;

use std::fs;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

pub const BROKEN: &str = "use candle_core::{Result, Tensor};
use candle_nn::{Embedding, Linear};

#[derive(Shardable)]
#[shard(split)]
pub struct Model {
    embed: Embedding,
    positions: Tensor,
    layers: Vec<Linear>,
}

#[shardable]
impl Model {
    pub fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        let tokens = self.embed.forward(ids)?;
        let x = tokens.broadcast_add(&self.positions)?;
        self.layers.iter().try_fold(x, |x, layer| x.apply(layer))
    }
}
";

pub fn snapshot(name: &str, text: &str) {
    insta::with_settings!({ snapshot_path => "../../../snapshots/lint", prepend_module_to_snapshot =>
        false, omit_expression => true }, {
        insta::assert_snapshot!(name, text);
    });
}

fn mended() -> String {
    BROKEN.replace(
        "forward(ids)?",
        "forward(ids)?.to_device(self.positions.device())?",
    )
}

pub fn folder(files: &[(&str, &str)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (path, text) in files {
        let path = folder.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    folder
}

pub fn manifest(name: &str, rest: &str) -> String {
    format!("[package]\nname = \"{name}\"\nversion = \"0.1.0\"\nedition = \"2024\"\n{rest}")
}

/// The exit code, stdout and stderr.
pub fn run(folder: &TempDir, arguments: &[&str]) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cargo-shard-lint"));
    let output = command
        .arg("shard-lint")
        .args(arguments)
        .current_dir(folder)
        .env_remove("CARGO_TERM_COLOR")
        .output()
        .unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

#[test]
fn each_format_shows_the_join_its_sources_and_a_failing_cut() {
    let folder = folder(&[("my model,100%/é.rs", BROKEN)]);
    for format in ["human", "json", "github"] {
        let (code, output, _) = run(&folder, &[".", "--format", format]);
        assert_eq!(code, 1);
        snapshot(format, &output);
    }
    let mut sarif: Value =
        serde_json::from_str(&run(&folder, &[".", "--format", "sarif"]).1).unwrap();
    let (rules, result) = (
        sarif["runs"][0]["tool"]["driver"]["rules"].take(),
        &sarif["runs"][0]["results"][0],
    );
    assert_eq!(
        rules[result["ruleIndex"].as_u64().unwrap() as usize]["id"],
        result["ruleId"]
    );
    assert_eq!(sarif["version"], "2.1.0");
    snapshot("sarif", &format!("{result:#}"));
    snapshot("infer", &run(&folder, &["infer", "."]).1);
    assert!(
        run(&folder, &[".", "--color", "always"])
            .1
            .contains('\u{1b}')
    );
}

#[test]
fn clean_code_exits_with_zero_and_what_cannot_run_with_two() {
    let folder = folder(&[("model.rs", &mended()), ("empty/notes.txt", "")]);
    assert_eq!(
        run(&folder, &["model.rs"]),
        (
            0,
            "checked 1 shardable type in 1 file: clean\n".into(),
            String::new()
        )
    );
    for (arguments, cause) in [
        (&["absent.rs"][..], "cannot read absent.rs"),
        (&["empty"], "no `.rs` file"),
        (&["infer", "empty/notes.txt"], "not a `.rs` file"),
        (
            &["--manifest-path", "Cargo.toml"],
            "cannot read the cargo workspace",
        ),
        (&["explain", "nothing"], "the lints are"),
    ] {
        let (code, _, error) = run(&folder, arguments);
        assert!(code == 2 && error.contains(cause), "{arguments:?}: {error}");
    }
}

#[test]
fn packages_are_selected_as_cargo_selects_them_and_set_their_own_levels() {
    let layer = "pub struct Shift; impl Shift { pub fn forward(&self, x: &Tensor) -> Result<Tensor> { x.relu() } }";
    let user = "#[derive(Shardable)] #[shard(split)] struct Model { #[shard(skip)] shift: my_layers::Shift }
        #[shardable] impl Model { fn forward(&self, x: &Tensor) -> Result<Tensor> { x + self.shift.forward(x)? } }";
    let folder = folder(&[
        (
            "Cargo.toml",
            "[workspace]\nmembers = [\"strict\", \"lax\", \"my-layers\", \
             \"user\"]\n[workspace.metadata.shard-lint]\nunbridged_join = \"warn\"",
        ),
        (
            "strict/Cargo.toml",
            &manifest(
                "strict",
                "[package.metadata.shard-lint]\nunbridged-join = \"deny\"",
            ),
        ),
        ("strict/src/lib.rs", "mod model;"),
        ("strict/src/model.rs", BROKEN),
        ("lax/Cargo.toml", &manifest("lax", "")),
        ("lax/src/main.rs", BROKEN),
        ("my-layers/Cargo.toml", &manifest("my-layers", "")),
        ("my-layers/src/lib.rs", layer),
        (
            "user/Cargo.toml",
            &manifest(
                "user",
                "[dependencies]\nmy-layers = { path = \"../my-layers\" }",
            ),
        ),
        ("user/src/lib.rs", user),
    ]);
    for (arguments, code, summary) in [
        (&[][..], 1, "1 error, 1 warning"),
        (
            &["--workspace", "--exclude", "strict"],
            0,
            "0 errors, 1 warning",
        ),
        (&["-p", "lax", "--deny-warnings"], 1, "1 error, 0 warnings"),
        (
            &["--manifest-path", "strict/Cargo.toml"],
            1,
            "1 error, 0 warnings",
        ),
        (&["lax/src/main.rs"], 0, "0 errors, 1 warning"),
        (&["-p", "user"], 0, "clean"),
    ] {
        let (status, output, error) = run(&folder, arguments);
        assert!(
            status == code && output.contains(summary),
            "{arguments:?}: {output}{error}"
        );
    }
    assert!(
        run(&folder, &["-p", "absent"])
            .2
            .contains("no package `absent`")
    );
    for (setting, cause) in [
        ("unbridged_join = \"never\"", "write \"allow\""),
        ("unbridged = \"warn\"", "no lint named `unbridged`"),
    ] {
        fs::write(
            folder.path().join("lax/Cargo.toml"),
            manifest("lax", &format!("[package.metadata.shard-lint]\n{setting}")),
        )
        .unwrap();
        let (code, _, error) = run(&folder, &[]);
        assert!(code == 2 && error.contains(cause), "{error}");
    }
}

#[test]
fn broken_files_are_located_and_the_rest_is_still_inferred() {
    let long = format!("fn f() {{ {}x }}", "-".repeat(200_000));
    let folder = folder(&[
        ("good.rs", BROKEN),
        ("bad.rs", "\u{feff}fn f() {\r\n    let \u{1b}[2J = 1;\r\n}"),
        ("deep.rs", &long),
        ("empty.rs", ""),
    ]);
    fs::write(folder.path().join("binary.rs"), b"// fine\n\xff").unwrap();
    let (code, output, error) = run(&folder, &["infer", ".", "--format", "json"]);
    let inferred: Value = serde_json::from_str(&output).unwrap();
    assert_eq!((code, &inferred["roots"][0]["name"]), (1, &"Model".into()));
    for place in ["bad.rs:2:9", "binary.rs:2:1", "deep.rs:1:"] {
        assert!(error.contains(place), "{place}: {error}");
    }
    assert!(!error.contains('\u{1b}') && error.len() < 4_000);
}

#[test]
fn the_manual_page_is_what_explain_prints() {
    let page = run(&folder(&[]), &["explain", "--all"]).1;
    assert!(
        page == include_str!("../../../docs/lints.md"),
        "run `cargo shard-lint explain --all > docs/lints.md`"
    );
}
