//! Reads Cargo.lock, which tells what was resolved without asking a registry.

use std::collections::HashSet;
use std::path::Path;

use cargo_metadata::semver::Version;
use cargo_metadata::{Dependency, Metadata};
use serde::Deserialize;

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
        let names = self.package.iter().map(|package| package.name.as_str());
        let needed = self
            .package
            .iter()
            .flat_map(|package| &package.dependencies);
        let mut pending: Vec<_> = (names
            .clone()
            .chain(needed.filter_map(|entry| entry.split(' ').next())))
        .filter(|name| name.contains("candle") || *name == "cudarc")
        .collect();
        let mut users = HashSet::new();
        while let Some(name) = pending.pop() {
            if users.insert(name) {
                let direct = self
                    .package
                    .iter()
                    .filter(|package| package.depends_on(name));
                pending.extend(direct.map(|package| package.name.as_str()));
            }
        }
        let without: HashSet<_> = names.filter(|name| !users.contains(name)).collect();
        let dependencies = workspace
            .packages
            .iter()
            .flat_map(|member| &member.dependencies);
        let (plain, others): (Vec<_>, Vec<_>) =
            dependencies.partition(|dependency| without.contains(&*dependency.name));
        let imported =
            |dependency: &'m Dependency| dependency.rename.as_deref().unwrap_or(&dependency.name);
        let others: HashSet<_> = others.into_iter().map(imported).collect();
        plain
            .into_iter()
            .map(imported)
            .filter(|name| !others.contains(name))
            .collect()
    }
}

impl Locked {
    pub fn depends_on(&self, name: &str) -> bool {
        self.dependencies
            .iter()
            .any(|entry| entry.split(' ').next() == Some(name))
    }
}
