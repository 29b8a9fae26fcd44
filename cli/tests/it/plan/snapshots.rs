//! `--check` and `--update`.

use std::fs;

use tempfile::TempDir;

use super::plan;
use super::sparse::sparse_checkpoint;

/// Makes the folder of a checkpoint a package with these deployments.
fn list(project: &TempDir, deployments: &str) {
    let package =
        "[package]\nname = \"app\"\nedition = \"2024\"\n[lib]\npath = \"lib.rs\"\n[workspace]\n";
    fs::write(
        project.path().join("Cargo.toml"),
        format!("{package}{deployments}"),
    )
    .unwrap();
}

fn production(gpus: &str) -> String {
    format!("[package.metadata.shard-lint.plans.production]\nmodel = \".\"\ngpus = \"{gpus}\"\n")
}

#[test]
fn check_fails_with_a_diff_until_update_accepts_the_change() {
    let project = sparse_checkpoint("llama-3.1-8b");
    let snapshot = project.path().join("snapshots/production.plan.txt");
    list(&project, &production("2x24GiB"));
    plan(&project, "--check").assert_fails(1, "plan --update");
    assert!(!snapshot.exists());
    assert_eq!(
        plan(&project, "--update").text(),
        "created    snapshots/production.plan.txt\n"
    );
    let first = fs::read_to_string(&snapshot).unwrap();
    assert_eq!(first, plan(&project, ". --gpus 2x24GiB").text());

    fs::write(&snapshot, first.replace('\n', "\r\n")).unwrap();
    let manifest = "--check --manifest-path ../Cargo.toml";
    assert!(
        plan(snapshot.parent().unwrap(), manifest)
            .text()
            .starts_with("unchanged")
    );

    list(&project, &production("24GiB,16GiB"));
    let changed = plan(&project, "--check");
    changed.assert_fails(1, "1 of 1 plans differ");
    for line in [
        "\n-  model.layers.0-15 ",
        "\n+  model.layers.0-19 ",
        "\n   model.embed_tokens ",
    ] {
        assert!(changed.stdout.contains(line), "{}", changed.stdout);
    }
    plan(&project, "--update").text();
    plan(&project, "--check").text();
}

#[test]
fn a_deployment_names_its_cards() {
    let project = sparse_checkpoint("llama-3.1-8b");
    let keys = "strategy = \"fastest\"\nlength = 4096\nin-chunks = 512\nat-once = 2\nreply = 64\n";
    list(&project, &(production("2xRTX 4090") + keys));
    plan(&project, "--update").text();
    let flags =
        ". --gpus 2x4090 --strategy fastest --length 4096 --in-chunks 512 --at-once 2 --reply 64";
    let written = fs::read_to_string(project.path().join("snapshots/production.plan.txt")).unwrap();
    assert_eq!(written, plan(&project, flags).text());
    assert!(written.contains("in chunks of 512, 2 requests at once, replies of 64"));
}

#[test]
fn a_deployment_takes_the_options_of_the_command() {
    let project = sparse_checkpoint("llama-3.1-8b");
    let table = "[workspace.metadata.shard-lint.plans.serve]\nmodel = \".\"\nmax-memory = \"3x40GiB\"\n\
                 strategy = \"balanced_low_0\"\nbatch = 2\nlength = 512\nall-logits = true\nformat = \"json\"\n";
    list(&project, table);
    plan(&project, "--update").text();
    let flags = ". --gpus 3x40GiB --strategy balanced_low_0 --batch 2 --length 512 --all-logits --format json";
    let written = fs::read_to_string(project.path().join("snapshots/serve.plan.json")).unwrap();
    assert_eq!(written, plan(&project, flags).text());

    list(&project, &production("24GiB"));
    plan(&project, "--update").assert_fails(0, "serve.plan.json belongs to no deployment");
}

#[test]
fn bad_deployments_are_named_and_write_nothing() {
    let project = sparse_checkpoint("llama-3.2-1b");
    let good = production("24GiB").replace("production", "good");
    for (deployments, code, words) in [
        (String::new(), 2, "no deployments are listed"),
        (
            production("1GiB"),
            1,
            "deployment `production`: the model does not fit",
        ),
        (
            good.clone() + &production("24"),
            2,
            "deployment `production`: the size `24` has no unit",
        ),
        (good.clone() + "gpu = 2\n", 2, "unknown field `gpu`"),
        (good.replace("good", "\"../up\""), 2, "`../up` names a file"),
    ] {
        list(&project, &deployments);
        plan(&project, "--update").assert_fails(code, words);
        assert!(!project.path().join("snapshots").exists());
    }
    plan(&project, "--check --gpus 8GB").assert_fails(2, "cannot be used with");
}

#[test]
fn a_deployment_takes_the_aliases_of_the_command() {
    let project = sparse_checkpoint("llama-3.1-8b");
    // With no config, Python is not asked.
    fs::remove_file(project.path().join("config.json")).unwrap();
    let aliases = "context = 64\ndtype = \"BFloat16\"\nformat = \"device-map\"\nstrategy = \"balanced-low-0\"\n";
    list(&project, &(production("2x24G") + aliases));
    plan(&project, "--update").text();
    let flags =
        ". --gpus 2x24GiB --length 64 --dtype bf16 --format transformers --strategy balanced_low_0";
    let written =
        fs::read_to_string(project.path().join("snapshots/production.plan.json")).unwrap();
    assert_eq!(written, plan(&project, flags).text());
}

#[cfg(unix)]
#[test]
fn a_description_is_checked_against_the_program_that_prints_it() {
    use shardable_planner::{Description, TensorKind, TensorSpec, Unit};
    let project = TempDir::new().unwrap();
    let write_code = |layers: usize| {
        let layer = |n| {
            Unit::new(
                format!("l{n}"),
                vec![TensorSpec::new(
                    format!("l{n}.w"),
                    8,
                    &[2],
                    TensorKind::Weight,
                )],
            )
        };
        let description = Description::new((0..layers).map(layer).collect());
        fs::write(project.path().join("the code"), description.to_json()).unwrap();
    };
    let deployment = production("2x1GiB").replace("\".\"", "\"plans/model.json\"");
    let printed_by = |program| list(&project, &format!("{deployment}described-by = {program}\n"));
    list(&project, &deployment);
    plan(&project, "--update").assert_fails(2, "does not exist; set `model` to a checkpoint");
    printed_by("\"cat 'the code'\"");
    write_code(2);
    let created = "created    plans/model.json\ncreated    snapshots/production.plan.txt\n";
    assert_eq!(plan(&project, "--update").text(), created);
    plan(&project, "--check").text();

    write_code(4);
    let stale = plan(&project, "--check");
    stale.assert_fails(1, "not what its program prints");
    assert!(
        stale.stdout.contains("changed    plans/model.json") && stale.stdout.contains("\n+  l3 ")
    );
    for (program, cause) in [
        ("[\"false\"]", "`false` failed"),
        ("\"echo hello\"", "and nothing else"),
        ("\"./absent\"", "cannot run"),
    ] {
        printed_by(program);
        plan(&project, "--update").assert_fails(2, cause);
    }
    list(&project, &deployment);
    plan(&project, "--check").assert_fails(0, "`described-by`");
}
