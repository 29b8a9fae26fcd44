//! Creates, replaces and removes files, each in one step.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use shardable_analyzer::Change;
use shardable_checkpoint::Staged;

/// What happens to one file. `None` stands for no file.
pub struct Edit {
    pub path: PathBuf,
    pub before: Option<Vec<u8>>,
    pub after: Option<Vec<u8>>,
    /// For a new file that should not have the default ones.
    pub permissions: Option<Permissions>,
}

impl Edit {
    pub fn new(path: PathBuf, before: Option<Vec<u8>>, after: Option<Vec<u8>>) -> Self {
        Self {
            path,
            before,
            after,
            permissions: None,
        }
    }
}

impl From<&Change> for Edit {
    fn from(change: &Change) -> Self {
        let bytes = |text: &String| Some(text.clone().into_bytes());
        Self::new(
            change.path.clone(),
            bytes(&change.before),
            bytes(&change.after),
        )
    }
}

/// The contents of a file, if there is one.
pub fn read(path: &Path) -> anyhow::Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read
            .map(Some)
            .with_context(|| format!("cannot read {}", path.display())),
    }
}

/// Writes every new text beside its file before it replaces any, so a full disk leaves the crate as it was.
pub fn all(edits: &[Edit]) -> anyhow::Result<()> {
    Staged::remove_leftovers_beside(edits.iter().map(|edit| edit.path.as_path()));
    let stage = |edit: &Edit| {
        staged(edit).with_context(|| {
            format!(
                "cannot write {}, so nothing was changed",
                edit.path.display()
            )
        })
    };
    let staged = edits
        .iter()
        .map(stage)
        .collect::<anyhow::Result<Vec<_>>>()?;
    for (edit, staged) in edits.iter().zip(staged) {
        let done = match staged {
            Some(staged) if edit.before.is_some() => staged.replace(),
            Some(staged) => staged.create(),
            None => fs::remove_file(&edit.path),
        };
        done.with_context(|| {
            format!(
                "cannot replace {}; run the command again to finish",
                edit.path.display()
            )
        })?;
    }
    Ok(())
}

fn staged(edit: &Edit) -> anyhow::Result<Option<Staged>> {
    ensure!(
        read(&edit.path)? == edit.before,
        "it was edited while the command ran"
    );
    ensure!(
        !edit
            .path
            .metadata()
            .is_ok_and(|file| file.permissions().readonly()),
        "it is read-only"
    );
    let Some(contents) = &edit.after else {
        return Ok(None);
    };
    let fill = |file: &mut File| {
        if let (None, Some(permissions)) = (&edit.before, &edit.permissions) {
            file.set_permissions(permissions.clone())?;
        }
        file.write_all(contents)
    };
    Ok(Some(Staged::new(&edit.path, fill)?))
}
