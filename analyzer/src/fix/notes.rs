//! What a fix tells the author.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::edit::Code;
use crate::ids::TypeId;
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

    /// One for each type that is written in the opaque fields of `owners`.
    pub(super) fn on_opaque_fields(code: &Code, owners: impl Iterator<Item = TypeId>) -> Vec<Self> {
        let mut by_type: BTreeMap<String, Vec<Location>> = BTreeMap::new();
        for info in owners.map(|id| &code.program.types[id]) {
            for field in info
                .def
                .fields
                .iter()
                .filter(|field| field.opaque && code.files[info.file].is_reported)
            {
                let location = Location::new(info.file, field.type_span);
                let words: Vec<_> = code.files[info.file]
                    .at(location)
                    .split_whitespace()
                    .collect();
                by_type.entry(words.join(" ")).or_default().push(location);
            }
        }
        let note = |(written, places): (String, Vec<Location>)| {
            let others = match places.len() {
                1 => String::new(),
                count => format!(", in {count} fields"),
            };
            let message = format!(
                "`{written}` is opaque{others}: it is built on its unit's device, and is never cut or offloaded"
            );
            Self {
                needs_action: false,
                ..Self::new(code, places[0], message)
            }
        };
        by_type.into_iter().map(note).collect()
    }
}
