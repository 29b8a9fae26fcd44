//! Edits the workspace's manifests so that it uses a copy.

use anyhow::ensure;
use cargo_metadata::{Metadata, Package, Source};
use toml_edit::{InlineTable, Item, value};

use super::origin;
use crate::cargo::copies::{FOLDER, has_copy};
use crate::cargo::manifest::Manifest;
use crate::cargo::runtime::{NAME, Runtime};
use crate::cargo::{features, folder_of};
use crate::write::Edit;

/// Patches the copy in, and gives the runtime to the members that use the package, since they will load its models.
/// A member's `feature` turns on the copy's of the same name.
pub fn edits(
    workspace: &Metadata,
    package: &Package,
    source: &Source,
    runtime: &Runtime,
    feature: Option<&str>,
) -> anyhow::Result<Vec<Edit>> {
    let mut root = Manifest::read(workspace.workspace_root.join("Cargo.toml"))?;
    let mut edits = Vec::new();
    for member in workspace.workspace_packages() {
        let Some(used) = member
            .dependencies
            .iter()
            .find(|it| package.name == it.name)
        else {
            continue;
        };
        let add_to = |manifest: &mut Manifest| {
            runtime.add_to(
                member,
                manifest,
                folder_of(member),
                feature,
                Some(&package.name),
            )?;
            let Some(feature) = feature else {
                return Ok(());
            };
            let (key, weak) = (features::key(used), if used.optional { "?" } else { "" });
            let mut own = features::of_runtime(member).into_iter().chain([feature]);
            own.try_for_each(|own| {
                manifest.push("features", own, &format!("{key}{weak}/{feature}"))
            })
        };
        if member.manifest_path == root.path {
            add_to(&mut root)?;
        } else {
            let mut manifest = Manifest::read(&member.manifest_path)?;
            add_to(&mut manifest)?;
            edits.extend(manifest.edit());
        }
    }
    add_patch(&mut root, &package.name, source)?;
    exclude_copies(&mut root)?;
    edits.extend(root.edit());
    Ok(edits)
}

/// The feature under which a member has `shardable`, if it has builds with the package and without that.
pub fn followed_feature<'w>(workspace: &'w Metadata, name: &str) -> Option<&'w str> {
    let mut followed = None;
    for member in workspace.workspace_packages() {
        match (
            features::dependency(member, name),
            features::dependency(member, NAME),
        ) {
            // This member's code counts on a copy that is always placeable.
            (Some(_), Some(runtime)) if !runtime.optional => return None,
            (Some(used), _) if !features::brings_runtime(member, used) => {
                followed = followed.or(features::of_runtime(member).first().copied());
            }
            _ => {}
        }
    }
    followed
}

/// Cargo cannot resolve a new version of an adopted crate while a member names a feature that only the copy has.
pub fn explain_forwarded_features(workspace: &Metadata) {
    for member in workspace.workspace_packages() {
        for used in features::dependencies(member).filter(|it| has_copy(workspace, &it.name)) {
            let is_its =
                |entry: &&String| entry.split(['?', '/']).next() == Some(features::key(used));
            for (feature, entries) in &member.features {
                let is_forwarded = |entry: &&String| entry.ends_with(&format!("/{feature}"));
                let is_ours = features::reaches(member, feature, &features::of_runtime(member));
                if let Some(entry) = entries
                    .iter()
                    .filter(is_its)
                    .find(is_forwarded)
                    .filter(|_| is_ours)
                {
                    eprintln!(
                        "help: to upgrade `{}`, first remove \"{entry}\" from the features of `{}`; \
                         `adopt` puts it back",
                        used.name, member.name
                    );
                }
            }
        }
    }
}

fn add_patch(root: &mut Manifest, name: &str, source: &Source) -> anyhow::Result<()> {
    let path = format!("{FOLDER}/{name}");
    let tables = root.get(&["patch"]).and_then(Item::as_table_like);
    for (table, patches) in tables.into_iter().flat_map(|tables| tables.iter()) {
        ensure!(
            patches
                .get(name)
                .is_none_or(|patch| patch.get("path").and_then(Item::as_str) == Some(&path)),
            "`{name}` is already patched under `[patch.{table}]`; \
             remove that line, name its source in your dependencies instead, and adopt again"
        );
    }
    let patches = root.table(&["patch", origin::patch_table(source)])?;
    if !patches.contains_key(name) {
        patches.insert(name, value(InlineTable::from_iter([("path", path)])));
    }
    Ok(())
}

/// Cargo refuses to work in a package that is under a workspace's root and is neither a member nor excluded.
fn exclude_copies(root: &mut Manifest) -> anyhow::Result<()> {
    match root.get(&["workspace"]) {
        Some(_) => root.push("workspace", "exclude", FOLDER),
        None => Ok(()),
    }
}
