//! `init`.

use crate::sandbox::{CANDLE, Sandbox, assert_has};

const WORKFLOW: &str = ".github/workflows/shard-lint.yml";

#[test]
fn a_crate_gets_the_dependency_a_deployment_and_a_workflow_once() {
    let app = Sandbox::new(CANDLE);
    app.run(
        &[
            "init",
            "--path",
            "../runtime",
            "--model",
            "weights",
            "--gpus",
            "4x16GiB",
        ],
        0,
    );
    let deployment =
        "[package.metadata.shard-lint.plans.production]\nmodel = \"weights\"\ngpus = \"4x16GiB\"\n";
    assert_has(
        &app.read("Cargo.toml"),
        &[
            "# Keep.",
            "shardable = { path = \"../runtime\" }",
            deployment,
        ],
    );
    assert_has(
        &app.read(WORKFLOW),
        &[
            "cargo install --locked --path ../runtime/../cli",
            "plan --check",
        ],
    );
    assert_has(
        &app.run(&["plan", "--check"], 2),
        &["deployment `production`", "weights"],
    );
    app.write(WORKFLOW, "# Mine.\n");
    app.commit(".");
    assert!(!app.run(&["init"], 0).contains("Added"));
    assert!(app.is_clean());
}

#[test]
fn the_workflow_installs_the_revision_that_the_crate_uses() {
    let app = Sandbox::new("shardable = { git = \"https://example.invalid/s\", tag = \"v1\" }\n");
    assert_has(
        &app.run(&["init", "--git", "https://example.invalid/other"], 2),
        &["already takes shardable from"],
    );
    app.run(&["init"], 0);
    assert_has(
        &app.read(WORKFLOW),
        &["--git https://example.invalid/s --tag v1 cargo-shard-lint"],
    );
}

#[test]
fn the_default_source_is_the_checkout_of_this_command_and_line_ends_are_kept() {
    let app = Sandbox::new(CANDLE);
    app.write("Cargo.toml", &app.read("Cargo.toml").replace('\n', "\r\n"));
    app.run(&["init"], 0);
    let manifest = app.read("Cargo.toml");
    assert_has(&manifest, &["shardable = { path = ", "runtime"]);
    assert_eq!(
        manifest.matches('\n').count(),
        manifest.matches("\r\n").count()
    );
}

#[test]
fn bad_input_changes_nothing() {
    for (dependencies, arguments, cause) in [
        (CANDLE, &["init", "--gpus", "many"][..], "--gpus"),
        (
            CANDLE,
            &["init", "--path", "src"],
            "does not hold the `shardable` crate",
        ),
        (CANDLE, &["init", "-p", "ap"], "--package: app"),
        ("candle-core = \"0.9\"\n", &["init"], "candle-core ^0.9"),
        ("", &["init"], "found no candle"),
    ] {
        let app = Sandbox::new(dependencies);
        assert_has(&app.run(arguments, 2), &[cause]);
        assert!(app.is_clean());
    }
}
