//! Checks the dependencies that fixed code needs.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::ensure;
use cargo_metadata::Package;
use shardable_analyzer::Change;

use crate::cargo::runtime::NAME;
use crate::cargo::{candle, features};
use crate::selection::Selected;

/// The innermost package around a file.
pub fn package_of<'s>(selected: &'s Selected, file: &Path) -> Option<&'s Package> {
    let file = file.canonicalize().ok()?;
    let holds = |package: &&Package| {
        package
            .manifest_path
            .parent()
            .and_then(|folder| folder.canonicalize().ok())
            .is_some_and(|folder| file.starts_with(folder))
    };
    let packages = selected
        .workspaces
        .iter()
        .flat_map(|workspace| &workspace.packages);
    packages
        .filter(holds)
        .max_by_key(|package| package.manifest_path.components().count())
}

/// Fails if a package that would change has a candle that the fixed code could not build with.
///
/// Loose files have no manifest to check, and a package may get its candle through another, so both are fixed.
pub fn check_candle(selected: &Selected, changes: &[Change]) -> anyhow::Result<()> {
    let packages = changes
        .iter()
        .filter_map(|change| package_of(selected, &change.path));
    let changed: BTreeSet<_> = packages.map(|package| &package.id).collect();
    let names_candle = changes
        .iter()
        .any(|change| change.before.contains("candle"));
    for workspace in &selected.workspaces {
        for package in workspace
            .packages
            .iter()
            .filter(|package| changed.contains(&package.id))
        {
            if candle::check(workspace, package)? || candle::is_used_in(workspace) {
                continue;
            }
            // Other frameworks have a `Tensor` and a `Linear` too.
            ensure!(
                names_candle,
                "{}. Nothing was changed",
                candle::absent(package)
            );
            eprintln!("warning: {}", candle::absent(package));
        }
    }
    Ok(())
}

/// Names the command for each changed package that lacks the dependency. Its source is the author's to choose.
pub fn advise(selected: &Selected, changes: &[Change], feature: Option<&str>) {
    let depends = |package: &Package| {
        if let Some(feature) = feature {
            let runtime = features::of_runtime(package);
            let is_always_there =
                features::dependency(package, NAME).is_some_and(|it| !it.optional);
            return package.features.contains_key(feature)
                && (is_always_there || features::reaches(package, feature, &runtime));
        }
        package
            .dependencies
            .iter()
            .any(|dependency| features::key(dependency) == NAME)
    };
    let packages = changes
        .iter()
        .map(|change| package_of(selected, &change.path));
    let lacking: BTreeSet<_> = packages
        .filter(|package| !package.is_some_and(depends))
        .map(|package| package.map(|it| (it.name.as_str(), features::optional(it).is_some())))
        .collect();
    for name in lacking {
        match name {
            Some((name, _)) if let Some(feature) = feature => eprintln!(
                "note: `{name}` has no feature `{feature}` that brings in shardable yet: \
                 run `cargo shard-lint init --under-feature {feature} --package {name}`"
            ),
            Some((name, true)) => eprintln!(
                "note: `{name}` does not depend on shardable yet: \
                 run `cargo shard-lint init --package {name}`, which makes it optional as candle is"
            ),
            Some((name, _)) => eprintln!(
                "note: `{name}` does not depend on shardable yet: \
                 run `cargo add shardable --package {name}` with its `--path` or `--git`, \
                 and turn on `shardable/cuda` for GPUs"
            ),
            None => eprintln!(
                "note: the crate of these files needs shardable as a dependency, with its `cuda` feature for GPUs"
            ),
        }
    }
}
