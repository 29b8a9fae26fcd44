//! The Rust libraries that the selected code may import from.

use std::collections::HashSet;

use cargo_metadata::{Metadata, Package, Target};
use shardable_analyzer::Project;

use crate::cargo::lockfile::Lockfile;
use crate::cargo::{copies, features};
use crate::paths::shown;

pub fn is_library(target: &Target) -> bool {
    target.is_lib()
        || target.is_rlib()
        || target.is_dylib()
        || target.is_cdylib()
        || target.is_staticlib()
}

/// Lets the packages import from their own libraries, and from those that they depend on by path.
pub fn with_libraries<'m>(
    mut project: Project,
    metadata: &'m Metadata,
    mut pending: Vec<&'m Package>,
) -> Project {
    let library = |package: &'m Package| package.targets.iter().find(|target| is_library(target));
    let mut seen = HashSet::new();
    while let Some(package) = pending.pop() {
        if !seen.insert(&package.id) {
            continue;
        }
        if let Some(target) = library(package) {
            project = project.library(&target.name, shown(target.src_path.as_std_path()));
        }
        // The analysis knows candle and the runtime without reading them.
        for dependency in package.dependencies.iter().filter(|dependency| {
            !matches!(&*dependency.name, "shardable" | "candle-core" | "candle-nn")
        }) {
            let Some(folder) = &dependency.path else {
                continue;
            };
            let member = metadata
                .packages
                .iter()
                .find(|member| member.manifest_path.parent() == Some(folder));
            let root = member.and_then(library).map_or_else(
                || folder.join("src/lib.rs"),
                |target| target.src_path.clone(),
            );
            if root.is_file() {
                project = project.library(features::key(dependency), shown(root.as_std_path()));
            }
            pending.extend(member);
        }
    }
    let tensorless = Lockfile::of(metadata).tensorless(metadata);
    let project = tensorless.into_iter().fold(project, Project::tensorless);
    copies::with_copies(project, metadata)
}
