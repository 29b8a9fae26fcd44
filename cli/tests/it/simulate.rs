//! `simulate`, on a project that calls the driver directly so that it builds in a moment.
#![cfg(target_os = "linux")]

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

const BUILD_SCRIPT: &str = r#"fn main() {
    println!("cargo::rerun-if-env-changed=CUDA_HOME");
    println!("cargo::rustc-link-search={}/lib", std::env::var("CUDA_HOME").unwrap());
    for library in ["cuda", "cudart", "stdc++"] {
        println!("cargo::rustc-link-lib={library}");
    }
}"#;

/// Allocates 2 GiB on the last GPU, and exits with the driver's status.
const PROGRAM: &str = r#"unsafe extern "C" {
    safe fn cuInit(flags: u32) -> i32;
    safe fn cuDeviceGetCount(count: &mut i32) -> i32;
    safe fn cuDevicePrimaryCtxRetain(context: &mut usize, device: i32) -> i32;
    safe fn cuCtxSetCurrent(context: usize) -> i32;
    safe fn cuMemAlloc_v2(address: &mut u64, size: usize) -> i32;
}
fn main() {
    let (mut count, mut context) = (0, 0);
    cuInit(0);
    cuDeviceGetCount(&mut count);
    cuDevicePrimaryCtxRetain(&mut context, count - 1);
    cuCtxSetCurrent(context);
    println!("{count} GPUs");
    std::process::exit(cuMemAlloc_v2(&mut 0, 2 << 30) * 21);
}"#;

fn project() -> TempDir {
    let dir = tempfile::Builder::new()
        .prefix("a project")
        .tempdir()
        .unwrap();
    let manifest = "[package]\nname = \"probe\"\nedition = \"2024\"\n[workspace]\n";
    fs::create_dir(dir.path().join("src")).unwrap();
    for (name, text) in [
        ("Cargo.toml", manifest),
        ("build.rs", BUILD_SCRIPT),
        ("src/main.rs", PROGRAM),
    ] {
        fs::write(dir.path().join(name), text).unwrap();
    }
    dir
}

/// The exit code, stdout and stderr.
fn simulate(dir: &Path, gpus: &str, cargo: &[&str]) -> (Option<i32>, String, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_cargo-shard-lint"))
        .args(["simulate", "--gpus", gpus, "--"])
        .args(cargo)
        .current_dir(dir)
        .env_remove("CARGO_TARGET_DIR")
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (
        output.status.code(),
        text(output.stdout),
        text(output.stderr),
    )
}

#[test]
fn runs_on_the_gpus_given_and_rebuilds_nothing_for_others() {
    let dir = project();
    let (code, stdout, stderr) = simulate(dir.path(), "3x24GiB", &["run"]);
    assert_eq!((code, stdout.as_str()), (Some(0), "3 GPUs\n"), "{stderr}");
    assert!(
        stderr.contains("Compiling") && stderr.contains("2   24.00 GiB    2.00 GiB    2.00 GiB"),
        "{stderr}"
    );
    assert!(!dir.path().join("target/debug").exists());

    let (code, stdout, stderr) = simulate(dir.path(), "24GiB,1GiB", &["run"]);
    assert_eq!((code, stdout.as_str()), (Some(42), "2 GPUs\n"), "{stderr}");
    assert!(
        !stderr.contains("Compiling") && stderr.contains("ran out of memory"),
        "{stderr}"
    );

    let outside = Command::new(dir.path().join("target/virtual-gpus/v1/debug/probe")).output();
    assert!(!outside.unwrap().status.success());
}

#[test]
fn names_what_it_cannot_simulate() {
    let dir = TempDir::new().unwrap();
    for (gpus, cargo, cause) in [
        ("2x24", &["run"][..], "unit"),
        ("33x1GiB", &["run"], "the limit is 32"),
        ("0=1GiB,2=1GiB", &["run"], "numbered from 0"),
        ("2x1GiB,cpu=1GiB", &["run"], "only GPUs"),
        (
            "2x1GiB",
            &["run", "--target-dir=target"],
            "CARGO_TARGET_DIR",
        ),
        ("2x1GiB", &["run"], "cannot find the project"),
    ] {
        let (code, _, stderr) = simulate(dir.path(), gpus, cargo);
        assert!(
            code == Some(2) && stderr.contains(cause),
            "{gpus}: {stderr}"
        );
    }
}
