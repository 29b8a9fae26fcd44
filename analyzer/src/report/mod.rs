//! What the analysis found, as plain data with byte-exact locations.

mod join;
mod lint;
mod source_file;
mod types;

pub use join::{Join, JoinKind, Operand, Origin, OriginKind, Purpose, Shape};
pub use lint::{Level, Lint};
pub use source_file::SourceFile;
pub use types::{Field, Impl, ListCheck, Root, Type, Verdict};

use crate::ids::FileId;

/// A range of bytes in a file as it is on disk, a byte order mark included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Location {
    /// The file's position in the analysis's files.
    pub file: usize,
    /// The first byte.
    pub start: usize,
    /// The byte after the last.
    pub end: usize,
}

impl Location {
    pub(crate) fn range(self) -> std::ops::Range<usize> {
        self.start..self.end
    }

    pub(crate) fn file_id(self) -> FileId {
        FileId::new(self.file)
    }
}

/// One complaint of a lint.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Finding {
    /// The lint that made it.
    pub lint: &'static Lint,
    /// What is wrong.
    pub message: String,
    /// Where.
    pub location: Location,
    /// A few words on the code at `location`.
    pub label: String,
    /// Other places that explain it, each with a few words.
    pub related: Vec<(Location, String)>,
    /// A placement under which the code fails.
    pub cut: Option<String>,
    /// How to mend it.
    pub help: String,
    /// What has to change.
    pub subject: Subject,
}

impl Finding {
    pub(crate) fn about(self, subject: Subject) -> Self {
        Self { subject, ..self }
    }

    pub(crate) fn label(mut self, label: impl Into<String>) -> Self {
        self.label = label.into();
        self
    }

    pub(crate) fn related<W: Into<String>>(
        mut self,
        places: impl IntoIterator<Item = (Location, W)>,
    ) -> Self {
        (self.related).extend(places.into_iter().map(|(at, words)| (at, words.into())));
        self
    }

    pub(crate) fn cut(mut self, cut: impl Into<String>) -> Self {
        self.cut = Some(cut.into());
        self
    }

    pub(crate) fn help(mut self, help: impl Into<String>) -> Self {
        self.help = help.into();
        self
    }
}

/// What a finding is about. Types are named by their position in the analysis's types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Subject {
    /// A type, or its attributes.
    Type(usize),
    /// A type, and one of its [`Type::fields`].
    Field(usize, usize),
    /// A type, and one of its [`Type::impls`].
    Impl(usize, usize),
    /// A type, and one of its [`Type::joins`].
    Join(usize, usize),
    /// Only the code at the finding's location.
    Code,
}

/// A construct that was given tensors and could not be seen through.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Unknown {
    /// Where it is.
    pub location: Location,
    /// What it is.
    pub name: String,
}
