//! A crate `app` in a git repository, beside a registry and a cargo home of its own. Nothing is downloaded.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

pub const MODEL: &str = "\
use candle_core::{Result, Tensor};
use candle_nn::{Linear, Module};

pub struct Model {
    layers: Vec<Linear>,
}

impl Model {
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.layers[1].forward(&self.layers[0].forward(x)?)
    }
}
";

pub const CANDLE: &str = "candle-core = \"0.11\"\n";
pub const RUNTIME: &str = "shardable = { path = \"../runtime\" }\n";

pub fn manifest(name: &str, version: &str, dependencies: &str) -> String {
    format!(
        "[package]\nname = \"{name}\"\nversion = \"{version}\"\nedition = \"2024\"\n\
         license = \"MIT\"\nrepository = \"https://example.invalid/zoo\"\n\n\
         # Keep.\n[dependencies]\n{dependencies}"
    )
}

pub struct Sandbox(TempDir);

impl Sandbox {
    pub fn new(dependencies: &str) -> Self {
        let sandbox = Self(TempDir::with_prefix("sandbox").unwrap());
        let config = "[source.crates-io]\nreplace-with = \"mock\"\n[source.mock]\ndirectory = \"registry\"\n";
        sandbox.write("../home/config.toml", config);
        sandbox.publish(
            "candle-core",
            "0.11.1",
            "",
            &[("LICENSE", "The licence.\n")],
        );
        sandbox.write("../runtime/Cargo.toml", &manifest("shardable", "0.1.0", ""));
        sandbox.write("../runtime/src/lib.rs", "");
        sandbox.write("Cargo.toml", &manifest("app", "0.1.0", dependencies));
        sandbox.write("src/lib.rs", "");
        sandbox.commit(".");
        sandbox
    }

    pub fn publish(&self, name: &str, version: &str, dependencies: &str, files: &[(&str, &str)]) {
        let manifest = manifest(name, version, dependencies);
        let usual = [
            ("Cargo.toml", &*manifest),
            (".cargo-checksum.json", "{\"files\":{}}"),
            ("src/lib.rs", ""),
        ];
        for (path, text) in usual.iter().chain(files) {
            self.write(&format!("../registry/{name}-{version}/{path}"), text);
        }
    }

    /// Paths start from the crate.
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join("app").join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path("")).unwrap();
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    pub fn git(&self, folder: &str, arguments: &[&str]) -> String {
        let mut git = Command::new("git");
        git.args([
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.invalid",
        ]);
        let output = git
            .args(arguments)
            .current_dir(self.path(folder))
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn commit(&self, folder: &str) {
        self.git(folder, &["init"]);
        self.git(folder, &["add", "."]);
        self.git(
            folder,
            &[
                "commit",
                "--no-gpg-sign",
                "--no-verify",
                "--allow-empty",
                "-m",
                "Work",
            ],
        );
    }

    pub fn is_clean(&self) -> bool {
        self.git(".", &["status", "--porcelain"]).is_empty()
    }

    /// A program that runs in the crate, with the sandbox's cargo home.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.path(""))
            .env_remove("CARGO_NET_OFFLINE")
            .env_remove("CARGO_TARGET_DIR")
            .env("CARGO_HOME", self.0.path().join("home"));
        command
    }

    /// Runs the command, checks its exit code, and gives its stdout and stderr together.
    #[track_caller]
    pub fn run(&self, arguments: &[&str], code: i32) -> String {
        finish(
            self.command(env!("CARGO_BIN_EXE_cargo-shard-lint"))
                .args(arguments),
            code,
        )
    }

    /// The same for cargo, which must succeed.
    #[track_caller]
    pub fn cargo(&self, arguments: &[&str]) -> String {
        finish(self.command(env!("CARGO")).args(arguments), 0)
    }
}

#[track_caller]
pub fn finish(command: &mut Command, code: i32) -> String {
    let output = command.output().unwrap();
    let log = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(code), "{log}");
    log
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "`{part}` is not in:\n{text}");
    }
}
