//! The patterns of `exclude`, which mean what ruff's do.

use std::path::{Component, Path, PathBuf};

use globset::{Glob, GlobSet, GlobSetBuilder};

/// Each pattern is a glob of a path from some folder. One that has no slash also matches a name at any depth.
pub struct Patterns(GlobSet);

impl Patterns {
    pub fn new(patterns: &[String], folder: &Path) -> anyhow::Result<Self> {
        let folder = PathBuf::from(globset::escape(&folder.to_string_lossy()));
        let mut set = GlobSetBuilder::new();
        for pattern in patterns {
            let glob = |text: &str| {
                Glob::new(text).map_err(|error| {
                    anyhow::anyhow!("`{pattern}` is not a pattern of files: {}", error.kind())
                })
            };
            set.add(glob(&normalized(&folder.join(pattern)).to_string_lossy())?);
            if !pattern.contains(std::path::is_separator) {
                set.add(glob(pattern)?);
            }
        }
        Ok(Self(set.build()?))
    }

    /// The path must be absolute and normalized.
    pub fn matches(&self, path: &Path) -> bool {
        self.0.is_match(path) || path.file_name().is_some_and(|name| self.0.is_match(name))
    }
}

/// An absolute path without `.`, `..` or a slash at its end.
pub fn normalized(path: &Path) -> PathBuf {
    let mut result = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => drop(result.pop()),
            part => result.push(part),
        }
    }
    result
}
