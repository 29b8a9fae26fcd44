//! Installed models, named by their classes.

use super::{MODEL, project};
use crate::sandbox::{Sandbox, assert_has, finish};

const LIBRARY: &str = "lib/python3.12/site-packages";
const FILE: &str = ".venv/lib/python3.12/site-packages/transformers/models/zoo/modeling_zoo.py";
const OTHERS: &str = "
class ZooForSorting(Model):
    _no_split_modules = [\"Block\"]

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x

class ZooConfig:
    depth = 2
";

fn with_library() -> Sandbox {
    let project = project();
    project.write(FILE, &format!("{MODEL}{OTHERS}"));
    project.write(
        &format!(".venv/{LIBRARY}/transformers/utils/dummy_pt_objects.py"),
        "class ZooForSorting(metaclass=Dummy): ...\n",
    );
    project
}

/// Runs the command with only these variables to tell it of Python environments.
#[track_caller]
fn run(project: &Sandbox, variables: &[(&str, &str)], arguments: &[&str], code: i32) -> String {
    let mut command = project.command(env!("CARGO_BIN_EXE_cargo-shard-lint"));
    command.env_clear().args(arguments);
    command.envs(
        variables
            .iter()
            .map(|(name, path)| (name, project.path(path))),
    );
    finish(&mut command, code)
}

#[test]
fn only_the_named_class_is_reported() {
    let project = with_library();
    let run = |arguments: &[&str], code| run(&project, &[], arguments, code);
    assert_has(
        &run(&["Model"], 1),
        &[FILE, "2 errors", "shard_lint.bridge(model)"],
    );
    assert_has(&run(&["ZooForSorting"], 0), &["in 1 file: clean"]);
    assert_has(
        &run(&["infer", "transformers.ZooForSorting"], 0),
        &["ZooForSorting (", "models: 1"],
    );
    assert_has(
        &run(&["infer", "Model", "ZooForSorting"], 0),
        &["models: 2, files: 1"],
    );
    assert_has(&run(&["infer", "Model", FILE], 0), &["models: 2, files: 1"]);
}

#[test]
fn a_wrong_name_is_an_error_with_advice() {
    let project = with_library();
    for (name, advice) in [
        ("ZooForSortnig", "did you mean `ZooForSorting`?"),
        ("zooforsorting", "did you mean `ZooForSorting`?"),
        ("Zoo", "did you mean `ZooForSorting`?"),
        ("ZooConfig", "is not a model"),
        ("Painter", "no Python environment with diffusers"),
        ("absent.Model", "no Python environment with absent"),
        ("absent.py", "cannot read absent.py"),
    ] {
        assert_has(&run(&project, &[], &[name], 2), &[advice]);
    }
}

#[test]
fn the_active_environment_comes_before_the_projects_and_that_before_one_on_path() {
    let project = with_library();
    project.write(
        &format!("../other/{LIBRARY}/editable.pth"),
        "import os\n../../../checkout\n",
    );
    project.write("../other/checkout/transformers/a.py", MODEL);
    project.write(
        "../other/checkout/diffusers/b.py",
        &MODEL.replace("class Model", "class Painter"),
    );
    project.write("../other/pyvenv.cfg", "");
    let infer = |variable, name| run(&project, &[variable], &["infer", name], 0);
    assert_has(
        &infer(("VIRTUAL_ENV", "../other"), "Model"),
        &["transformers/a.py"],
    );
    assert_has(&infer(("PATH", "../other/bin"), "Model"), &[FILE]);
    assert_has(
        &infer(("PATH", "../other/bin"), "Painter"),
        &["diffusers/b.py"],
    );
}

#[test]
fn the_fix_edits_no_installed_file_unasked() {
    let project = with_library();
    let before = project.read(FILE);
    for arguments in [
        ["--fix", "Model", "--allow-no-vcs"],
        ["--fix", FILE, "--allow-dirty"],
    ] {
        assert_has(
            &run(&project, &[], &arguments, 2),
            &["is installed", "shard_lint.bridge(model)"],
        );
        assert_eq!(project.read(FILE), before);
    }
    assert_has(
        &run(&project, &[], &["--fix", FILE, "--allow-no-vcs"], 0),
        &["an upgrade will undo"],
    );
}
