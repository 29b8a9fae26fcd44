//! Where a workspace gets `shardable` from. Every crate in it must use the same one, or their traits would differ.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use cargo_metadata::{DependencyKind, Metadata, Package};
use toml_edit::{InlineTable, Item};

use super::manifest::{Manifest, dependency_tables, long_form};
use super::{folder_of, relative};

const NAME: &str = "shardable";

/// The keys of a dependency that say where it comes from.
const SOURCE_KEYS: [&str; 7] = ["version", "registry", "path", "git", "branch", "tag", "rev"];

pub struct Runtime {
    keys: InlineTable,
    /// What a relative `path` starts from.
    base: PathBuf,
}

impl Runtime {
    /// The one that the workspace already names.
    pub fn of(workspace: &Metadata) -> anyhow::Result<Option<Self>> {
        let root = workspace.workspace_root.as_std_path();
        let mut manifest = Manifest::read(root.join("Cargo.toml"))?;
        if let Some(found) = Self::among(manifest.table(&["workspace", "dependencies"])?, root) {
            return Ok(Some(found));
        }
        for package in workspace.workspace_packages() {
            let mut manifest = Manifest::read(&package.manifest_path)?;
            let mut tables = dependency_tables(&mut manifest.document).into_iter();
            if let Some(found) = tables.find_map(|table| Self::among(table, folder_of(package))) {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    fn among(dependencies: &dyn toml_edit::TableLike, base: &Path) -> Option<Self> {
        let (_, item) = (dependencies.iter()).find(|(key, item)| {
            item.get("package").and_then(Item::as_str).unwrap_or(key) == NAME
        })?;
        let mut keys = long_form(item);
        keys.retain(|key, _| SOURCE_KEYS.contains(&key));
        Some(Self {
            keys,
            base: base.into(),
        })
    }

    /// The one in the checkout that this command was built from.
    pub fn beside_this_command() -> anyhow::Result<Self> {
        let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).parent();
        // Cargo marks the checkouts in its cache, which it may remove at any time.
        let checkout = checkout.filter(|checkout| !checkout.join(".cargo-ok").exists());
        let runtime = checkout.and_then(|checkout| Self::at(&checkout.join("runtime")).ok()).context(
            "cannot tell where to get `shardable` from; \
             run `cargo shard-lint init --git URL` or `cargo shard-lint init --path CHECKOUT/runtime`",
        )?;
        Ok(runtime)
    }

    pub fn at(folder: &Path) -> anyhow::Result<Self> {
        let manifest = Manifest::read(folder.join("Cargo.toml")).ok();
        let name = manifest
            .as_ref()
            .and_then(|manifest| manifest.get(&["package", "name"])?.as_str());
        ensure!(
            name == Some(NAME),
            "{} does not hold the `shardable` crate; give the `runtime` folder of its checkout",
            folder.display()
        );
        Ok(Self::with(
            "path",
            &folder.to_string_lossy(),
            std::env::current_dir()?,
        ))
    }

    pub fn in_repository(url: &str) -> Self {
        Self::with("git", url, PathBuf::new())
    }

    fn with(key: &str, value: &str, base: PathBuf) -> Self {
        Self {
            keys: [(key, value)].into_iter().collect(),
            base,
        }
    }

    /// The dependency, as a manifest in `folder` must write it.
    pub fn seen_from(&self, folder: &Path) -> InlineTable {
        let mut keys = self.keys.clone();
        let path = self
            .keys
            .get("path")
            .and_then(|path| path.as_str())
            .map(Path::new);
        if let Some(path) = path.filter(|path| path.is_relative()) {
            let path = self.base.join(path);
            keys.insert(
                "path",
                relative(&path.canonicalize().unwrap_or(path), folder).into(),
            );
        }
        keys.fmt();
        keys
    }

    /// Gives the dependency to the manifest of a package that will be in `folder`, unless it has it.
    pub fn add_to(&self, manifest: &mut Manifest, folder: &Path) -> anyhow::Result<()> {
        let dependencies = manifest.table(&["dependencies"])?;
        if !dependencies.contains_key(NAME) {
            dependencies.insert(NAME, toml_edit::value(self.seen_from(folder)));
        }
        Ok(())
    }

    pub fn is_used_by(package: &Package) -> bool {
        (package.dependencies.iter())
            .any(|dependency| dependency.name == NAME && dependency.kind == DependencyKind::Normal)
    }
}
