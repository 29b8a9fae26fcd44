//! Frees the manifest of a git dependency from the repository around it, as publishing would have.

use anyhow::Context;
use toml_edit::{Item, Value};

use crate::cargo::manifest::{Manifest, dependency_tables, long_form};

/// Writes out what `manifest` inherits from `root`, and takes its siblings from the repository that `git` names.
pub fn detach(
    manifest: &mut Manifest,
    root: &Manifest,
    git: &[(String, String)],
) -> anyhow::Result<()> {
    let inherits = |item: &Item| item.get("workspace").and_then(Item::as_bool) == Some(true);
    let inherited = |keys: &[&str]| {
        let item = root.get(&[&["workspace"], keys].concat());
        item.with_context(|| {
            format!(
                "{} has no `workspace.{}`",
                root.path.display(),
                keys.join(".")
            )
        })
    };
    for key in ["workspace", "patch", "profile"] {
        manifest.document.remove(key);
    }
    if manifest.get(&["lints"]).is_some_and(inherits) {
        manifest.document.remove("lints");
    }
    let package = manifest.table(&["package"])?;
    // These are paths that may lead out of the package.
    for key in ["workspace", "readme", "license-file"] {
        package.remove(key);
    }
    for (key, item) in package.iter_mut().filter(|(_, item)| inherits(item)) {
        *item = inherited(&["package", key.get()])?.clone();
    }
    for table in dependency_tables(&mut manifest.document) {
        for (mut key, item) in table.iter_mut() {
            let mut dependency = long_form(item);
            if dependency.remove("workspace").is_some() {
                let own = std::mem::replace(
                    &mut dependency,
                    long_form(inherited(&["dependencies", key.get()])?),
                );
                for (name, value) in own {
                    match (dependency.get_mut(&name), value) {
                        (Some(Value::Array(features)), Value::Array(more)) => features.extend(more),
                        // A member can turn default features on, but not off.
                        (None, value)
                            if name == "default-features" && value.as_bool() == Some(false) => {}
                        (_, value) => drop(dependency.insert(&name, value)),
                    }
                }
            } else if !dependency.contains_key("path") {
                continue;
            }
            if dependency.remove("path").is_some() {
                dependency.remove("registry");
                dependency.extend(
                    git.iter()
                        .map(|(key, value)| (key.as_str(), value.as_str())),
                );
            }
            dependency.fmt();
            key.fmt();
            *item = toml_edit::value(dependency);
        }
    }
    Ok(())
}
