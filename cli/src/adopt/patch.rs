//! Edits the workspace's manifests so that it uses a copy.

use anyhow::{Context, ensure};
use cargo_metadata::{Metadata, Package, Source};
use toml_edit::{Array, InlineTable, Item, value};

use super::origin;
use crate::cargo::copies::FOLDER;
use crate::cargo::folder_of;
use crate::cargo::manifest::Manifest;
use crate::cargo::runtime::Runtime;
use crate::write::Edit;

/// Patches the copy in, and gives the runtime to the members that use the package, since they will load its models.
pub fn edits(
    workspace: &Metadata,
    package: &Package,
    source: &Source,
    runtime: &Runtime,
) -> anyhow::Result<Vec<Edit>> {
    let mut root = Manifest::read(workspace.workspace_root.join("Cargo.toml"))?;
    let mut edits = Vec::new();
    for member in workspace.workspace_packages() {
        let uses_package = member
            .dependencies
            .iter()
            .any(|dependency| package.name == dependency.name);
        if !uses_package || Runtime::is_used_by(member) {
            continue;
        }
        if member.manifest_path == root.path {
            runtime.add_to(&mut root, folder_of(member))?;
        } else {
            let mut manifest = Manifest::read(&member.manifest_path)?;
            runtime.add_to(&mut manifest, folder_of(member))?;
            edits.extend(manifest.edit());
        }
    }
    add_patch(&mut root, &package.name, source)?;
    exclude_copies(&mut root)?;
    edits.extend(root.edit());
    Ok(edits)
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
    if root.get(&["workspace"]).is_none() {
        return Ok(());
    }
    let excluded = root
        .table(&["workspace"])?
        .entry("exclude")
        .or_insert(value(Array::new()));
    let excluded = excluded
        .as_array_mut()
        .context("`workspace.exclude` must be a list")?;
    if !excluded
        .iter()
        .any(|folder| folder.as_str() == Some(FOLDER))
    {
        excluded.push(FOLDER);
    }
    Ok(())
}
