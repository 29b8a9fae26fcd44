//! Writing files without leaving half of one.

use std::collections::BTreeSet;
use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use crate::Error;
use crate::files::folder_of;

/// How temporary files are named, so that those of an interrupted run can be told from the user's.
const PREFIX: &str = ".shard-lint-";
const SUFFIX: &str = ".tmp";

/// A file's new contents, in a temporary file beside it. The temporary file is removed if this is dropped.
pub struct Staged {
    temporary: TempPath,
    target: PathBuf,
}

impl Staged {
    /// Missing folders are created, a link is written through, and the owner and permissions are kept.
    pub fn new(path: &Path, fill: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<Self> {
        let target = resolve(path)?;
        let (folder, existing) = (folder_of(&target), target.metadata().ok());
        let folder_metadata = create_folder(folder)?;
        // Created as an ordinary file, since tempfile's own are private to their owner.
        let mut file = tempfile::Builder::new()
            .prefix(PREFIX)
            .suffix(SUFFIX)
            .make_in(folder, |path| File::create_new(path))?;
        // The lock tells a long write from a leftover. Where there are no locks, nothing is taken for a leftover.
        let _ = file.as_file().try_lock();
        copy_owner(existing.as_ref().unwrap_or(&folder_metadata), file.path());
        if let Some(existing) = existing {
            file.as_file().set_permissions(existing.permissions())?;
        }
        fill(file.as_file_mut())?;
        file.as_file().sync_all()?;
        Ok(Self {
            temporary: file.into_temp_path(),
            target,
        })
    }

    /// Puts the contents in place, in one step.
    pub fn replace(self) -> io::Result<()> {
        Ok(self.temporary.persist(self.target)?)
    }

    /// The same, unless there is a file already.
    pub fn create(self) -> io::Result<()> {
        Ok(self.temporary.persist_noclobber(self.target)?)
    }

    /// Whether a path is named like the temporary file of a `Staged`.
    pub fn is_temporary(path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.starts_with(PREFIX) && name.ends_with(SUFFIX)
    }

    /// Removes what an interrupted run left in these files' folders. That does no harm, so failures are ignored.
    pub fn remove_leftovers_beside<'p>(files: impl Iterator<Item = &'p Path>) {
        let folder = |file| Some(folder_of(&resolve(file).ok()?).to_owned());
        let folders: BTreeSet<_> = files.filter_map(folder).collect();
        let entries = folders.iter().flat_map(fs::read_dir).flatten().flatten();
        for path in entries.map(|entry| entry.path()) {
            if Self::is_temporary(&path)
                && File::open(&path).is_ok_and(|file| file.try_lock().is_ok())
            {
                let _ = fs::remove_file(path);
            }
        }
    }
}

/// The file that is really written, which need not exist yet.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    path.canonicalize().or_else(|_| std::path::absolute(path))
}

/// Writes a file so that a reader sees the old contents or the new, never a part.
pub fn write_atomic(path: &Path, contents: impl AsRef<[u8]>) -> Result<(), Error> {
    write_atomic_with(path, |file| file.write_all(contents.as_ref()))
}

/// The same for contents that are made piece by piece.
pub fn write_atomic_with(
    path: &Path,
    fill: impl FnOnce(&mut File) -> io::Result<()>,
) -> Result<(), Error> {
    let written = match path.metadata() {
        // A pipe or a terminal cannot be replaced.
        Ok(found) if !found.is_file() => File::create(path).and_then(|mut file| fill(&mut file)),
        _ => Staged::new(path, fill).and_then(Staged::replace),
    };
    written.map_err(|e| Error::new(path, format!("cannot be written: {e}")))
}

/// Makes sure that a folder exists. A new one belongs to the owner of its parent.
fn create_folder(folder: &Path) -> io::Result<Metadata> {
    if let (false, Some(parent)) = (folder.exists(), folder.parent()) {
        let parent = create_folder(parent)?;
        fs::create_dir_all(folder)?;
        copy_owner(&parent, folder);
    }
    folder.metadata()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_in_progress_is_no_leftover() {
        let folder = tempfile::tempdir().unwrap();
        let [path, leftover] =
            ["model.safetensors", ".shard-lint-a1B2c3.tmp"].map(|name| folder.path().join(name));
        fs::write(&leftover, "half").unwrap();
        write_atomic_with(&path, |file| {
            Staged::remove_leftovers_beside([path.as_path()].into_iter());
            file.write_all(b"whole")
        })
        .unwrap();
        assert_eq!(fs::read(path).unwrap(), b"whole");
        assert!(!leftover.exists());
    }
}
