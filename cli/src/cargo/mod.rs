//! What the commands read from cargo's files, and write to them.

pub mod candle;
pub mod copies;
pub mod features;
pub mod lockfile;
pub mod manifest;
pub mod runtime;

use std::path::Path;

use anyhow::Context;
use cargo_metadata::semver::Version;
use cargo_metadata::{Metadata, MetadataCommand, Package};

/// The workspace of a manifest or of the working folder, with its members. This needs no network and writes no
/// lockfile.
pub fn metadata(manifest: Option<&Path>) -> cargo_metadata::Result<Metadata> {
    let mut command = MetadataCommand::new();
    if let Some(path) = manifest {
        command.manifest_path(path);
    }
    command.no_deps().exec()
}

/// The same for `--manifest-path`, with advice if it fails.
pub fn workspace(manifest: &clap_cargo::Manifest) -> anyhow::Result<Metadata> {
    metadata(manifest.manifest_path.as_deref())
        .context("cannot read the cargo workspace; run this in your crate, or pass --manifest-path")
}

/// The version of the package of this name in a folder's workspace, if cargo can read that.
pub fn version_in(folder: &Path, name: &str) -> Option<Version> {
    let mut packages = metadata(Some(&folder.join("Cargo.toml")))
        .ok()?
        .packages
        .into_iter();
    Some(packages.find(|package| package.name == name)?.version)
}

/// The folder of a package's manifest.
pub fn folder_of(package: &Package) -> &Path {
    let manifest = package.manifest_path.as_std_path();
    manifest.parent().unwrap_or(manifest)
}
