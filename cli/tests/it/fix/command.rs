//! The flags, the checks before writing, and the exit codes.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use super::text::{FIXED, MODEL};
use crate::sandbox::assert_has;

struct Package(TempDir);

impl Package {
    fn new(model: &str) -> Self {
        let package = Self(TempDir::with_prefix("a package").unwrap());
        fs::create_dir(package.path("src")).unwrap();
        fs::write(
            package.path("Cargo.toml"),
            "[package]\nname = \"net\"\nedition = \"2024\"\n[workspace]\n",
        )
        .unwrap();
        fs::write(package.path("src/lib.rs"), "mod model;\n").unwrap();
        fs::write(package.path("src/model.rs"), model).unwrap();
        package
    }

    fn committed(self) -> Self {
        self.git(&["init"]);
        self.git(&["add", "."]);
        self.git(&[
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.invalid",
            "commit",
            "--no-gpg-sign",
            "--no-verify",
            "-m",
            "Start",
        ]);
        self
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn model(&self) -> String {
        fs::read_to_string(self.path("src/model.rs")).unwrap()
    }

    fn git(&self, arguments: &[&str]) {
        assert!(
            Command::new("git")
                .args(arguments)
                .current_dir(&self.0)
                .output()
                .unwrap()
                .status
                .success()
        );
    }

    /// The exit code, stdout and stderr.
    fn run(&self, arguments: &[&str]) -> (i32, String, String) {
        let output = Command::new(env!("CARGO_BIN_EXE_cargo-shard-lint"))
            .args(arguments)
            .current_dir(&self.0)
            .output()
            .unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        (
            output.status.code().unwrap(),
            text(output.stdout),
            text(output.stderr),
        )
    }
}

#[test]
fn a_clean_tree_is_fixed_and_told_of_the_dependency() {
    let package = Package::new(MODEL).committed();
    let (code, _, log) = package.run(&["--fix"]);
    assert_eq!((code, package.model().as_str()), (0, FIXED), "{log}");
    assert!(
        log.contains("Fixed src/model.rs") && log.contains("cargo add shardable --package net"),
        "{log}"
    );
    assert_eq!(package.path("src").read_dir().unwrap().count(), 2);
    // The tree is dirty now, but there is nothing to write.
    assert_eq!(package.run(&["--fix"]).0, 0);
}

#[test]
fn changes_that_are_not_committed_need_a_flag() {
    for (is_staged, flag) in [(false, "--allow-dirty"), (true, "--allow-staged")] {
        let package = Package::new(MODEL).committed();
        fs::write(package.path("notes.txt"), "").unwrap();
        assert_eq!(package.run(&["--fix", "--allow-staged"]).0, 2);
        if is_staged {
            package.git(&["add", "."]);
        }
        let (code, _, log) = package.run(&["--fix"]);
        assert_eq!((code, package.model().as_str()), (2, MODEL));
        assert!(
            log.contains("notes.txt") && log.contains("--allow-dirty"),
            "{log}"
        );
        assert_eq!(
            (package.run(&["--fix", flag]).0, package.model().as_str()),
            (0, FIXED)
        );
    }
}

#[test]
fn files_outside_version_control_need_a_flag() {
    let ignored = Package::new(MODEL);
    fs::write(ignored.path(".gitignore"), "src\n").unwrap();
    for package in [Package::new(MODEL), ignored.committed()] {
        let (code, _, log) = package.run(&["--fix"]);
        assert_eq!((code, package.model().as_str()), (2, MODEL));
        assert!(log.contains("--allow-no-vcs"), "{log}");
        assert_eq!(
            (
                package.run(&["--fix", "--allow-no-vcs"]).0,
                package.model().as_str()
            ),
            (0, FIXED)
        );
    }
}

#[test]
fn the_preview_is_a_patch_that_makes_the_same_edits() {
    let package = Package::new(MODEL).committed();
    let (code, patch, _) = package.run(&["--diff"]);
    assert_eq!((code, package.model().as_str()), (1, MODEL));
    fs::write(package.path("fix.patch"), patch).unwrap();
    package.git(&["apply", "-p0", "fix.patch"]);
    assert_eq!(package.model(), FIXED);
    let (code, patch, _) = package.run(&["--fix", "--diff"]);
    assert_eq!((code, patch.as_str()), (0, ""));
}

#[test]
fn a_path_limits_the_fix_to_its_models_and_what_they_hold() {
    let package = Package::new(&MODEL.replace("Vec<Linear>", "Vec<crate::parts::Wrapper>"));
    let parts = "pub struct Wrapper(candle_nn::Linear);\npub struct Other(candle_nn::Linear);\n";
    fs::write(package.path("src/lib.rs"), "mod model;\nmod parts;\n").unwrap();
    fs::write(package.path("src/parts.rs"), parts).unwrap();
    package.run(&["--fix", "--allow-no-vcs", "src/model.rs"]);
    let expected = format!("use shardable::Shardable;\n\n#[derive(Shardable)]\n{parts}");
    assert_eq!(
        fs::read_to_string(package.path("src/parts.rs")).unwrap(),
        expected
    );
}

#[test]
fn work_left_for_the_author_fails_the_run_and_leaves_stdout_to_the_report() {
    let package = Package::new(&MODEL.replace("+ self.bias.t()?", "; blend!(größe, self.bias)"));
    let (code, report, log) = package.run(&["--fix", "--allow-no-vcs", "--format", "json"]);
    assert_eq!(code, 1);
    assert!(
        log.contains("note: src/model.rs:19: `Model` stays whole"),
        "{log}"
    );
    serde_json::from_str::<serde_json::Value>(&report).unwrap();
}

#[cfg(unix)]
#[test]
fn links_and_modes_are_kept_and_one_unwritable_file_stops_all() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let package = Package::new(MODEL);
    let set_mode = |name, mode| {
        fs::set_permissions(package.path(name), fs::Permissions::from_mode(mode)).unwrap()
    };
    fs::rename(package.path("src/model.rs"), package.path("real.rs")).unwrap();
    symlink("../real.rs", package.path("src/model.rs")).unwrap();
    let root = "mod model;\nstruct Head(candle_nn::Linear);\n";
    fs::write(package.path("src/lib.rs"), root).unwrap();
    set_mode("real.rs", 0o444);
    let (code, _, log) = package.run(&["--fix", "--allow-no-vcs"]);
    assert!(code == 2 && log.contains("read-only"), "{log}");
    assert_eq!(
        fs::read_to_string(package.path("src/lib.rs")).unwrap(),
        root
    );

    set_mode("real.rs", 0o664);
    assert_eq!(
        (
            package.run(&["--fix", "--allow-no-vcs"]).0,
            package.model().as_str()
        ),
        (0, FIXED)
    );
    assert!(package.path("src/model.rs").is_symlink());
    assert_eq!(
        package
            .path("real.rs")
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o664
    );
}

#[test]
fn a_preview_fails_on_a_file_that_does_not_parse() {
    let (code, patch, errors) = Package::new("struct Model {").run(&["--diff"]);
    assert_eq!((code, patch.as_str()), (1, ""));
    assert!(
        errors.contains("model.rs:1") && errors.contains("does not parse"),
        "{errors}"
    );
}

#[test]
fn what_an_interrupted_fix_left_does_not_stop_the_next() {
    let package = Package::new(MODEL).committed();
    let leftover = package.path("src/.shard-lint-a1B2c3.tmp");
    fs::write(&leftover, "use candle").unwrap();
    assert_eq!(
        (package.run(&["--fix"]).0, package.model().as_str()),
        (0, FIXED)
    );
    assert!(!leftover.exists());
}

#[test]
fn a_flag_that_allows_a_fix_needs_one() {
    let (code, _, log) = Package::new(MODEL).run(&["--allow-dirty"]);
    assert!(code == 2 && log.contains("--fix"), "{log}");
}

#[cfg(unix)]
#[test]
fn owners_are_kept() {
    use std::os::unix::fs::{MetadataExt, chown};

    let package = Package::new(MODEL);
    let path = package.path("src/model.rs");
    // Only root can give the file away. For anyone else, it stays theirs.
    let _ = chown(&path, Some(1234), Some(5678));
    let owner = || {
        path.metadata()
            .map(|file| (file.uid(), file.gid()))
            .unwrap()
    };
    let before = owner();
    package.run(&["--fix", "--allow-no-vcs"]);
    assert_eq!((owner(), package.model().as_str()), (before, FIXED));
}

#[test]
fn an_unsafe_fix_is_named_and_waits_for_its_flag() {
    let package = Package::new(&MODEL.replace("x.clone()", "x.randn_like(0., 1.)?"));
    let (code, _, log) = package.run(&["--fix", "--allow-no-vcs"]);
    assert!(code == 0 && !package.model().contains("random"), "{log}");
    assert_has(
        &log,
        &[
            "Safe no edit",
            "held back: `#[shard(random)]` on `Model`.",
            "--unsafe-fixes",
        ],
    );
    assert_eq!(package.run(&["--unsafe-fixes"]).0, 2);

    let (_, diff, log) = package.run(&["--diff", "--unsafe-fixes"]);
    assert_has(&diff, &["+#[shard(split, random)]"]);
    assert!(
        log.contains("Unsafe with each `#[shard(random)]`") && !log.contains("held back"),
        "{log}"
    );
}
