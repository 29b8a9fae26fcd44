//! Finds the corpus in cargo's cache. The benchmark includes this file too.

use std::path::PathBuf;
use std::process::Command;

const VERSION: &str = "0.11.1";

/// The sources of candle-transformers, downloaded if need be.
pub fn sources() -> PathBuf {
    let find = || {
        let home = std::env::var_os("CARGO_HOME")
            .map(PathBuf::from)
            .or_else(|| Some(std::env::home_dir()?.join(".cargo")))?;
        let registries = home.join("registry/src").read_dir().ok()?.flatten();
        registries
            .map(|registry| {
                registry
                    .path()
                    .join(format!("candle-transformers-{VERSION}/src"))
            })
            .find(|sources| sources.is_dir())
    };
    let download = || {
        let info = Command::new(env!("CARGO"))
            .args(["info", &format!("candle-transformers@{VERSION}")])
            .output();
        info.ok().and_then(|_| find())
    };
    find()
        .or_else(download)
        .expect("cargo can download candle-transformers")
}
