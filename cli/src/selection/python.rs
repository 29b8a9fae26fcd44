//! Finds the Python files among the paths that were given.

use std::path::{Path, PathBuf};

use anyhow::Context;
use walkdir::{DirEntry, WalkDir};

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|it| it == extension) && path.is_file()
}

/// Hidden folders, environments and caches.
fn is_foreign(entry: &DirEntry) -> bool {
    let has = |name: &str| entry.path().join(name).exists();
    entry.depth() > 0
        && (entry.file_name().as_encoded_bytes().starts_with(b".")
            || (entry.file_type().is_dir()
                && (has("pyvenv.cfg") || has("conda-meta") || has("CACHEDIR.TAG"))))
}

/// The Python files under `paths`, unless those hold Rust or no Python at all.
pub fn files(paths: &[PathBuf]) -> anyhow::Result<Option<Vec<PathBuf>>> {
    let mut files = Vec::new();
    for path in paths.iter().filter(|path| path.exists()) {
        for entry in WalkDir::new(path)
            .sort_by_file_name()
            .into_iter()
            .filter_entry(|entry| !is_foreign(entry))
        {
            let entry = entry.with_context(|| format!("cannot read {}", path.display()))?;
            if has_extension(entry.path(), "rs") {
                return Ok(None);
            }
            // transformers makes its modeling files from these, which are not complete by themselves.
            let name = entry.file_name().to_string_lossy();
            let made = name
                .strip_prefix("modular_")
                .map(|rest| entry.path().with_file_name(format!("modeling_{rest}")));
            if has_extension(entry.path(), "py")
                && !(entry.depth() > 0 && made.is_some_and(|it| it.exists()))
            {
                files.push(
                    entry
                        .path()
                        .strip_prefix(".")
                        .unwrap_or(entry.path())
                        .to_owned(),
                );
            }
        }
    }
    if let Some(missing) = paths
        .iter()
        .find(|path| !files.is_empty() && !path.exists())
    {
        anyhow::bail!(
            "cannot read {}: there is no such file or folder",
            missing.display()
        );
    }
    Ok(Some(files).filter(|files| !files.is_empty()))
}

/// A project of these files, whose imports of transformers lead into the environment that is active or that has this
/// program.
pub fn project(files: Vec<PathBuf>) -> shardable_python::Project {
    crate::python_environment::libraries().into_iter().fold(
        shardable_python::Project::new(files),
        shardable_python::Project::library,
    )
}
