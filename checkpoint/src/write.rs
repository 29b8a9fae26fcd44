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
        // The file is closed, since a caller may stage more files than a process can have open.
        Self::locked(path, fill).map(|(staged, _)| staged)
    }

    /// Also returns the open file. Until that is dropped, its lock tells other processes that it is no leftover.
    fn locked(
        path: &Path,
        fill: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> io::Result<(Self, File)> {
        let target = resolve(path)?;
        let (folder, existing) = (folder_of(&target), target.metadata().ok());
        let folder_metadata = create_folder(folder)?;
        // Created as an ordinary file, since tempfile's own are private to their owner.
        let mut file = tempfile::Builder::new()
            .prefix(PREFIX)
            .suffix(SUFFIX)
            .make_in(folder, create_locked)?;
        copy_owner(existing.as_ref().unwrap_or(&folder_metadata), file.path());
        if let Some(existing) = existing {
            file.as_file().set_permissions(existing.permissions())?;
        }
        fill(file.as_file_mut())?;
        file.as_file().sync_all()?;
        let (file, temporary) = file.into_parts();
        Ok((Self { temporary, target }, file))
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
            // NFS locks only a file that is open for writing. The lock is held until the file is gone.
            if Self::is_temporary(&path)
                && path.is_file()
                && let Ok(file) = File::options()
                    .write(true)
                    .open(&path)
                    .or_else(|_| File::open(&path))
                && file.try_lock().is_ok()
            {
                let _ = fs::remove_file(path);
            }
        }
    }
}

/// Where there are no locks, nothing is taken for a leftover, so a failure to lock is no error.
fn create_locked(path: &Path) -> io::Result<File> {
    let file = File::create_new(path)?;
    let _ = file.lock();
    // Before it was locked, another process may have removed it as a leftover. This error asks for another name.
    match path.try_exists()? {
        true => Ok(file),
        false => Err(io::ErrorKind::AlreadyExists.into()),
    }
}

/// The file that is really written, which need not exist yet.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    path.canonicalize().or_else(|_| std::path::absolute(path))
}

/// Writes a file so that a reader sees the old contents or the new, never a part.
///
/// It first removes the temporary files that killed writes left in that folder.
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
        _ => {
            Staged::remove_leftovers_beside([path].into_iter());
            Staged::locked(path, fill).and_then(|(staged, _lock)| staged.replace())
        }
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
    fn a_write_removes_leftovers_and_spares_a_write_in_progress() {
        let folder = tempfile::tempdir().unwrap();
        let [path, other, leftover] =
            ["model.safetensors", "config.json", ".shard-lint-a1B2c3.tmp"]
                .map(|name| folder.path().join(name));
        fs::write(&leftover, "half").unwrap();
        write_atomic_with(&path, |file| {
            assert!(!leftover.exists(), "its room is needed for this write");
            write_atomic(&other, "{}").unwrap();
            file.write_all(b"whole")
        })
        .unwrap();
        assert_eq!(fs::read(path).unwrap(), b"whole");
    }

    #[test]
    fn writes_into_one_folder_at_once_all_succeed() {
        let folder = tempfile::tempdir().unwrap();
        std::thread::scope(|scope| {
            for name in ["a", "b", "c", "d"] {
                let path = folder.path().join(name);
                scope.spawn(move || (0..100).for_each(|_| write_atomic(&path, name).unwrap()));
            }
        });
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 4);
    }
}
