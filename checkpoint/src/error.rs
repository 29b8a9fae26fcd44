//! The one error of this crate.

use std::io;
use std::path::{Path, PathBuf};

/// A file that cannot be used, and why.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct Error {
    path: PathBuf,
    cause: String,
}

impl Error {
    pub(crate) fn new(path: &Path, cause: impl Into<String>) -> Self {
        Self {
            path: path.to_owned(),
            cause: cause.into(),
        }
    }

    pub(crate) fn io(path: &Path, error: io::Error) -> Self {
        if error.kind() != io::ErrorKind::NotFound {
            return Self::new(path, error.to_string());
        }
        match path.read_link() {
            Ok(target) => Self::new(
                path,
                format!(
                    "a broken link: its target {} is missing; download the file again, \
                     or copy the folder with `cp -L`",
                    target.display()
                ),
            ),
            Err(_) => Self::new(path, "no such file or folder"),
        }
    }

    /// The file or folder at fault.
    pub fn path(&self) -> &Path {
        &self.path
    }
}
