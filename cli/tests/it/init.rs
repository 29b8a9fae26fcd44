//! `init`.

use crate::sandbox::{CANDLE, Sandbox, assert_has, finish, manifest};

const WORKFLOW: &str = ".github/workflows/shard-lint.yml";

/// Writes the sources of shardable and of a command that prints `output`.
fn write_checkout(app: &Sandbox, folder: &str, output: &str) {
    let main = format!("fn main() {{ println!({output:?}) }}");
    for (path, text) in [
        ("runtime/Cargo.toml", &manifest("shardable", "0.3.0", "")),
        ("runtime/src/lib.rs", &String::new()),
        ("cli/Cargo.toml", &manifest("cargo-shard-lint", "0.3.0", "")),
        ("cli/src/main.rs", &main),
    ] {
        app.write(&format!("{folder}/{path}"), text);
    }
}

/// Runs the workflow's steps up to the installation, as a runner would, and gives what the installed command prints.
///
/// Git takes `https://example.invalid/s` to be the folder `../upstream`.
#[cfg(unix)]
fn install(app: &Sandbox) -> String {
    let workflow = app.read(WORKFLOW);
    let is_script = |line: &&str| line.starts_with("          ");
    let scripts = workflow.split("run: |\n").skip(1);
    let script: Vec<_> = scripts
        .flat_map(|rest| rest.lines().take_while(is_script))
        .collect();
    // The machine that runs the tests may have the real command.
    let script = script
        .join("\n")
        .replace("command -v cargo-shard-lint", "false");
    let upstream = format!("url.file://{}.insteadOf", app.path("../upstream").display());
    let mut bash = app.command("bash");
    bash.args(["-euo", "pipefail", "-c", &script]).envs([
        ("GITHUB_ENV", "../environment"),
        ("CARGO_NET_GIT_FETCH_WITH_CLI", "true"),
        ("GIT_CONFIG_COUNT", "1"),
        ("GIT_CONFIG_KEY_0", &upstream),
        ("GIT_CONFIG_VALUE_0", "https://example.invalid/s"),
    ]);
    finish(&mut bash, 0);
    let installed = app.path("../home/bin/cargo-shard-lint");
    finish(&mut app.command(installed.to_str().unwrap()), 0)
}

#[test]
fn a_crate_gets_the_dependency_a_deployment_and_a_workflow_once() {
    let app = Sandbox::new(CANDLE);
    write_checkout(&app, "inside", "inside");
    app.run(
        &[
            "init",
            "--path",
            "inside/runtime",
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
            "shardable = { path = \"inside/runtime\", version = \"0.3.0\" }",
            deployment,
        ],
    );
    assert_has(&app.read(WORKFLOW), &["actions/cache", "plan --check"]);
    assert_has(
        &app.run(&["plan", "--check"], 2),
        &["deployment `production`", "weights"],
    );
    #[cfg(unix)]
    assert_eq!(install(&app), "inside\n");
    app.write(WORKFLOW, "# Mine.\n");
    app.commit(".");
    assert!(!app.run(&["init"], 0).contains("Added"));
    assert!(app.is_clean());
}

#[cfg(unix)]
#[test]
fn the_workflow_installs_the_revision_that_is_locked() {
    let app = Sandbox::new("shardable = { git = \"https://example.invalid/s\" }\n");
    assert_has(
        &app.run(&["init", "--git", "https://example.invalid/other"], 2),
        &["already takes shardable from"],
    );
    app.run(&["init", "--git", "https://example.invalid/s"], 0);
    for version in ["first", "second"] {
        write_checkout(&app, "../upstream", version);
        app.commit("../upstream");
        assert_eq!(install(&app), "first\n");
    }
    std::fs::remove_file(app.path("Cargo.lock")).unwrap();
    assert_eq!(install(&app), "second\n");
    // The key of the cache follows the revision.
    let revision = app.git("../upstream", &["rev-parse", "HEAD"]);
    assert!(
        app.read("../environment")
            .ends_with(&format!("LOCKED={revision}"))
    );
}

#[cfg(unix)]
#[test]
fn the_workflow_installs_the_release_that_is_locked() {
    let app = Sandbox::new("shardable = \"0.3\"\n");
    app.publish("shardable", "0.3.0", "", &[]);
    for version in ["0.3.0", "0.3.1"] {
        let main = format!("fn main() {{ println!({version:?}) }}");
        app.publish("cargo-shard-lint", version, "", &[("src/main.rs", &main)]);
    }
    app.run(&["init"], 0);
    assert_eq!(install(&app), "0.3.0\n");
}

#[test]
fn no_workflow_is_written_until_a_runner_could_get_shardable() {
    let app = Sandbox::new(CANDLE);
    let log = app.run(&["init", "--path", "../runtime"], 0);
    assert_has(&log, &["no CI workflow", "../runtime", "`git = \"URL\"`"]);
    assert!(!app.path(WORKFLOW).exists());
    let moved = app
        .read("Cargo.toml")
        .replace("path = \"../runtime", "git = \"https://example.invalid/s");
    app.write("Cargo.toml", &moved);
    assert_has(&app.run(&["init"], 0), &["Added a CI workflow"]);
}

#[test]
fn the_crate_can_be_packaged() {
    for source in [
        ["--path", "../runtime"],
        ["--git", "https://example.invalid/s"],
    ] {
        let app = Sandbox::new(CANDLE);
        app.run(&["init", source[0], source[1]], 0);
        let log = app.cargo(&[
            "package",
            "--offline",
            "--allow-dirty",
            "--no-verify",
            "--exclude-lockfile",
        ]);
        assert_has(&log, &["Packaged"]);
    }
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
        (
            CANDLE,
            &["init", "--under-feature", "a b"],
            "the name of one feature",
        ),
        (
            CANDLE,
            &["init", "--under-feature", "default"],
            "other than `default`",
        ),
        (
            "shardable = \"0.1\"\n",
            &["init", "--under-feature", "gpus"],
            "has shardable in every build",
        ),
        (
            "candle-core = { version = \"0.11\", optional = true }\n",
            &["init", "--under-feature", "candle-core"],
            "another name",
        ),
    ] {
        let app = Sandbox::new(dependencies);
        assert_has(&app.run(arguments, 2), &[cause]);
        assert!(app.is_clean());
    }
}
