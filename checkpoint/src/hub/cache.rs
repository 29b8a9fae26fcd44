//! One repository's folder in the cache that huggingface_hub uses.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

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

    pub fn remember(&self, revision: &str, commit: &str) -> Result<(), Error> {
        if self.commit_of(revision).as_deref() == Some(commit) {
            return Ok(());
        }
        write_atomic(&self.root.join("refs").join(revision), commit)
    }

    /// Makes `path`, in a snapshot, lead to the blob `etag`. `contents` is called only if that is not here.
    pub fn link<R: Read>(
        &self,
        path: &Path,
        etag: &str,
        contents: impl FnOnce() -> io::Result<R>,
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
            store(&blobs, etag, &mut contents()?)?;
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

/// Each download has a partial file of its own, since two that shared one would both append to it.
fn store(blobs: &Path, etag: &str, contents: &mut impl Read) -> io::Result<()> {
    let prefix = format!("{etag}.shardable-");
    for entry in blobs.read_dir()?.flatten() {
        // What a download left when it was killed.
        if entry.file_name().to_string_lossy().starts_with(&prefix) {
            drop(fs::remove_file(entry.path()));
        }
    }
    let mut partial = tempfile::Builder::new()
        .prefix(&prefix)
        .suffix(".incomplete")
        .make_in(blobs, |path| File::create_new(path))?;
    io::copy(contents, &mut partial)?;
    partial.as_file().sync_all()?;
    partial.persist(blobs.join(etag))?;
    Ok(())
}
