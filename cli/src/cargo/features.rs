//! Which of a package's features turn a dependency on.

use std::collections::BTreeSet;

use cargo_metadata::{Dependency, DependencyKind, Package};
use shardable_analyzer::Optional;

use super::candle;
use super::runtime::NAME;

/// The flag that makes multi-GPU an optional feature.
#[derive(clap::Args)]
#[group(skip)]
pub struct Under {
    /// Use shardable only under this cargo feature [default: as the crate already does]
    #[arg(long = "under-feature", id = "under_feature", value_name = "NAME", value_parser = feature_name)]
    pub feature: Option<String>,
}

fn feature_name(name: &str) -> Result<String, &'static str> {
    let is_word = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
    let is_valid =
        name.starts_with(is_word) && name.chars().all(|it| is_word(it) || "-+.".contains(it));
    (is_valid && name != "default")
        .then(|| name.into())
        .ok_or("give the name of one feature other than `default`, such as `multi-gpu`")
}

/// The dependencies of a package's library and programs.
pub fn dependencies(package: &Package) -> impl Iterator<Item = &Dependency> + Clone {
    (package.dependencies.iter()).filter(|dependency| dependency.kind == DependencyKind::Normal)
}

pub fn dependency<'p>(package: &'p Package, name: &str) -> Option<&'p Dependency> {
    dependencies(package).find(|dependency| dependency.name == name)
}

/// What the manifest calls a dependency.
pub fn key(dependency: &Dependency) -> &str {
    dependency.rename.as_deref().unwrap_or(&dependency.name)
}

/// The features that turn an optional dependency on by themselves.
pub fn enabling<'p>(package: &'p Package, dependency: &Dependency) -> Vec<&'p str> {
    let key = key(dependency);
    listing(package, |entry| {
        entry
            .strip_prefix("dep:")
            .or(entry.split_once('/').map(|(key, _)| key))
            == Some(key)
    })
}

/// The features with an entry that passes `test`.
pub fn listing(package: &Package, test: impl Fn(&str) -> bool) -> Vec<&str> {
    let features = package.features.iter();
    let found = features.filter(|(_, entries)| entries.iter().any(|entry| test(entry)));
    found.map(|(name, _)| name.as_str()).collect()
}

/// Whether a feature is one of `others`, or turns one of them on.
pub fn reaches(package: &Package, feature: &str, others: &[&str]) -> bool {
    let (mut seen, mut pending) = (BTreeSet::new(), vec![feature]);
    while let Some(feature) = pending.pop() {
        if seen.insert(feature) {
            pending.extend(
                package
                    .features
                    .get(feature)
                    .into_iter()
                    .flatten()
                    .map(String::as_str),
            );
        }
    }
    others.iter().any(|other| seen.contains(other))
}

/// The features that bring in `shardable`, if that is optional.
pub fn of_runtime(package: &Package) -> Vec<&str> {
    let runtime = dependency(package, NAME).filter(|runtime| runtime.optional);
    runtime.map_or(Vec::new(), |runtime| {
        listing(package, |entry| {
            entry.strip_prefix("dep:") == Some(key(runtime))
        })
    })
}

/// The dependencies that bring candle in, if all are optional. `models` names one that is not candle's own.
pub fn optional_sources<'p>(
    package: &'p Package,
    models: Option<&str>,
) -> Option<Vec<&'p Dependency>> {
    let is_source = |it: &&Dependency| candle::is_source(&it.name) || Some(&*it.name) == models;
    let sources = Vec::from_iter(dependencies(package).filter(is_source));
    (!sources.is_empty() && sources.iter().all(|source| source.optional)).then_some(sources)
}

/// The builds of a package that have `shardable`, or will once `init` has added it, unless that is all of them.
pub fn optional(package: &Package) -> Option<Optional> {
    let features = match dependency(package, NAME) {
        Some(_) => of_runtime(package),
        None => optional_sources(package, None).map(|_| vec![NAME])?,
    };
    (!features.is_empty()).then(|| Optional {
        condition: any_of(&features),
        is_with_candle: dependency(package, "candle-core")
            .is_some_and(|candle| brings_runtime(package, candle)),
    })
}

/// Whether every build with this optional dependency has the optional `shardable` too.
pub fn brings_runtime(package: &Package, dependency: &Dependency) -> bool {
    let (features, runtime) = (enabling(package, dependency), of_runtime(package));
    dependency.optional
        && features
            .iter()
            .all(|feature| reaches(package, feature, &runtime))
}

/// The `cfg` condition that one of these features is on.
pub fn any_of(features: &[&str]) -> String {
    let tests = Vec::from_iter(features.iter().map(|name| format!("feature = {name:?}")));
    match &tests[..] {
        [only] => only.clone(),
        _ => format!("any({})", tests.join(", ")),
    }
}
