//! Reads a dependency's files from cargo's cache.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;
use cargo_metadata::{Metadata, Package, Source};
use walkdir::{DirEntry, WalkDir};

use super::{origin, standalone};
use crate::cargo::folder_of;
use crate::cargo::manifest::Manifest;
use crate::paths::relative;

/// Cargo's own files, and those that would be wrong for an edited copy.
const LEFT_OUT: [&str; 7] = [
    ".cargo-checksum.json",
    ".cargo-ok",
    ".cargo_vcs_info.json",
    ".git",
    ".gitignore",
    "Cargo.lock",
    "Cargo.toml.orig",
];

/// One file of the copy.
pub struct File {
    /// Where it was read.
    pub source: PathBuf,
    pub contents: Vec<u8>,
}

/// The files of the copy, by their paths in it.
pub type Files = BTreeMap<String, File>;

/// The package's files and its licence.
pub fn files(graph: &Metadata, package: &Package) -> anyhow::Result<Files> {
    let folder = folder_of(package);
    let is_own = |entry: &DirEntry| {
        let is_left_out = LEFT_OUT.iter().any(|name| entry.file_name() == *name);
        entry.depth() == 0 || !is_left_out && !entry.path().join("Cargo.toml").exists()
    };
    let mut paths = BTreeMap::new();
    for entry in WalkDir::new(folder)
        .follow_links(true)
        .into_iter()
        .filter_entry(is_own)
    {
        let entry = entry.with_context(|| format!("cannot read {}", folder.display()))?;
        if entry.file_type().is_file() {
            paths.insert(relative(entry.path(), folder), entry.into_path());
        }
    }
    let licences = licences(graph, package);
    if licences.is_empty() {
        eprintln!(
            "warning: `{}` comes with no licence file, and its manifest states {}; \
             add the text to the copy before you distribute it",
            package.name,
            package.license.as_deref().unwrap_or("no licence")
        );
    }
    for licence in licences {
        let name = licence
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        paths.entry(name).or_insert(licence);
    }
    let read = |(name, source): (String, PathBuf)| {
        let contents =
            fs::read(&source).with_context(|| format!("cannot read {}", source.display()))?;
        Ok((name, File { source, contents }))
    };
    paths.into_iter().map(read).collect()
}

/// The package's manifest, in a form that works in any folder.
pub fn manifest(package: &Package, source: &Source) -> anyhow::Result<Manifest> {
    let mut manifest = Manifest::read(&package.manifest_path)?;
    let git = origin::git_keys(source);
    if !git.is_empty() {
        let mut around = folders_around(package)
            .filter_map(|folder| Manifest::read(folder.join("Cargo.toml")).ok());
        let root = match around.find(|manifest| manifest.get(&["workspace"]).is_some()) {
            Some(root) => root,
            None => Manifest::read(&package.manifest_path)?,
        };
        standalone::detach(&mut manifest, &root, &git)?;
    }
    Ok(manifest)
}

/// The package's folder, and those above it in its checkout, whose top cargo marks.
fn folders_around(package: &Package) -> impl Iterator<Item = &Path> {
    let folders = folder_of(package).ancestors();
    let top = folders
        .clone()
        .position(|folder| folder.join(".cargo-ok").exists());
    folders.take(top.unwrap_or(0) + 1)
}

/// A project often ships its licence in only one of its crates, as candle does.
fn licences(graph: &Metadata, package: &Package) -> Vec<PathBuf> {
    let siblings = graph.packages.iter().filter(|other| {
        other.source == package.source
            && package.repository.is_some()
            && (&other.repository, &other.license) == (&package.repository, &package.license)
    });
    let folders = folders_around(package).chain(siblings.map(folder_of));
    let mut found = folders
        .map(licences_in)
        .find(|found| !found.is_empty())
        .unwrap_or_default();
    found.extend(
        package
            .license_file()
            .map(Into::into)
            .filter(|file: &PathBuf| file.is_file()),
    );
    found
}

fn licences_in(folder: &Path) -> Vec<PathBuf> {
    let is_licence = |path: &PathBuf| {
        let name = path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .to_uppercase();
        let starts = [
            "LICENSE",
            "LICENCE",
            "UNLICENSE",
            "COPYING",
            "COPYRIGHT",
            "NOTICE",
        ];
        path.is_file() && starts.iter().any(|start| name.starts_with(start))
    };
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries
        .map(|entry| entry.path())
        .filter(is_licence)
        .collect()
}
