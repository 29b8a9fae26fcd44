//! The copies of dependencies that `adopt` makes.

use std::path::PathBuf;

use cargo_metadata::{Metadata, Package};
use shardable_analyzer::Project;

use super::manifest::Manifest;
use crate::paths::shown;

/// The folder of the copies, under the workspace's root. It is not `vendor`, which `cargo vendor` empties.
pub const FOLDER: &str = "adopted";
/// The file in a copy that tells what was written there.
pub const RECORD: &str = ".adopted.json";

pub fn copy_of(workspace: &Metadata, name: &str) -> PathBuf {
    workspace
        .workspace_root
        .as_std_path()
        .join(FOLDER)
        .join(name)
}

/// Whether `adopt` has made a copy of this package.
pub fn has_copy(workspace: &Metadata, name: &str) -> bool {
    copy_of(workspace, name).join(RECORD).is_file()
}

/// Lets a project import from the copies that the workspace's members depend on.
pub fn with_copies(project: Project, workspace: &Metadata) -> Project {
    workspace.packages.iter().fold(project, |project, member| {
        with_copies_for(project, workspace, member)
    })
}

pub fn with_copies_for(mut project: Project, workspace: &Metadata, user: &Package) -> Project {
    for dependency in user
        .dependencies
        .iter()
        .filter(|dependency| has_copy(workspace, &dependency.name))
    {
        let copy = copy_of(workspace, &dependency.name);
        let manifest = Manifest::read(copy.join("Cargo.toml")).ok();
        let library = |key| manifest.as_ref()?.get(&["lib", key])?.as_str();
        let name = dependency
            .rename
            .as_deref()
            .or(library("name"))
            .unwrap_or(&dependency.name);
        project = project.library(
            name,
            shown(&copy.join(library("path").unwrap_or("src/lib.rs"))),
        );
    }
    project
}
