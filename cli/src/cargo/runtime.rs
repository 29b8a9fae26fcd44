//! Where a workspace gets `shardable` from. Every crate in it must use the same one, or their traits would differ.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use cargo_metadata::{Metadata, Package};
use toml_edit::{InlineTable, Item};

use super::manifest::{Manifest, dependency_tables, long_form};
use super::{features, folder_of, version_in};
use crate::paths::{canonical, relative, repository_of};

pub const NAME: &str = "shardable";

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
        let version = version_in(folder, NAME).map(|it| it.to_string());
        let source = ("path", &*folder.to_string_lossy());
        Ok(Self::with(
            source,
            version.as_deref(),
            std::env::current_dir()?,
        ))
    }

    pub fn in_repository(url: &str) -> Self {
        Self::with(("git", url), None, PathBuf::new())
    }

    /// Cargo publishes no crate whose dependency lacks a version. The default is the one that goes with this command.
    fn with(source: (&str, &str), version: Option<&str>, base: PathBuf) -> Self {
        let version = ("version", version.unwrap_or(env!("CARGO_PKG_VERSION")));
        Self {
            keys: [source, version].into_iter().collect(),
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
        // A path into the same repository has to work in each of its checkouts.
        let is_inside =
            |path: &Path| repository_of(folder).is_some_and(|root| path.starts_with(root));
        if let Some(path) = path.filter(|path| path.is_relative() || is_inside(path)) {
            let path = canonical(&self.base.join(path));
            keys.insert("path", relative(&path, folder).into());
        }
        keys.fmt();
        keys
    }

    /// Gives the dependency to a package whose manifest will be in `folder`, unless it has it.
    ///
    /// It is optional under `feature`. With none, it is optional if candle is, and comes with candle's features.
    /// `models` names another crate that brings candle in. The result is the feature that it was put under.
    pub fn add_to<'f>(
        &self,
        package: &Package,
        manifest: &mut Manifest,
        folder: &Path,
        feature: Option<&'f str>,
        models: Option<&str>,
    ) -> anyhow::Result<Option<&'f str>> {
        let is_implicit = |name: &str| {
            package.features.contains_key(name) && manifest.get(&["features", name]).is_none()
        };
        if let Some(feature) = feature {
            ensure!(
                feature == NAME || !is_implicit(feature),
                "`{feature}` is an optional dependency of `{}`; give --under-feature another name",
                package.name
            );
        }
        if let Some(present) = features::dependency(package, NAME) {
            let runtime = features::of_runtime(package);
            let feature = feature.filter(|_| present.optional);
            if let Some(feature) =
                feature.filter(|feature| !features::reaches(package, feature, &runtime))
            {
                // The code that is there already is under those features.
                manifest.push("features", feature, runtime.first().unwrap_or(&NAME))?;
            }
            return Ok(feature);
        }
        let with_candle = features_with_candle(package, manifest, models);
        let chosen = feature.or(with_candle.is_some().then_some(NAME));
        let mut keys = self.seen_from(folder);
        if let Some(chosen) = chosen {
            keys.insert("optional", true.into());
            manifest.push("features", chosen, "dep:shardable")?;
        }
        for other in with_candle
            .into_iter()
            .flatten()
            .filter(|_| feature.is_none())
        {
            manifest.push("features", other, NAME)?;
        }
        manifest
            .table(&["dependencies"])?
            .insert(NAME, toml_edit::value(keys));
        Ok(chosen)
    }
}

/// If a package has candle only under some features, the fewest that it writes out and that the others turn on.
pub fn features_with_candle<'p>(
    package: &'p Package,
    manifest: &Manifest,
    models: Option<&str>,
) -> Option<Vec<&'p str>> {
    let mut all = Vec::new();
    for source in features::optional_sources(package, models)? {
        all.extend(features::enabling(package, source));
        all.extend(features::listing(package, |entry| {
            entry == features::key(source)
        }));
    }
    all.retain(|feature| manifest.get(&["features", feature]).is_some() && *feature != NAME);
    let mut fewest = Vec::new();
    for feature in all {
        if !features::reaches(package, feature, &fewest) {
            fewest.retain(|other| !features::reaches(package, other, &[feature]));
            fewest.push(feature);
        }
    }
    Some(fewest)
}
