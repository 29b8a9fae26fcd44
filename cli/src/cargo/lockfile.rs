//! Reads Cargo.lock, which tells what was resolved without asking a registry.

use cargo_metadata::Metadata;
use cargo_metadata::semver::Version;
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
        let text = std::fs::read_to_string(workspace.workspace_root.join("Cargo.lock"));
        toml_edit::de::from_str(&text.unwrap_or_default()).unwrap_or_default()
    }
}

impl Locked {
    pub fn depends_on(&self, name: &str) -> bool {
        self.dependencies
            .iter()
            .any(|entry| entry.split(' ').next() == Some(name))
    }
}
