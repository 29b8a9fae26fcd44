//! Keeps the fix out of installed packages, where an edit changes every program and is lost at the next upgrade.

use anyhow::{bail, ensure};
use shardable_analyzer::Change;

use super::vcs::Allow;
use crate::selection::Selected;

pub const ADVICE: &str =
    "to run an installed model under any device map with no edit, call `shard_lint.bridge(model)`";

/// Fails if a model was named by its class.
pub fn refuse_classes(selected: &Selected) -> anyhow::Result<()> {
    if let Some(class) = selected.classes.first() {
        bail!(
            "`{}` is installed, so it is not edited\n  {ADVICE}\n  to see the edits, run `{} --diff {}`",
            class.name,
            crate::command_name(),
            class.file.display()
        );
    }
    Ok(())
}

/// Fails if an installed file would change, unless the user has said that no way back is needed.
pub fn check(allow: &Allow, changes: &[Change]) -> anyhow::Result<()> {
    let is_installed = |change: &&Change| {
        let path = change.path.canonicalize().unwrap_or_default();
        (path.iter()).any(|name| name == "site-packages" || name == "dist-packages")
    };
    if let Some(change) = changes.iter().find(is_installed) {
        let path = change.path.display();
        ensure!(
            allow.allow_no_vcs,
            "{path} is installed, so nothing was edited\n  {ADVICE}\n  \
             pass `--diff` to see the edits, or `--allow-no-vcs` to make them anyway"
        );
        eprintln!("warning: {path} is installed, so an upgrade will undo its edits\n  {ADVICE}");
    }
    Ok(())
}
