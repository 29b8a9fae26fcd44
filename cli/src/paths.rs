//! Paths as the commands compare them and show them.

use std::path::{Path, PathBuf};

/// The root of the git repository that a folder is in.
pub fn repository_of(folder: &Path) -> Option<&Path> {
    folder
        .ancestors()
        .find(|folder| folder.join(".git").exists())
}

/// A path relative to the working folder, if it is under it.
pub fn shown(path: &Path) -> PathBuf {
    let here = std::env::current_dir().unwrap_or_default();
    path.strip_prefix(here).unwrap_or(path).into()
}

/// A path with its links resolved, or as it is if that fails.
pub fn canonical(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.into())
}

/// The way from a folder to a path, with the slashes that every system accepts.
pub fn relative(path: &Path, folder: &Path) -> String {
    let path = pathdiff::diff_paths(path, folder).unwrap_or_else(|| path.into());
    path.to_string_lossy()
        .replace(std::path::MAIN_SEPARATOR, "/")
}
