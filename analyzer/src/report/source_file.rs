//! A file's text, and positions in it.

use std::path::PathBuf;

use super::Location;

/// A file that was read.
#[derive(Debug)]
#[non_exhaustive]
pub struct SourceFile {
    /// Its path, as it was given or as it was reached from one that was.
    pub path: PathBuf,
    /// Its text. It is empty if the file could not be read.
    pub text: String,
    /// Whether it is reported on, and not only read as context.
    pub is_reported: bool,
    /// Where each line's first character is.
    pub(crate) lines: Vec<u32>,
}

impl SourceFile {
    pub(crate) fn new(path: PathBuf, text: String) -> Self {
        let first = if text.starts_with('\u{feff}') { 3 } else { 0 };
        let lines = [first]
            .into_iter()
            .chain(text.match_indices('\n').map(|(at, _)| at as u32 + 1))
            .collect();
        Self {
            path,
            text,
            is_reported: false,
            lines,
        }
    }

    /// The line and the column of a byte. Both count from 1, and columns count characters.
    pub fn position(&self, byte: usize) -> (usize, usize) {
        let line = self
            .lines
            .partition_point(|start| *start as usize <= byte)
            .max(1);
        let before = self
            .text
            .get(self.lines[line - 1] as usize..byte)
            .unwrap_or_default();
        (line, before.chars().count() + 1)
    }

    /// The text at a location in this file.
    pub fn at(&self, location: Location) -> &str {
        self.text
            .get(location.start..location.end)
            .unwrap_or_default()
    }
}
