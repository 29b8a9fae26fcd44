//! Replaces files, each in one step.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use shardable_analyzer::Change;
use tempfile::{NamedTempFile, TempPath};

/// Writes every new text beside its file before it replaces any, so a full disk leaves the crate as it was.
pub fn all(changes: &[Change]) -> anyhow::Result<()> {
    let stage = |change: &Change| {
        staged(change).with_context(|| {
            format!(
                "cannot write {}, so nothing was changed",
                change.path.display()
            )
        })
    };
    for (temporary, path) in changes
        .iter()
        .map(stage)
        .collect::<anyhow::Result<Vec<_>>>()?
    {
        temporary.persist(&path).with_context(|| {
            format!(
                "cannot replace {}; run the fix again to finish",
                path.display()
            )
        })?;
    }
    Ok(())
}

fn staged(change: &Change) -> anyhow::Result<(TempPath, PathBuf)> {
    // A link stays a link.
    let path = change.path.canonicalize()?;
    let permissions = path.metadata()?.permissions();
    ensure!(!permissions.readonly(), "it is read-only");
    ensure!(
        fs::read(&path)? == change.before.as_bytes(),
        "it was edited while the fix ran"
    );
    let mut temporary = NamedTempFile::new_in(path.parent().context("it is in no folder")?)?;
    temporary.write_all(change.after.as_bytes())?;
    temporary.as_file().set_permissions(permissions)?;
    temporary.as_file().sync_all()?;
    Ok((temporary.into_temp_path(), path))
}
