//! What `--fix`, `adopt` and `init` read from cargo's files, and write to them.

pub mod candle;
pub mod copies;
pub mod features;
pub mod lockfile;
pub mod manifest;
pub mod runtime;

use std::path::{Path, PathBuf};

use anyhow::Context;
use cargo_metadata::{Metadata, MetadataCommand, Package};

/// The workspace and its members. This needs no network and writes no lockfile.
pub fn workspace(manifest: &clap_cargo::Manifest) -> anyhow::Result<Metadata> {
    let mut command = MetadataCommand::new();
    if let Some(path) = &manifest.manifest_path {
        command.manifest_path(path);
    }
    let metadata = command.no_deps().exec();
    metadata
        .context("cannot read the cargo workspace; run this in your crate, or pass --manifest-path")
}

/// The folder of a package's manifest.
pub fn folder_of(package: &Package) -> &Path {
    let manifest = package.manifest_path.as_std_path();
    manifest.parent().unwrap_or(manifest)
}

/// The root of the git repository that a folder is in.
pub fn repository_of(folder: &Path) -> Option<&Path> {
    folder
        .ancestors()
        .find(|folder| folder.join(".git").exists())
}

/// A path relative to the working folder, if it is under it.
pub fn shown(path: &Path) -> PathBuf {
    let here = std::env::current_dir().unwrap_or_default();
    path.strip_prefix(here).unwrap_or(path).into()
}

/// The way from a folder to a path, with the slashes that every system accepts.
pub fn relative(path: &Path, folder: &Path) -> String {
    let path = pathdiff::diff_paths(path, folder).unwrap_or_else(|| path.into());
    path.to_string_lossy()
        .replace(std::path::MAIN_SEPARATOR, "/")
}
