//! The check of a crate's candle before `--fix` edits it.

use crate::sandbox::{CANDLE, MODEL, Sandbox, assert_has, manifest};

const FIX: &[&str] = &["--fix", "--allow-dirty"];
const GIT: &str = "candle-core = { git = \"https://example.invalid/candle\", rev = \"abc\" }\n";

fn with_model(dependencies: &str) -> Sandbox {
    let app = Sandbox::new(dependencies);
    app.write("src/lib.rs", MODEL);
    app
}

fn lock(app: &Sandbox, version: &str, source: &str) {
    let package = format!(
        "[[package]]\nname = \"candle-core\"\nversion = \"{version}\"\nsource = \"{source}\"\n"
    );
    app.write("Cargo.lock", &package);
}

#[test]
fn every_requirement_that_allows_our_candle_is_accepted() {
    for requirement in ["0.11", "0.11.0", "=0.11.1", ">=0.9", "*"] {
        let app = with_model(&format!("candle-core = \"{requirement}\"\n"));
        // It is stale, or from before the requirement was raised.
        if requirement == "0.11" {
            lock(&app, "0.9.2", "registry+mock");
        }
        assert!(!app.run(FIX, 0).contains("warning"), "{requirement}");
        assert_ne!(app.read("src/lib.rs"), MODEL);
    }
}

#[test]
fn a_hold_on_another_release_is_fixed_and_told_which_to_use() {
    for requirement in ["=0.11.0", "=0.11.3", "^0.11.2"] {
        let log = with_model(&format!("candle-core = \"{requirement}\"\n")).run(FIX, 0);
        let held = format!("held to candle-core {requirement}");
        assert_has(&log, &[&held, "only with 0.11.1"]);
    }
}

#[test]
fn another_candle_is_named_and_nothing_is_edited() {
    for (dependency, found) in [
        ("candle-core = \">=0.8\"\n", "candle-core 0.9.2"),
        (
            "candle-transformers = \"0.12\"\n",
            "candle-transformers ^0.12",
        ),
        (
            "candle = { package = \"our-candle-core\", version = \"0.11\" }\n",
            "a fork",
        ),
        (GIT, "0.9.2 from https://example.invalid/candle"),
    ] {
        let app = with_model(dependency);
        lock(
            &app,
            "0.9.2",
            "git+https://example.invalid/candle?rev=abc#abc",
        );
        assert_has(&app.run(FIX, 2), &[found, "0.11"]);
        assert_has(&app.run(&["--diff"], 1), &[found, "+#[shard(split)]"]);
        assert_eq!(app.read("src/lib.rs"), MODEL);
    }
}

#[test]
fn a_git_revision_is_told_of_the_patch_until_it_has_one() {
    for (patch, warns) in [
        (String::new(), true),
        (format!("[patch.crates-io]\n{GIT}"), false),
    ] {
        let app = with_model(&format!("{GIT}{patch}"));
        lock(
            &app,
            "0.11.1",
            "git+https://example.invalid/candle?rev=abc#abc",
        );
        assert_eq!(app.run(FIX, 0).contains("[patch.crates-io]"), warns);
    }
}

#[test]
fn without_candle_only_code_that_names_it_is_fixed() {
    let app = with_model("");
    assert_has(&app.run(FIX, 0), &["warning: found no candle"]);
    let other = MODEL.split_once("\n\n").unwrap().1;
    app.write("src/lib.rs", other);
    app.run(FIX, 2);
    assert_eq!(app.read("src/lib.rs"), other);
}

#[test]
fn a_vendored_candle_is_never_edited() {
    let app = with_model("candle-nn = { path = \"nn\" }\n[workspace]\n");
    app.write("nn/Cargo.toml", &manifest("candle-nn", "0.11.1", CANDLE));
    app.write("nn/src/lib.rs", MODEL);
    assert_has(
        &app.run(&["--fix", "--allow-dirty", "--workspace"], 0),
        &["`candle-nn` was left as it is"],
    );
    assert_eq!(app.read("nn/src/lib.rs"), MODEL);
    assert_ne!(app.read("src/lib.rs"), MODEL);
}
