//! The files that the release at aee6f9d stored. `tests/fixtures/README.md` tells how it wrote each.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use shardable_checkpoint::Checkpoint;
use shardable_planner::{
    Description, DeviceMap, MaxMemory, Place, Plan, Planner, Profile, TensorKind, TensorSpec,
};
use walkdir::WalkDir;

use crate::plan::gguf_writer::write_llama_70b;
use crate::plan::sparse::{sparse_checkpoint, write_sparse};
use crate::sandbox::{CANDLE, MODEL, Sandbox, assert_has};

fn released() -> Sandbox {
    let app = Sandbox::new("");
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/aee6f9d");
    for entry in WalkDir::new(&folder) {
        let path = entry.unwrap().into_path();
        let name = path.strip_prefix(&folder).unwrap().to_str().unwrap();
        if let Some(name) = name.strip_suffix(".stored") {
            app.write(name, &fs::read_to_string(&path).unwrap());
        }
    }
    let files = [("src/lib.rs", MODEL), ("NOTES", "one\n")];
    app.publish("zoo", "1.0.0", CANDLE, &files);
    app.commit(".");
    app
}

/// The crate, and the checkpoints that its deployments name.
fn with_checkpoints() -> Sandbox {
    let app = released();
    fs::rename(sparse_checkpoint("llama-3.2-1b"), app.path("llama")).unwrap();
    write_llama_70b(&app.path("70b.gguf"));
    let matrix = json!({"dtype": "F32", "shape": [512, 512], "data_offsets": [0, 1 << 20]});
    let tensors = ["wte", "h.0.mlp", "h.1.mlp"].map(|it| (format!("{it}.weight"), matrix.clone()));
    write_sparse(
        &app.path("gpt2/model.safetensors"),
        tensors.into_iter().collect(),
    );
    app
}

fn describe(app: &Sandbox, model: &str) -> Description {
    if model.ends_with(".json") {
        return Description::from_json(&app.read(model)).unwrap();
    }
    let checkpoint = Checkpoint::open(app.path(model)).unwrap();
    let tensors = (checkpoint.tensors())
        .map(|(key, it)| TensorSpec::new(key, it.bytes(), &it.shape, TensorKind::Weight));
    Description::from_checkpoint(tensors.collect(), checkpoint.config().cloned())
}

#[test]
fn descriptions_and_profiles_are_read_and_written_unchanged() {
    let app = released();
    for name in ["plans/model.json", "plans/pair.json"] {
        assert_eq!(describe(&app, name).to_json(), app.read(name));
    }
    let profile = app.read("plans/profile.json");
    assert_eq!(Profile::from_json(&profile).unwrap().to_json(), profile);
}

#[test]
fn plans_are_read_whole_and_replay_as_they_are() {
    let app = with_checkpoints();
    let budgets: MaxMemory = "2x4GiB".parse().unwrap();
    for (name, model) in [
        ("offload", "llama"),
        ("serving", "llama"),
        ("renamed", "gpt2"),
        ("training", "plans/model.json"),
        ("several", "plans/pair.json"),
    ] {
        let text = app.read(&format!("snapshots/{name}.plan.json"));
        let (plan, model) = (Plan::from_json(&text).unwrap(), describe(&app, model));
        assert_eq!(plan.to_json(), text, "{name}");
        let replayed = Planner::new(&model, budgets.clone()).replay(&plan);
        assert_eq!(replayed.unwrap(), plan, "{name}");
    }

    let renamed = Plan::from_json(&app.read("snapshots/renamed.plan.json")).unwrap();
    let map: Value = renamed.to_transformers().parse().unwrap();
    assert_eq!(map["transformer.h.1"], 1);

    let map: DeviceMap = (app.read("snapshots/transformers.plan.json").parse()).unwrap();
    let model = describe(&app, "plans/model.json");
    let pinned = Planner::new(&model, budgets)
        .device_map(map)
        .plan()
        .unwrap();
    let places = Vec::from_iter(pinned.units().iter().map(|unit| unit.stored));
    assert_eq!(places, [0, 1, 0, 0].map(Place::Gpu));
}

#[test]
fn snapshots_pass_the_check_but_for_the_changes_that_the_changelog_names() {
    let app = with_checkpoints();
    let log = app.run(&["plan", "--check"], 1);
    let changed = Vec::from_iter(
        log.lines()
            .filter_map(|it| it.strip_prefix("changed    snapshots/")),
    );
    assert_eq!(
        changed,
        ["llama-cpp.plan.txt", "renamed.plan.json"],
        "{log}"
    );
    let flags = app.read("snapshots/llama-cpp.plan.txt");
    assert_has(
        &log,
        &[
            "2 of 11 plans differ",
            &format!("+{} --ctx-size", flags.trim()),
            "-  \"transformers_map\": {",
        ],
    );
    app.run(&["plan", "--update"], 0);
    app.run(&["plan", "--check"], 0);
}

#[test]
fn baselines_accept_their_findings_and_are_written_unchanged() {
    let app = released();
    for (code, baseline, count) in [
        ("src", "rust-baseline.json", 1),
        ("modeling_a.py", "python-baseline.json", 2),
    ] {
        app.run(&[code], 1);
        let log = app.run(&[code, "--baseline", baseline], 0);
        assert_has(&log, &[&format!("not shown: {count}\n")]);
        app.run(&[code, "--baseline", baseline, "--update-baseline"], 0);
    }
    assert!(app.is_clean());
}

#[test]
fn init_finds_all_that_it_wrote() {
    let app = released();
    for init in [&["init"][..], &["init", "--path", "../runtime"]] {
        assert_eq!(app.run(init, 0).matches("Found").count(), 3);
    }
    assert!(app.is_clean());
}

#[test]
fn an_adopted_copy_is_upgraded_and_only_the_users_edits_stay() {
    let app = released();
    assert_has(&app.run(&["adopt", "zoo"], 0), &["Unchanged zoo 1.0.0"]);
    assert!(app.is_clean());

    app.write("adopted/zoo/NOTES", "mine\n");
    let model = format!("{MODEL}// New.\n");
    app.publish(
        "zoo",
        "1.1.0",
        CANDLE,
        &[("src/lib.rs", &model), ("NOTES", "one\n")],
    );
    let manifest = app.read("Cargo.toml");
    app.write(
        "Cargo.toml",
        &manifest.replace("zoo = \"1\"", "zoo = \"1.1\""),
    );
    app.commit(".");
    assert_has(&app.run(&["adopt", "zoo"], 0), &["Adopted zoo 1.1.0"]);
    assert_has(
        &app.read("adopted/zoo/src/lib.rs"),
        &["#[shard(split)]", "// New."],
    );
    assert_eq!(app.read("adopted/zoo/NOTES"), "mine\n");
}
