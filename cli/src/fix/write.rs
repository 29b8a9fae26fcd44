//! Creates, replaces and removes files, each in one step.

use std::collections::BTreeSet;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use shardable_analyzer::Change;
use tempfile::TempPath;

/// How temporary files are named, so that those of an interrupted run can be told from the user's.
const PREFIX: &str = ".shard-lint-";
const SUFFIX: &str = ".tmp";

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

/// Whether this is one of the files that [`all`] writes on its way.
pub fn is_temporary(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with(PREFIX) && name.ends_with(SUFFIX)
}

/// Writes every new text beside its file before it replaces any, so a full disk leaves the crate as it was.
pub fn all(edits: &[Edit]) -> anyhow::Result<()> {
    let mut swept = BTreeSet::new();
    let stage = |edit: &Edit| {
        staged(edit, &mut swept).with_context(|| {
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
    for (edit, (temporary, path)) in edits.iter().zip(staged) {
        let done = match temporary {
            Some(temporary) if edit.before.is_some() => {
                temporary.persist(&path).map_err(Into::into)
            }
            Some(temporary) => temporary.persist_noclobber(&path).map_err(Into::into),
            None => fs::remove_file(&edit.path),
        };
        done.with_context(|| {
            format!(
                "cannot replace {}; run the command again to finish",
                path.display()
            )
        })?;
    }
    Ok(())
}

fn staged(
    edit: &Edit,
    swept: &mut BTreeSet<PathBuf>,
) -> anyhow::Result<(Option<TempPath>, PathBuf)> {
    ensure!(
        read(&edit.path)? == edit.before,
        "it was edited while the command ran"
    );
    // A link stays a link.
    let path = edit
        .path
        .canonicalize()
        .or_else(|_| std::path::absolute(&edit.path))?;
    let existing = path.metadata().ok();
    let permissions = existing.as_ref().map(Metadata::permissions);
    ensure!(
        !permissions.as_ref().is_some_and(Permissions::readonly),
        "it is read-only"
    );
    let Some(contents) = &edit.after else {
        return Ok((None, path));
    };
    let folder = path.parent().context("it is in no folder")?;
    let folder_metadata = create_folder(folder)?;
    if swept.insert(folder.into()) {
        remove_leftovers(folder);
    }
    // Created as an ordinary file, since tempfile's own are private to their owner.
    let mut temporary = tempfile::Builder::new()
        .prefix(PREFIX)
        .suffix(SUFFIX)
        .make_in(folder, |path| File::create_new(path))?;
    copy_owner(
        existing.as_ref().unwrap_or(&folder_metadata),
        temporary.path(),
    );
    if let Some(permissions) = permissions.or_else(|| edit.permissions.clone()) {
        temporary.as_file().set_permissions(permissions)?;
    }
    temporary.write_all(contents)?;
    temporary.as_file().sync_all()?;
    Ok((Some(temporary.into_temp_path()), path))
}

/// Makes sure that a folder exists. A new one belongs to the owner of its parent.
fn create_folder(folder: &Path) -> io::Result<Metadata> {
    if let (false, Some(parent)) = (folder.exists(), folder.parent()) {
        let parent = create_folder(parent)?;
        fs::create_dir(folder)?;
        copy_owner(&parent, folder);
    }
    folder.metadata()
}

/// One that cannot be removed does no harm.
fn remove_leftovers(folder: &Path) {
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        if is_temporary(&entry.path()) {
            let _ = fs::remove_file(entry.path());
        }
    }
}

/// Only root may give a file away, and others may choose only among their own groups, so a refusal is no error.
#[cfg(unix)]
fn copy_owner(from: &Metadata, to: &Path) {
    use std::os::unix::fs::{MetadataExt, lchown};

    let _ = lchown(to, Some(from.uid()), Some(from.gid()))
        .or_else(|_| lchown(to, None, Some(from.gid())));
}

#[cfg(not(unix))]
fn copy_owner(_: &Metadata, _: &Path) {}
