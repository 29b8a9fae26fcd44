//! Reads Cargo.lock, which tells what was resolved without asking a registry.
//!
//! It takes only these few keys, and so also reads a file of a newer version, which the `cargo-lock` crate refuses.

use std::collections::HashSet;
use std::path::Path;

use cargo_metadata::semver::Version;
use cargo_metadata::{Dependency, Metadata};
use serde::Deserialize;

use super::features;

#[derive(Default, Deserialize)]
pub struct Lockfile {
    pub package: Vec<Locked>,
}

#[derive(Deserialize)]
pub struct Locked {
    pub name: String,
    pub version: Version,
    pub source: Option<String>,
    #[serde(default)]
    dependencies: Vec<String>,
}

impl Lockfile {
    /// It is empty if there is none that can be read, since the manifests then decide.
    pub fn of(workspace: &Metadata) -> Self {
        Self::at(workspace.workspace_root.as_std_path())
    }

    pub fn at(folder: &Path) -> Self {
        let text = std::fs::read_to_string(folder.join("Cargo.lock"));
        toml_edit::de::from_str(&text.unwrap_or_default()).unwrap_or_default()
    }

    /// The names under which a workspace's members import crates that are built without candle and without CUDA.
    pub fn tensorless<'m>(&self, workspace: &'m Metadata) -> Vec<&'m str> {
        let users = self.users_of_tensors();
        let is_plain = |dependency: &&Dependency| {
            !users.contains(&*dependency.name)
                && self.package.iter().any(|it| it.name == dependency.name)
        };
        let dependencies = workspace
            .packages
            .iter()
            .flat_map(|member| &member.dependencies);
        let (plain, others): (Vec<_>, Vec<_>) = dependencies.partition(is_plain);
        let others: HashSet<_> = others.into_iter().map(features::key).collect();
        let plain = plain.into_iter().map(features::key);
        plain.filter(|name| !others.contains(name)).collect()
    }

    /// candle's crates, cudarc, and every crate that is built with one of them.
    fn users_of_tensors(&self) -> HashSet<&str> {
        let names = self
            .package
            .iter()
            .flat_map(|it| it.needs().chain([&*it.name]));
        let mut pending =
            Vec::from_iter(names.filter(|it| it.contains("candle") || *it == "cudarc"));
        let mut users = HashSet::new();
        while let Some(name) = pending.pop() {
            if users.insert(name) {
                let direct = self.package.iter().filter(|it| it.depends_on(name));
                pending.extend(direct.map(|it| &*it.name));
            }
        }
        users
    }
}

impl Locked {
    /// The names of its dependencies, without the version and the source that may follow each.
    fn needs(&self) -> impl Iterator<Item = &str> {
        self.dependencies
            .iter()
            .filter_map(|entry| entry.split(' ').next())
    }

    pub fn depends_on(&self, name: &str) -> bool {
        self.needs().any(|it| it == name)
    }
}
