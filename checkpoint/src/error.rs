//! The one error of this crate.

use std::io;
use std::path::{Path, PathBuf};

/// A file that cannot be used, and why.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct Error {
    path: PathBuf,
    cause: String,
    tensors: Vec<TensorFault>,
}

/// A tensor that a model asks for, and that a checkpoint cannot give it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TensorFault {
    /// The checkpoint has no tensor of this name.
    #[error("`{name}` is missing")]
    #[non_exhaustive]
    Missing {
        /// The name that the model asks for.
        name: String,
    },
    /// The checkpoint has it in another shape.
    #[error("`{name}` has shape {found:?} in {}, but the model expects {expected:?}", file.display())]
    #[non_exhaustive]
    Misshapen {
        /// The tensor's name.
        name: String,
        /// The shape that the model asks for.
        expected: Vec<usize>,
        /// The shape that is stored.
        found: Vec<usize>,
        /// The file that holds it.
        file: PathBuf,
    },
}

impl Error {
    #[doc(hidden)]
    pub fn new(path: &Path, cause: impl Into<String>) -> Self {
        Self {
            path: path.to_owned(),
            cause: cause.into(),
            tensors: Vec::new(),
        }
    }

    /// `lookalike` is a stored name that differs from a missing one only by a prefix.
    pub(crate) fn mismatch(
        path: &Path,
        tensors: Vec<TensorFault>,
        lookalike: Option<&str>,
    ) -> Self {
        let list = String::from_iter(tensors.iter().map(|fault| format!("\n  {fault}")));
        let advice = match lookalike {
            Some(name) => format!("it does hold `{name}`: check the model's prefixes"),
            None => "check that the config and the weights are of the same model".into(),
        };
        let cause = format!("the checkpoint does not match the model:{list}\n{advice}");
        Self {
            tensors,
            ..Self::new(path, cause)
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

    /// The tensors that are missing or misshapen, in the order of their names.
    pub fn tensors(&self) -> &[TensorFault] {
        &self.tensors
    }
}
