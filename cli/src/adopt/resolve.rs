//! Asks cargo which package a dependency is, and where its files are.

use std::path::Path;

use anyhow::{Context, bail};
use cargo_metadata::{Metadata, MetadataCommand, Package};

use crate::terminal::printable;
use crate::write::{self, Edit};

/// Finds `NAME` or `NAME@VERSION`, and gives it with the whole graph. Cargo.lock is left as it was.
pub fn find(workspace: &Metadata, wanted: &str) -> anyhow::Result<(Metadata, Package)> {
    let lockfile = workspace
        .workspace_root
        .join("Cargo.lock")
        .into_std_path_buf();
    let original = write::read(&lockfile)?;
    let found = search(workspace, wanted);
    let present = write::read(&lockfile)?;
    if present != original {
        write::all(&[Edit::new(lockfile, present, original)])?;
    }
    found
}

fn search(workspace: &Metadata, wanted: &str) -> anyhow::Result<(Metadata, Package)> {
    let (name, version) = wanted
        .split_once('@')
        .map_or((wanted, None), |(name, version)| (name, Some(version)));
    let members = workspace
        .packages
        .iter()
        .flat_map(|member| &member.dependencies);
    let renamed = members
        .into_iter()
        .find(|dependency| dependency.rename.as_deref() == Some(name));
    let name = renamed
        .map_or(name, |dependency| &dependency.name)
        .replace('_', "-");
    let is_wanted = |package: &&Package| {
        package.name.replace('_', "-") == name
            && version.is_none_or(|version| package.version.to_string() == version)
    };
    // The second search finds optional dependencies too, but may have to download far more.
    for options in [
        &["--filter-platform", "host-tuple"][..],
        &["--all-features"],
    ] {
        let graph = graph(workspace.workspace_root.as_std_path(), options)?;
        let found: Vec<_> = graph.packages.iter().filter(is_wanted).cloned().collect();
        match &found[..] {
            [] => {}
            [package] => return Ok((graph, package.clone())),
            several => {
                let names: Vec<_> = several
                    .iter()
                    .map(|package| format!("{}@{}", package.name, package.version))
                    .collect();
                bail!(
                    "the workspace uses `{name}` more than once; name one of {}",
                    names.join(", ")
                );
            }
        }
    }
    bail!(
        "the workspace does not depend on `{0}`; check the name, or run `cargo add {0}` first",
        printable(wanted)
    )
}

/// Resolves the workspace, which brings Cargo.lock up to date.
pub fn graph(root: &Path, options: &[&str]) -> anyhow::Result<Metadata> {
    let options: Vec<String> = options.iter().map(|option| option.to_string()).collect();
    let graph = MetadataCommand::new()
        .current_dir(root)
        .other_options(options)
        .exec();
    graph.context("cargo cannot resolve the workspace's dependencies")
}
