//! One repository's folder in the cache that huggingface_hub uses.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::id::is_safe_name;
use crate::{Error, write_atomic};

pub(super) struct Cache {
    root: PathBuf,
    locks: PathBuf,
}

impl Cache {
    pub fn new(cache: &Path, repository: &str) -> Self {
        let name = format!("models--{}", repository.replace('/', "--"));
        Self {
            root: cache.join(&name),
            locks: cache.join(".locks").join(&name),
        }
    }

    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.root.join("snapshots").join(commit)
    }

    /// The commit that a revision pointed to when it was last fetched, if the cache has a snapshot of that commit.
    pub fn commit_of(&self, revision: &str) -> Option<String> {
        let named = fs::read_to_string(self.root.join("refs").join(revision));
        let commit = named.map_or_else(|_| revision.into(), |commit| commit.trim().to_owned());
        (is_safe_name(&commit) && self.snapshot(&commit).is_dir()).then_some(commit)
    }

    /// The paths of the files that a snapshot has, from its folder.
    pub fn files(&self, commit: &str) -> Vec<PathBuf> {
        let snapshot = self.snapshot(commit);
        let entries = WalkDir::new(&snapshot).min_depth(1).into_iter().flatten();
        entries
            .filter(|entry| !entry.file_type().is_dir())
            .filter_map(|entry| Some(entry.path().strip_prefix(&snapshot).ok()?.into()))
            .collect()
    }

    pub fn remember(&self, revision: &str, commit: &str) -> Result<(), Error> {
        if self.commit_of(revision).as_deref() == Some(commit) {
            return Ok(());
        }
        write_atomic(&self.root.join("refs").join(revision), commit)
    }

    /// Makes `path`, in a snapshot, lead to the blob `etag`, which has `length` bytes. If that is not all here,
    /// `rest` is asked for its bytes from a position on.
    pub fn link<R: Read>(
        &self,
        path: &Path,
        etag: &str,
        length: u64,
        rest: impl FnOnce(u64) -> R,
    ) -> io::Result<()> {
        let (blobs, folder) = (self.root.join("blobs"), crate::files::folder_of(path));
        for folder in [&blobs, &self.locks, folder] {
            fs::create_dir_all(folder)?;
        }
        let lock = File::create(self.locks.join(format!("{etag}.lock")))?;
        // The lock only prevents a second download, so it does not matter if the file system has no locks.
        drop(lock.lock());
        let blob = blobs.join(etag);
        if !blob.exists() && !path.exists() {
            store(&blobs, etag, length, rest)?;
        }
        if path.exists() {
            return Ok(());
        }
        if path.is_symlink() {
            fs::remove_file(path)?;
        }
        #[cfg(unix)]
        {
            let up = folder.ancestors().take_while(|above| *above != self.root);
            let up: PathBuf = up.map(|_| "..").collect();
            std::os::unix::fs::symlink(up.join("blobs").join(etag), path)
        }
        #[cfg(not(unix))]
        fs::rename(blob, path)
    }
}

/// The partial file outlives a download that fails or is killed, and the next one goes on from its end.
///
/// It is not the `.incomplete` file of other clients, which may have holes or hold an error page.
fn store<R: Read>(
    blobs: &Path,
    etag: &str,
    length: u64,
    rest: impl FnOnce(u64) -> R,
) -> io::Result<()> {
    let (path, blob) = (
        blobs.join(format!("{etag}.shardable.incomplete")),
        blobs.join(etag),
    );
    // Not opened to append: where there are no locks, two downloads then write the same bytes in the same places.
    let mut partial = File::options()
        .write(true)
        .create(true)
        .truncate(false)
        .open(&path)?;
    if partial.metadata()?.len() > length {
        partial.set_len(0)?;
    }
    let start = partial.seek(SeekFrom::End(0))?;
    io::copy(
        &mut io::BufReader::with_capacity(1 << 20, rest(start)),
        &mut partial,
    )?;
    if partial.stream_position()? != length {
        partial.set_len(0)?;
        return Err(io::Error::other(format!(
            "the server sent more than the {length} bytes that it announced"
        )));
    }
    partial.sync_all()?;
    match fs::rename(path, &blob) {
        Err(_) if blob.exists() => Ok(()),
        outcome => outcome,
    }
}
