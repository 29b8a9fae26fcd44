//! The command beside other tools: editors, code hosts and cargo's flags.

use cargo_metadata::Message;

use super::{BROKEN, folder, manifest, run};

#[test]
fn an_editor_can_read_the_findings_as_cargos_messages() {
    let package = folder(&[("Cargo.toml", &manifest("net", "")), ("src/lib.rs", BROKEN)]);
    let (code, out, _) = run(
        &package,
        &[
            "--workspace",
            "--message-format=json",
            "--all-targets",
            "--all-features",
            "--locked",
            "-q",
        ],
    );
    let messages: Vec<_> = Message::parse_stream(out.as_bytes())
        .map(Result::unwrap)
        .collect();
    let [Message::CompilerMessage(found), Message::BuildFinished(end)] = &messages[..] else {
        panic!("{out}")
    };
    let span = &found.message.spans[0];
    assert_eq!((code, end.success, &*found.target.name), (1, false, "net"));
    assert_eq!(
        &BROKEN[span.byte_start as usize..span.byte_end as usize],
        "tokens.broadcast_add(&self.positions)"
    );
    assert_eq!(std::fs::read_to_string(&span.file_name).unwrap(), BROKEN);

    let (_, out, _) = run(&package, &["--message-format", "short"]);
    assert!(
        out.starts_with("src/lib.rs:16:17: error[unbridged_join]: ") && out.lines().count() == 1,
        "{out}"
    );
}

#[test]
fn tests_are_linted_only_with_all_targets() {
    let package = folder(&[
        ("Cargo.toml", &manifest("net", "")),
        ("src/lib.rs", ""),
        ("tests/model.rs", BROKEN),
    ]);
    assert_eq!(
        (run(&package, &[]).0, run(&package, &["--all-targets"]).0),
        (0, 1)
    );
}

#[test]
fn the_command_lines_of_rust_analyzer_are_accepted() {
    let package = folder(&[
        ("Cargo.toml", &manifest("net", "")),
        ("src/lib.rs", ""),
        ("tests/model.rs", BROKEN),
    ]);
    let mut cargo = cargo_metadata::MetadataCommand::new();
    let metadata = cargo.current_dir(package.path()).no_deps().exec().unwrap();
    let net = &metadata.packages[0];
    let always = [
        "--message-format=json-diagnostic-rendered-ansi",
        "--manifest-path",
        net.manifest_path.as_str(),
        "--keep-going",
    ];
    for (flags, findings) in [
        (
            &["--workspace", "--all-targets", "--target-dir", "elsewhere"][..],
            1,
        ),
        (&["--workspace", "--lib", "--bins", "--examples"], 0),
        (&["-p", &net.id.repr, "--test", "model"], 1),
        (&["-p", &net.id.repr, "--bench", "speed"], 0),
        (
            &["-p", &net.id.repr, "--bin", "net", "--example", "demo"],
            0,
        ),
        (
            &[
                "--target",
                "a",
                "--target",
                "b",
                "--no-default-features",
                "--features",
                "c d",
            ],
            0,
        ),
    ] {
        let (code, out, errors) = run(&package, &[flags, &always].concat());
        assert_eq!(code, findings, "{errors}");
        assert_eq!(out.matches("compiler-message").count(), findings as usize);
    }
}

#[test]
fn a_code_host_gets_paths_from_the_root_of_the_repository() {
    let outer = folder(&[
        ("repository/.git/HEAD", ""),
        ("repository/net/model.rs", BROKEN),
    ]);
    let out = |format| run(&outer, &["repository/net/model.rs", "--format", format]).1;
    assert!(out("github").starts_with("::error file=net/model.rs,"));
    assert!(out("sarif").contains(r#""uri": "net/model.rs""#));
}

#[test]
fn a_misspelt_table_gets_a_warning() {
    let table = manifest(
        "net",
        "[package.metadata.shard_lint]\nunbridged_join = \"allow\"",
    );
    let (code, _, errors) = run(
        &folder(&[("Cargo.toml", &table), ("src/lib.rs", BROKEN)]),
        &[],
    );
    assert!(
        code == 1 && errors.contains("`metadata.shard_lint`, which is ignored"),
        "{errors}"
    );
}

#[test]
fn the_lines_between_two_far_labels_are_left_out() {
    let filler = "// filler\n";
    let text =
        filler.repeat(100) + &BROKEN.replace("#[shardable]", &(filler.repeat(40) + "#[shardable]"));
    let (_, out, _) = run(&folder(&[("model.rs", &text)]), &["model.rs"]);
    assert!(
        out.contains("positions: Tensor") && out.contains("156 │") && !out.contains("filler"),
        "{out}"
    );
}

#[test]
fn infer_explains_one_type() {
    let files = folder(&[("model.rs", BROKEN)]);
    let (code, out, _) = run(&files, &["infer", "model.rs", "--type", "Model"]);
    assert!(
        code == 0
            && out.contains("`layers` holds the layers")
            && out.contains("forward: param join at model.rs:16"),
        "{out}"
    );
    let (code, _, errors) = run(&files, &["infer", "model.rs", "--type", "Modle"]);
    assert!(code == 2 && errors.contains("no struct or enum named `Modle`"));
}
