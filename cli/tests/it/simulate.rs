//! `simulate`, on a project that calls the driver directly so that it builds in a moment.
#![cfg(target_os = "linux")]

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

const BUILD_SCRIPT: &str = r#"fn main() {
    println!("cargo::rerun-if-env-changed=CUDA_HOME");
    println!("cargo::rustc-link-search={}/lib", std::env::var("CUDA_HOME").unwrap());
    for library in ["cuda", "cudart", "stdc++"] {
        println!("cargo::rustc-link-lib={library}");
    }
}"#;

/// Allocates 2 GiB on the last GPU, and exits with the driver's status. An argument makes it do more.
const PROGRAM: &str = r#"unsafe extern "C" {
    safe fn cuInit(flags: u32) -> i32;
    safe fn cuDeviceGetCount(count: &mut i32) -> i32;
    safe fn cuDeviceGetAttribute(value: &mut i32, attribute: u32, device: i32) -> i32;
    safe fn cuDevicePrimaryCtxRetain(context: &mut usize, device: i32) -> i32;
    safe fn cuCtxSetCurrent(context: usize) -> i32;
    safe fn cuStreamCreate(stream: &mut usize, flags: u32) -> i32;
    safe fn cuMemAlloc_v2(address: &mut u64, size: usize) -> i32;
    safe fn cuMemsetD8Async(address: u64, byte: u8, length: usize, stream: usize) -> i32;
    safe fn cuMemcpyDtoH_v2(to: &mut u8, from: u64, length: usize) -> i32;
}
fn main() {
    let (mut count, mut context, mut small, mut byte, mut major) = (0, 0, 0, 0, 0);
    cuInit(0);
    cuDeviceGetCount(&mut count);
    cuDevicePrimaryCtxRetain(&mut context, count - 1);
    cuCtxSetCurrent(context);
    match std::env::args().nth(1).as_deref() {
        Some("race") => {
            cuMemAlloc_v2(&mut small, 8);
            let mut stream = 0;
            cuStreamCreate(&mut stream, 1);
            cuMemsetD8Async(small, 1, 8, stream);
            cuMemsetD8Async(small, 2, 8, 2);
        }
        Some("look") => {
            cuMemAlloc_v2(&mut small, 8);
            cuMemcpyDtoH_v2(&mut byte, small, 1);
            cuDeviceGetAttribute(&mut major, 75, count - 1);
            println!("garbage: {}, generation {major}", byte != 0);
        }
        _ => println!("{count} GPUs"),
    }
    std::process::exit(cuMemAlloc_v2(&mut 0, 2 << 30) * 21);
}
#[test]
fn waits() {
    println!("\nwaiting");
    std::thread::sleep(std::time::Duration::from_secs(120));
    println!("not ended");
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

/// `options` is the value of `--gpus`, and any further flags.
fn command(dir: &Path, options: &str, cargo: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cargo-shard-lint"));
    command
        .args(["simulate", "--gpus"])
        .args(options.split(' '))
        .arg("--")
        .args(cargo)
        .current_dir(dir)
        .env_remove("CARGO_TARGET_DIR");
    command
}

/// The exit code, stdout and stderr.
fn simulate(dir: &Path, options: &str, cargo: &[&str]) -> (Option<i32>, String, String) {
    let output = command(dir, options, cargo).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (
        output.status.code(),
        text(output.stdout),
        text(output.stderr),
    )
}

/// These share one project, since its toolkit takes a while to build.
#[test]
fn simulates_a_project() {
    let dir = project();
    runs_on_the_gpus_given_and_rebuilds_nothing_for_others(&dir);
    each_flag_reaches_the_gpus(&dir);
    a_race_is_a_warning_unless_it_is_denied(&dir);
    named_cards_have_a_clock_and_a_timeline(&dir);
    sigterm_ends_a_test_binary_under_cargo(&dir);
}

fn named_cards_have_a_clock_and_a_timeline(dir: &TempDir) {
    let run = |options| simulate(dir.path(), options, &["run", "look"]);
    let (code, stdout, stderr) = run("4090,H100 --timeline times.json");
    assert_eq!(code, Some(0), "{stderr}");
    assert!(stdout.ends_with("generation 9\n"), "{stdout}");
    assert!(
        stderr.contains("virtual time: 0.000008 s") && stderr.contains("GPU 1: 0% busy"),
        "{stderr}"
    );
    let trace = fs::read(dir.path().join("times.json")).unwrap();
    let trace: serde_json::Value = serde_json::from_slice(&trace).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    let spans = events.iter().filter(|event| event["ph"] == "X");
    let spans =
        Vec::from_iter(spans.map(|it| (it["name"].as_str().unwrap(), it["ts"].as_f64().unwrap())));
    assert_eq!(
        spans,
        [("a download", 5.), ("waits for a download of GPU 1", 5.)]
    );

    assert!(!run("2x3GiB").2.contains("virtual time"));
    for (options, cause) in [
        ("4090,3GiB", "the card of GPU 1 is unknown"),
        ("2x3GiB --timeline times.json", "needs a clock"),
        ("4090 --timeline missing/times.json", "make that folder"),
        ("4090 --timeline src", "is a folder"),
        ("RTX4095", "RTX 4090"),
    ] {
        let (_, _, stderr) = run(options);
        assert!(stderr.contains(cause), "{options}: {stderr}");
    }
}

fn each_flag_reaches_the_gpus(dir: &TempDir) {
    for (options, status, seen) in [
        ("2x3GiB", 0, "garbage: false, generation 8\n"),
        ("2x3GiB --compute", 0, "garbage: true, generation 8\n"),
        (
            "2x3GiB --compute-cap 80,90",
            0,
            "garbage: false, generation 9\n",
        ),
        (
            "2x3GiB --overhead 1GiB",
            42,
            "garbage: false, generation 8\n",
        ),
    ] {
        let (code, stdout, stderr) = simulate(dir.path(), options, &["run", "look"]);
        assert_eq!(
            (code, stdout.as_str()),
            (Some(status), seen),
            "{options}: {stderr}"
        );
    }
}

fn a_race_is_a_warning_unless_it_is_denied(dir: &TempDir) {
    for (options, action, status) in [
        ("1x3GiB", "race", 0),
        ("1x3GiB --deny-races", "race", 1),
        ("1x3GiB --deny-races", "look", 0),
        ("1x1GiB --deny-races", "race", 42),
    ] {
        let (code, _, stderr) = simulate(dir.path(), options, &["run", action]);
        let warns = stderr.contains("warning: virtual GPUs: a copy may write");
        assert_eq!((code, warns), (Some(status), action == "race"), "{stderr}");
    }
}

fn sigterm_ends_a_test_binary_under_cargo(dir: &TempDir) {
    let mut simulate = command(dir.path(), "1x1GiB", &["test", "--", "--nocapture"]);
    let mut child = simulate.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap())
        .lines()
        .map(Result::unwrap);
    assert!(lines.any(|line| line == "waiting"));
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(143));
    // The pipe closes when the last process that holds it has ended.
    assert!(lines.all(|line| line != "not ended"));
}

fn runs_on_the_gpus_given_and_rebuilds_nothing_for_others(dir: &TempDir) {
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

    let outside = Command::new(dir.path().join("target/virtual-gpus/debug/probe")).output();
    assert!(!outside.unwrap().status.success());

    // The stamp of a toolkit with another `nvcc`, whose output must not be used.
    fs::write(
        dir.path().join("target/virtual-gpus/toolkit/version"),
        "1234",
    )
    .unwrap();
    let (code, _, stderr) = simulate(dir.path(), "3x24GiB", &["run"]);
    assert!(
        code == Some(0) && stderr.contains("Compiling probe"),
        "{stderr}"
    );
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
        ("2x1GiB --compute-cap 8.6", &["run"], "86 for 8.6"),
        (
            "3x1GiB --compute-cap 80,90",
            &["run"],
            "2 values for 3 GPUs",
        ),
        ("2x1GiB --overhead 2GiB", &["run"], "more than GPU 0 holds"),
        ("2x1GiB", &["run"], "cannot find the project"),
    ] {
        let (code, _, stderr) = simulate(dir.path(), gpus, cargo);
        assert!(
            code == Some(2) && stderr.contains(cause),
            "{gpus}: {stderr}"
        );
    }
}
