//! Finds the corpus in cargo's cache. The benchmarks include this file too.

use std::path::{Path, PathBuf};
use std::process::Command;

/// The sources of candle-transformers.
pub fn sources() -> PathBuf {
    of_package("candle-transformers", "0.11.1")
}

/// Those of a published package, downloaded if need be.
pub fn of_package(name: &str, version: &str) -> PathBuf {
    let find = || {
        let home = std::env::var_os("CARGO_HOME")
            .map(PathBuf::from)
            .or_else(|| Some(std::env::home_dir()?.join(".cargo")))?;
        let registries = home.join("registry/src").read_dir().ok()?.flatten();
        registries
            .map(|registry| registry.path().join(format!("{name}-{version}/src")))
            .find(|sources| sources.is_dir())
    };
    let download = || {
        let info = Command::new(env!("CARGO"))
            .args(["info", &format!("{name}@{version}")])
            .output();
        info.ok().and_then(|_| find())
    };
    find()
        .or_else(download)
        .expect("cargo can download the package")
}

/// The Rust files under a folder.
#[allow(dead_code, reason = "only the benchmarks use it")]
pub fn files(folder: &Path) -> Vec<PathBuf> {
    let paths = folder
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let all = paths.flat_map(|path| {
        if path.is_dir() {
            files(&path)
        } else {
            vec![path]
        }
    });
    all.filter(|path| path.extension().is_some_and(|extension| extension == "rs"))
        .collect()
}
