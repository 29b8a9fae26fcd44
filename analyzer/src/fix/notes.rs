//! What a fix tells the author.

use std::path::PathBuf;

use crate::edit::Code;
use crate::program::TypeId;
use crate::report::{Location, SourceFile};

/// Why a type was not made placeable, or was kept whole.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Note {
    /// The file with the cause.
    pub path: PathBuf,
    /// Its line in that file once that is fixed, from 1.
    pub line: usize,
    /// What was done about it, and what the author can do.
    pub message: String,
    /// Whether there is something for the author to mend.
    pub needs_action: bool,
}

impl Note {
    pub(super) fn new(code: &Code, location: Location, message: String) -> Self {
        Self::at(&code.files[location.file], location, message)
    }

    pub(super) fn at(file: &SourceFile, location: Location, message: String) -> Self {
        Self {
            path: file.path.clone(),
            line: file.position(location.start).0,
            message,
            needs_action: true,
        }
    }

    pub(super) fn unloadable(code: &Code, id: TypeId) -> Self {
        let ty = &code.verdicts.types[id];
        let message = format!(
            "`{}` was left as it is: it loads from GGUF, and the loader reads only safetensors",
            ty.name
        );
        Self {
            needs_action: false,
            ..Self::new(code, ty.location, message)
        }
    }

    pub(super) fn unplaceable(code: &Code, id: TypeId, at: usize) -> Self {
        let ty = &code.verdicts.types[id];
        let (field, location) = (&ty.fields[at].name, ty.fields[at].type_location);
        let written = code.files[location.file]
            .at(location)
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ");
        let message = format!(
            "`{name}` and the types that hold it were left as they are: its field `{field}` may hold tensors, and `{written}` cannot be made `Shardable` from here. \
             If another crate defines it, run `cargo shard-lint adopt` on that crate. Otherwise derive `Shardable` for `{name}` yourself, \
             with `#[shard(skip)]` on the field if it holds no tensor. \
             Then fix again",
            name = ty.name,
        );
        Self::new(code, location, message)
    }
}
