//! Checks which candle a package uses. Fixed code builds only if that is the one that `shardable` uses.

use anyhow::{bail, ensure};
use cargo_metadata::semver::{Version, VersionReq};
use cargo_metadata::{Dependency, DependencyKind, Metadata, Package};

use super::lockfile::Lockfile;
use super::manifest::{Manifest, long_form};
use super::version_in;

/// The major and minor version that `shardable` is built on.
const SUPPORTED: (u64, u64) = (0, 11);

/// The one release of it that `shardable` builds with.
const PINNED: Version = Version::new(SUPPORTED.0, SUPPORTED.1, 1);

/// The crates that `shardable` depends on, and so can never depend on it.
const FRAMEWORK: [&str; 2] = ["candle-core", "candle-nn"];

/// Whether a crate is candle itself or a fork of it, and not a crate of models.
pub fn is_framework(name: &str) -> bool {
    let name = name.replace('_', "-");
    FRAMEWORK
        .iter()
        .any(|part| name.ends_with(part) || name.starts_with(&format!("{part}-")))
}

/// Whether a crate is one of those that a package with models gets candle from.
pub fn is_source(name: &str) -> bool {
    is_framework(name) || name == "candle-transformers"
}

pub fn is_supported(version: &Version) -> bool {
    (version.major, version.minor) == SUPPORTED
}

/// Whether anything in the workspace depends on candle, as far as is known without a registry.
pub fn is_used_in(workspace: &Metadata) -> bool {
    let mut dependencies = workspace
        .packages
        .iter()
        .flat_map(|package| &package.dependencies);
    dependencies
        .any(|dependency| dependency.name.contains("candle") || dependency.name == "shardable")
        || Lockfile::of(workspace)
            .package
            .iter()
            .any(|package| is_framework(&package.name))
}

/// What to say of a package with no candle.
pub fn absent(package: &Package) -> String {
    let (major, minor) = SUPPORTED;
    format!(
        "found no candle among the dependencies of `{0}`; if it has candle models, \
         run `cargo add candle-core@{major}.{minor} candle-nn@{major}.{minor} --package {0}`",
        package.name
    )
}

/// Fails if the package has a candle that cannot work, and tells whether it has one at all.
pub fn check(workspace: &Metadata, package: &Package) -> anyhow::Result<bool> {
    let (major, minor) = SUPPORTED;
    let lockfile = Lockfile::of(workspace);
    let root = Manifest::read(workspace.workspace_root.join("Cargo.toml"))?;
    let candles: Vec<_> = (package.dependencies.iter())
        .filter(|dependency| is_source(&dependency.name))
        .collect();
    // A candle that only tests use says nothing about a library that has its own.
    let has_own = candles
        .iter()
        .any(|dependency| dependency.kind == DependencyKind::Normal);
    let mut unpatched = Vec::new();
    for dependency in candles
        .iter()
        .filter(|dependency| !has_own || dependency.kind == DependencyKind::Normal)
    {
        let (name, user) = (dependency.name.as_str(), &package.name);
        let versions = versions(dependency, &lockfile);
        let found = versions
            .last()
            .map_or_else(|| dependency.req.to_string(), Version::to_string);
        let is_shared = FRAMEWORK.contains(&name);
        if is_framework(name) && !is_shared {
            // Beside the real one, a crate of such a name is an extension.
            if candles.iter().any(|other| other.name == FRAMEWORK[0]) {
                continue;
            }
            bail!(
                "`{user}` uses {name} {found}, a fork of candle under another name, whose tensors shardable \
                 cannot take; depend on candle-core and candle-nn {major}.{minor}, \
                 or on a fork that keeps those names, through `[patch.crates-io]`"
            );
        }
        let is_supported = match versions.is_empty() {
            true => allows_supported(&dependency.req),
            false => versions.iter().any(is_supported),
        };
        ensure!(
            is_supported,
            "`{user}` uses {name} {found}{}, and shardable needs candle {major}.{minor}; \
             move every candle crate in Cargo.toml to {major}.{minor}, run `cargo update {name}`, \
             and try again once the crate builds",
            origin(dependency)
                .map(|origin| format!(" from {origin}"))
                .unwrap_or_default()
        );
        // Cargo moves on from a locked release by itself, but not from a pin, a revision or a folder.
        let is_held = match origin(dependency) {
            Some(_) => versions.iter().any(|version| *version != PINNED),
            None => !dependency.req.matches(&PINNED),
        };
        if is_held {
            eprintln!(
                "warning: `{user}` is held to {name} {found}, and shardable builds only with {PINNED}; \
                 use that release in Cargo.toml"
            );
        }
        if let (true, Some(origin)) = (is_shared && !is_patched(&root, name), origin(dependency)) {
            unpatched.push(format!("{name} {found} from {origin}"));
        }
    }
    if !unpatched.is_empty() {
        eprintln!(
            "warning: `{}` uses {}, and shardable uses the registry's; so that both use yours, which must be \
             {major}.{minor}, give candle-core and candle-nn the same source under `[patch.crates-io]` in {}",
            package.name,
            unpatched.join(" and "),
            root.path.display()
        );
    }
    Ok(!candles.is_empty())
}

/// Whether a requirement allows any release of the supported version.
fn allows_supported(requirement: &VersionReq) -> bool {
    let named = requirement
        .comparators
        .iter()
        .filter_map(|comparator| comparator.patch);
    let mut patches = named.chain([0, u64::MAX]);
    patches.any(|patch| requirement.matches(&Version::new(SUPPORTED.0, SUPPORTED.1, patch)))
}

/// The folder or repository of a dependency that is not from a registry.
fn origin(dependency: &Dependency) -> Option<&str> {
    let repository = || dependency.source.as_ref()?.repr.strip_prefix("git+");
    dependency
        .path
        .as_ref()
        .map(|path| path.as_str())
        .or_else(repository)
}

fn is_patched(root: &Manifest, name: &str) -> bool {
    let patches = root
        .get(&["patch", "crates-io"])
        .and_then(|patches| patches.as_table_like());
    patches
        .into_iter()
        .flat_map(|patches| patches.iter())
        .any(|(key, patch)| {
            long_form(patch)
                .get("package")
                .and_then(|package| package.as_str())
                .unwrap_or(key)
                == name
        })
}

/// The versions that the dependency is known to resolve to. A stale lockfile gives none.
fn versions(dependency: &Dependency, lockfile: &Lockfile) -> Vec<Version> {
    if let Some(folder) = &dependency.path {
        return Vec::from_iter(version_in(folder.as_std_path(), &dependency.name));
    }
    let repository = origin(dependency).map(|origin| format!("git+{origin}#"));
    (lockfile.package.iter())
        .filter(|locked| locked.name == dependency.name)
        .filter(|locked| {
            dependency.req == VersionReq::STAR || dependency.req.matches(&locked.version)
        })
        .filter(|locked| {
            let source = locked.source.as_deref().unwrap_or_default();
            repository
                .as_ref()
                .is_none_or(|repository| source.starts_with(repository))
        })
        .map(|locked| locked.version.clone())
        .collect()
}
