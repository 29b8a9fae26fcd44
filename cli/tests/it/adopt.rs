//! `adopt`, on a crate of models named `zoo`.

use crate::sandbox::{CANDLE, MODEL, RUNTIME, Sandbox, assert_has, manifest};

const ADOPT: &[&str] = &["adopt", "zoo"];
const SPLIT: &str = "#[derive(Shardable)]\n#[shard(split)]\npub struct Model";

fn with_zoo() -> Sandbox {
    let app = Sandbox::new(&format!("{CANDLE}{RUNTIME}zoo = \"1\"\n"));
    let notes = ["edited", "both", "plain", "gone", "gone-edited"].map(|name| (name, "one\n"));
    app.publish(
        "zoo",
        "1.0.0",
        CANDLE,
        &[&notes[..], &[("src/lib.rs", MODEL)]].concat(),
    );
    app
}

#[test]
fn a_dependency_is_copied_with_its_licence_patched_in_and_fixed() {
    let app = with_zoo();
    assert_has(&app.run(ADOPT, 0), &["Adopted zoo 1.0.0 in adopted/zoo"]);
    assert_has(&app.read("adopted/zoo/src/lib.rs"), &[SPLIT]);
    let linted = app.run(&[], 0);
    assert!(
        linted.ends_with("defined elsewhere: clean\n") && !linted.contains("no model"),
        "{linted}"
    );
    assert_has(
        &app.read("adopted/zoo/Cargo.toml"),
        &["shardable = { path = \"../../../runtime\" }"],
    );
    assert_has(
        &app.read("Cargo.toml"),
        &[
            "# Keep.",
            "[patch.crates-io]\nzoo = { path = \"adopted/zoo\" }",
        ],
    );
    assert_has(
        &app.read("Cargo.lock"),
        &["name = \"zoo\"\nversion = \"1.0.0\"\ndependencies"],
    );
    assert_eq!(app.read("adopted/zoo/LICENSE"), "The licence.\n");
    assert_eq!(app.read("../registry/zoo-1.0.0/src/lib.rs"), MODEL);
    assert!(!app.path("adopted/zoo/.cargo-checksum.json").exists());
    // The tree is dirty now, but there is nothing to write.
    assert_has(&app.run(ADOPT, 0), &["Unchanged zoo"]);
    app.run(&["adopt", "zoo", "--diff"], 0);
}

#[test]
fn a_preview_and_a_dirty_tree_write_nothing() {
    let app = with_zoo();
    let diff = app.run(&["adopt", "zoo", "--diff"], 1);
    assert_has(
        &diff,
        &[
            "+++ adopted/zoo/src/lib.rs",
            "+#[shard(split)]",
            "+[patch.crates-io]",
        ],
    );
    assert!(app.is_clean());
    app.write("notes.txt", "");
    assert_has(&app.run(ADOPT, 2), &["notes.txt", "--allow-dirty"]);
    assert_eq!(app.git(".", &["status", "--porcelain"]), "?? notes.txt\n");
    app.run(&["adopt", "zoo", "--allow-dirty"], 0);
}

#[test]
fn an_upgrade_keeps_every_edit() {
    let app = with_zoo();
    app.run(ADOPT, 0);
    for name in ["edited", "both", "gone-edited", "added"] {
        app.write(&format!("adopted/zoo/{name}"), "mine\n");
    }
    let model = format!("{MODEL}// New.\n");
    let files = [
        ("src/lib.rs", &*model),
        ("edited", "one\n"),
        ("both", "two\n"),
        ("plain", "two\n"),
    ];
    app.publish("zoo", "1.1.0", CANDLE, &files);
    app.write(
        "Cargo.toml",
        &app.read("Cargo.toml")
            .replace("zoo = \"1\"", "zoo = \"1.1\""),
    );
    app.commit(".");
    assert_has(
        &app.run(ADOPT, 1),
        &["Adopted zoo 1.1.0", "merge adopted/zoo/both.upstream"],
    );
    let read = |name: &str| app.read(&format!("adopted/zoo/{name}"));
    assert_eq!(
        ["edited", "both", "gone-edited", "added"].map(read),
        ["mine\n"; 4]
    );
    assert_eq!(["plain", "both.upstream"].map(read), ["two\n"; 2]);
    assert_has(&read("src/lib.rs"), &[SPLIT, "// New."]);
    assert!(!app.path("adopted/zoo/gone").exists());
    app.run(ADOPT, 1);
    std::fs::remove_file(app.path("adopted/zoo/both.upstream")).unwrap();
    app.run(ADOPT, 0);
    assert_eq!(read("both"), "mine\n");
}

#[test]
fn fields_that_were_asked_to_be_apart_are_declared_again_after_an_upgrade() {
    let app = with_zoo();
    let upgrade = |version: &str, model: &str| {
        app.publish("zoo", version, CANDLE, &[("src/lib.rs", model)]);
        let needs = format!("{CANDLE}{RUNTIME}zoo = \"={version}\"\n");
        let old = app.read("Cargo.toml");
        let patch = old.find("[patch").map_or("", |at| &old[at..]);
        app.write("Cargo.toml", &(manifest("app", "0.1.0", &needs) + patch));
        app.commit(".");
    };
    let model = "use candle_core::{Module, Result, Tensor};
        use candle_nn::Linear;
        pub struct Block { up: Linear, down: Linear }
        impl Block { fn forward(&self, x: &Tensor) -> Result<Tensor> { x + x.apply(&self.up)?.apply(&self.down)? } }
        pub struct Model { layers: Vec<Block> }";
    let declared = || {
        app.read("adopted/zoo/src/lib.rs")
            .matches("shard(apart)")
            .count()
    };
    upgrade("1.1.0", model);
    app.run(&["adopt", "zoo", "--apart", "Block.up"], 0);
    upgrade("1.2.0", &format!("{model} // New."));
    app.run(ADOPT, 0);
    assert_has(
        &app.read("adopted/zoo/src/lib.rs"),
        &["#[shard(apart)] up", "// New."],
    );
    assert_eq!(declared(), 1);

    app.run(&["adopt", "zoo", "--apart", "--allow-dirty"], 0);
    upgrade("1.3.0", &format!("{model} // Newer."));
    app.run(ADOPT, 0);
    assert_eq!(declared(), 2);

    upgrade("1.4.0", &model.replace("up", "wide"));
    assert_has(
        &app.run(ADOPT, 2),
        &[
            "`Block` has no such field",
            "remove it from adopted/zoo/.adopted.json",
        ],
    );
    assert_has(
        &app.run(&["adopt", "zoo", "--apart", "up"], 2),
        &["write `Type.field`"],
    );
}

#[test]
fn a_member_of_a_git_workspace_is_made_to_stand_alone() {
    let app = Sandbox::new("");
    let root = "[workspace]\nmembers = [\"zoo\", \"parts\"]\n[workspace.package]\nversion = \"2.0.0\"\n\
                [workspace.dependencies]\ncandle-core = \"0.11\"\nparts = { path = \"parts\" }\n";
    let zoo = "[package]\nname = \"zoo\"\nversion.workspace = true\n\
               [dependencies]\ncandle-core.workspace = true\nparts = { workspace = true, optional = true }\n";
    for (path, text) in [
        ("Cargo.toml", root),
        ("COPYING", "Theirs.\n"),
        ("zoo/Cargo.toml", zoo),
        ("zoo/src/lib.rs", MODEL),
        ("parts/Cargo.toml", &manifest("parts", "0.1.0", "")),
        ("parts/src/lib.rs", ""),
    ] {
        app.write(&format!("../repository/{path}"), text);
    }
    app.commit("../repository");
    app.git("../repository", &["tag", "release/2"]);
    let url = format!(
        "file://{}",
        app.path("../repository").canonicalize().unwrap().display()
    );
    let source = format!("git = \"{url}\", tag = \"release/2\"");
    app.write(
        "Cargo.toml",
        &manifest("app", "0.1.0", &format!("{RUNTIME}zoo = {{ {source} }}\n")),
    );
    app.commit(".");
    assert!(!app.run(ADOPT, 0).contains("warning"));
    let parts = format!("parts = {{ optional = true, {source} }}");
    assert_has(
        &app.read("adopted/zoo/Cargo.toml"),
        &["version = \"2.0.0\"", &parts],
    );
    assert_has(&app.read("Cargo.toml"), &[&format!("[patch.\"{url}\"]")]);
    assert_eq!(app.read("adopted/zoo/COPYING"), "Theirs.\n");
}

#[test]
fn members_that_use_the_dependency_get_the_workspaces_runtime() {
    let app = with_zoo();
    app.write(
        "Cargo.toml",
        &format!("[workspace]\nmembers = [\"server\"]\n[workspace.dependencies]\n{RUNTIME}"),
    );
    app.write(
        "server/Cargo.toml",
        &manifest(
            "server",
            "0.1.0",
            "models = { package = \"zoo\", version = \"1\" }\n",
        ),
    );
    app.write("server/src/lib.rs", "");
    app.run(&["adopt", "models", "--allow-dirty"], 0);
    assert_has(
        &app.read("server/Cargo.toml"),
        &["shardable = { path = \"../../runtime\" }"],
    );
    assert_has(&app.read("Cargo.toml"), &["exclude = [\"adopted\"]"]);
}

#[test]
fn what_cannot_be_adopted_is_refused_with_the_cause() {
    let app = Sandbox::new(&format!(
        "{RUNTIME}old = \"1\"\nplain = \"1\"\nempty = \"1\"\nzoo = \"1\"\n"
    ));
    app.publish("candle-core", "0.9.2", "", &[]);
    app.publish(
        "old",
        "1.0.0",
        "candle-core = \"0.9\"\n",
        &[("src/lib.rs", MODEL)],
    );
    app.publish("plain", "1.0.0", "", &[]);
    app.publish("empty", "1.0.0", CANDLE, &[]);
    app.publish("zoo", "1.0.0", CANDLE, &[("src/lib.rs", MODEL)]);
    app.write("adopted/zoo/src/lib.rs", "// Mine.\n");
    app.commit(".");
    for (name, cause) in [
        ("zo", "does not depend on `zo`"),
        ("old", "uses candle-core ^0.9"),
        ("plain", "does not depend on candle"),
        ("empty", "has no model"),
        ("candle-core", "candle-core@0.9.2, candle-core@0.11.1"),
        ("candle-core@0.11.1", "needs no adopting"),
        ("zoo", "`adopt` did not write it"),
    ] {
        assert_has(&app.run(&["adopt", name], 2), &[cause]);
        assert!(app.is_clean(), "{name}");
    }
}

#[test]
fn the_fix_suggests_adopting_and_then_sees_the_copy() {
    let app = with_zoo();
    app.publish("zoo", "1.0.0", CANDLE, &[("src/lib.rs", MODEL)]);
    app.write(
        "Cargo.lock",
        "[[package]]\nname = \"zoo\"\nversion = \"1.0.0\"\ndependencies = [\"candle-core\"]\n",
    );
    let own = MODEL
        .replace("Model", "Own")
        .replace("<Linear>,", "<Linear>,\n    tower: Model,");
    app.write("src/lib.rs", &format!("use zoo::Model;\n{own}"));
    assert_has(
        &app.run(&["--diff"], 1),
        &[
            "run `cargo shard-lint adopt zoo`",
            "Split `Own` (src/lib.rs:8). It can be offloaded.",
        ],
    );
    app.run(&["--fix", "--allow-dirty"], 0);
    assert_has(&app.read("src/lib.rs"), &["#[shard(opaque)]\n    tower"]);
    std::fs::remove_file(app.path("Cargo.lock")).unwrap();
    app.run(&["adopt", "zoo", "--allow-dirty"], 0);
    let log = app.run(&["--fix", "--allow-dirty"], 0);
    assert!(!log.contains("adopt zoo"), "{log}");
    assert_has(
        &app.read("src/lib.rs"),
        &["#[shard(split)]\npub struct Own", "<Linear>,\n    tower"],
    );
}

#[test]
fn a_newer_version_is_named_at_each_run() {
    let app = with_zoo();
    assert!(!app.run(ADOPT, 0).contains("note:"));
    app.publish("zoo", "2.0.0", CANDLE, &[]);
    app.publish("zoo", "3.0.0-rc.1", CANDLE, &[]);
    let lockfile = app.read("Cargo.lock");
    assert_has(
        &app.run(ADOPT, 0),
        &[
            "zoo 2.0.0 is out, and the copy is of 1.0.0",
            "raise the version",
        ],
    );
    assert_eq!(app.read("Cargo.lock"), lockfile);

    app.publish("candle-core", "0.12.0", "", &[]);
    app.publish("zoo", "3.0.0", "candle-core = \"0.12\"\n", &[]);
    assert_has(
        &app.run(ADOPT, 0),
        &[
            "zoo 3.0.0 is out",
            "a candle that shardable does not support",
        ],
    );

    for version in ["1.0.0", "2.0.0", "3.0.0"] {
        std::fs::remove_dir_all(app.path(&format!("../registry/zoo-{version}"))).unwrap();
    }
    assert_has(
        &app.run(ADOPT, 0),
        &["cannot tell whether zoo has a version after 1.0.0"],
    );
}

#[test]
fn a_newer_version_is_found_in_the_registry_that_the_crate_comes_from() {
    let app = Sandbox::new(&format!(
        "{CANDLE}{RUNTIME}zoo = {{ version = \"1\", registry = \"own\" }}\n"
    ));
    let index = "sparse+https://example.invalid/index/";
    let own = format!(
        "[registries.own]\nindex = \"{index}\"\n[source.own]\nregistry = \"{index}\"\nreplace-with = \"mock\"\n"
    );
    app.write(
        "../home/config.toml",
        &(app.read("../home/config.toml") + &own),
    );
    app.publish("zoo", "1.0.0", CANDLE, &[("src/lib.rs", MODEL)]);
    app.publish("zoo", "2.0.0", CANDLE, &[]);
    for _ in 0..2 {
        assert_has(&app.run(ADOPT, 0), &["zoo 2.0.0 is out"]);
    }
}
