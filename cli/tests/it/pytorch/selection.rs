//! Which files of a Python project are checked.

use super::{FILE, MODEL, flagged, project};
use crate::sandbox::{assert_has, finish};

#[test]
fn a_bare_command_works_on_the_folder_of_any_python_project() {
    let project = project();
    assert_eq!(flagged(&project, &[]), [FILE]);
    assert_eq!(flagged(&project, &["shard-lint"]), [FILE]);
    let mut below = project.command(env!("CARGO_BIN_EXE_cargo-shard-lint"));
    assert_has(
        &finish(below.current_dir(project.path("models")), 1),
        &["2 errors"],
    );
    project.git(".", &["rm", "pyproject.toml"]);
    project.commit(".");
    assert_has(&project.run(&["infer"], 0), &["no_split_modules: [Block]"]);
    assert_has(&project.run(&["--fix"], 0), &["Fixed models/", "clean"]);
}

#[test]
fn what_is_ignored_is_checked_only_when_it_is_named() {
    let project = project();
    let installed = "env/lib/library/data/model.py";
    for file in ["data/old.py", "data/new.py", installed, "node_modules/a.py"] {
        project.write(file, MODEL);
    }
    project.write(".gitignore", "data/\n[unclosed\n");
    project.write("env/.gitignore", "*\n");
    assert_eq!(flagged(&project, &[]), [FILE]);
    assert_eq!(flagged(&project, &["data/old.py"]), ["data/old.py"]);
    assert_eq!(flagged(&project, &["data"]), ["data/new.py", "data/old.py"]);
    assert_eq!(flagged(&project, &["env/lib/library"]), [installed]);
    assert_has(&project.run(&["env"], 0), &["excluded or ignored"]);
    assert_eq!(flagged(&project, &["--no-respect-gitignore"]).len(), 4);
    project.write(".gitignore", "env/\ndata/*\n!data/new.py\n");
    assert_eq!(flagged(&project, &["data"]), ["data/new.py"]);
}

#[test]
fn patterns_mean_what_they_mean_to_ruff() {
    let project = project();
    let (top, deep) = ("old/a.py", "src/old/b.py");
    project.write(top, MODEL);
    project.write(deep, MODEL);
    for (pattern, left) in [
        ("old", &[FILE][..]),
        ("old/", &[FILE, deep]),
        ("./src/../old", &[FILE, deep]),
        ("src/*.py", &[FILE, top]),
        ("**/b.py", &[FILE, top]),
        ("modeling_*", &[top, deep]),
        ("*.py", &[]),
    ] {
        project.write("pyproject.toml", "");
        assert_eq!(
            flagged(&project, &["--exclude", pattern]),
            left,
            "{pattern}"
        );
        let settings = format!("[tool.shard-lint]\nexclude = [\"{pattern}\"]");
        project.write("pyproject.toml", &settings);
        assert_eq!(flagged(&project, &[]), left, "{pattern}");
    }
    project.write("pyproject.toml", "[tool.shard-lint]\nexclude = [\"old\"]");
    assert_eq!(flagged(&project, &[".", "--exclude=models,b.py"]), [top]);
    assert!(flagged(&project, &["--extend-exclude=models"]).is_empty());

    // The nearest table holds, and a file without one is passed over.
    project.write("src/pyproject.toml", "{{ a template }}");
    assert_eq!(flagged(&project, &[]), [FILE]);
    project.write("src/pyproject.toml", "[tool.shard-lint]");
    assert_eq!(flagged(&project, &[]), [FILE, deep]);
}

#[test]
fn a_wrong_pattern_is_an_error() {
    let project = project();
    assert_has(
        &project.run(&["--exclude=[a"], 2),
        &["`[a` is not a pattern"],
    );
    for (list, cause) in [("\"old\"", "must be a list"), ("[\"[a\"]", "`[a`")] {
        let settings = format!("[tool.shard-lint]\nexclude = {list}");
        project.write("models/pyproject.toml", &settings);
        assert_has(
            &project.run(&["infer"], 2),
            &["models/pyproject.toml", cause],
        );
    }
}

#[test]
fn the_hook_leaves_out_what_a_bare_command_would() {
    let hooks = include_str!("../../../../.pre-commit-hooks.yaml");
    let flags = hooks
        .lines()
        .find_map(|it| it.split_once("entry: shard-lint "))
        .unwrap()
        .1;
    let project = project();
    let others = ["old/deep/a.py", "models/modular_a.py"];
    project.write("pyproject.toml", "[tool.shard-lint]\nexclude = [\"old\"]");
    project.write("train.py", "print('no model')\n");
    for file in others {
        project.write(file, MODEL);
        assert_eq!(flagged(&project, &[file]), [file]);
        assert_has(&project.run(&[flags, file], 0), &["no file was checked"]);
    }
    assert_eq!(
        flagged(&project, &[flags, others[0], FILE, others[1]]),
        [FILE]
    );
    project.run(&[flags, "train.py"], 0);
}

#[test]
fn a_file_that_is_named_twice_is_checked_once() {
    let log = project().run(&[".", FILE, "models/../models"], 1);
    assert_has(&log, &["in 1 file: 2 errors"]);
}
