//! Tells of a later release of an adopted crate. Cargo does not, since the copy is a folder to it.

use std::process::Command;

use anyhow::{Context, ensure};
use cargo_metadata::semver::Version;
use cargo_metadata::{Metadata, Package, Source};
use toml_edit::InlineTable;

use super::origin;
use crate::cargo::candle;
use crate::cargo::lockfile::Lockfile;

/// Prints a note if the package's registry has one, or cannot say. A git dependency has no releases.
pub fn tell(workspace: &Metadata, graph: &Metadata, package: &Package) {
    let (name, version) = (&package.name, &package.version);
    let dependencies = graph.packages.iter().flat_map(|user| &user.dependencies);
    let mut sources = dependencies
        .filter(|it| it.name == **name)
        .flat_map(|it| &it.source);
    let source = package.source.as_ref().or_else(|| sources.next());
    let Some(registry) = source.filter(|source| origin::git_keys(source).is_empty()) else {
        return;
    };
    match latest(workspace, package, registry) {
        Ok((latest, _)) if latest <= *version => {}
        Ok((latest, true)) => eprintln!(
            "note: {name} {latest} is out, and the copy is of {version}; \
             to upgrade, raise the version in Cargo.toml and adopt again"
        ),
        Ok((latest, false)) => eprintln!(
            "note: {name} {latest} is out, and the copy is of {version}; \
             it uses a candle that shardable does not support"
        ),
        Err(error) => {
            eprintln!("note: cannot tell whether {name} has a version after {version}: {error:#}")
        }
    }
}

/// The latest version, and whether its candle can work. Cargo resolves a crate that takes any, with the workspace's
/// settings.
fn latest(
    workspace: &Metadata,
    package: &Package,
    registry: &Source,
) -> anyhow::Result<(Version, bool)> {
    let mut dependency = InlineTable::from_iter([("version", format!(">={}", package.version))]);
    if !registry.is_crates_io() {
        dependency.insert("registry-index", origin::patch_table(registry).into());
    }
    let folder = tempfile::tempdir()?;
    let manifest = folder.path().join("Cargo.toml");
    let text = format!(
        "[package]\nname = \"shard-lint-probe\"\nedition = \"2021\"\n[lib]\npath = \"lib.rs\"\n\
         [workspace]\n[dependencies]\n{} = {dependency}\n",
        package.name
    );
    std::fs::write(&manifest, text)?;
    let output = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()))
        .args([
            "generate-lockfile",
            "--quiet",
            "--color=never",
            "--config=net.retry=0",
            "--manifest-path",
        ])
        .arg(manifest)
        .current_dir(&workspace.workspace_root)
        .output()?;
    let log = String::from_utf8_lossy(&output.stderr);
    let cause = log.lines().find_map(|line| line.strip_prefix("error: "));
    ensure!(
        output.status.success(),
        "{}",
        cause.unwrap_or("cargo failed")
    );
    let locked = Lockfile::at(folder.path()).package;
    let versions = |name| {
        locked
            .iter()
            .filter(move |it| it.name == name)
            .map(|it| &it.version)
    };
    let latest = versions(package.name.as_str())
        .max()
        .context("cargo locked no version of it")?;
    Ok((
        latest.clone(),
        versions("candle-core").all(candle::is_supported),
    ))
}
