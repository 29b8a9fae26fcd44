//! Changes to a text, in groups that are made together or not at all.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use crate::ids::FileId;
use crate::ir::Span;

/// Replaces a range of a text.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Edit {
    pub range: Range<usize>,
    pub text: String,
}

impl Edit {
    pub fn replace(range: Range<usize>, text: impl Into<String>) -> Self {
        Self {
            range,
            text: text.into(),
        }
    }

    pub fn insert(at: usize, text: impl Into<String>) -> Self {
        Self::replace(at..at, text)
    }
}

pub(crate) fn range(span: Span) -> Range<usize> {
    span.start as usize..span.end as usize
}

/// The edits of one round, by file.
#[derive(Default)]
pub(crate) struct Edits {
    files: BTreeMap<FileId, Vec<Edit>>,
    added: HashSet<(FileId, Edit)>,
    /// The end of each extent, by its start. None overlap.
    claimed: BTreeMap<(FileId, usize), usize>,
}

impl Edits {
    /// Adds an edit. Insertions at one place keep the order in which they were added.
    pub fn add(&mut self, file: FileId, edit: Edit) {
        if self.added.insert((file, edit.clone())) {
            self.files.entry(file).or_default().push(edit);
        }
    }

    pub fn extend(&mut self, file: FileId, edits: impl IntoIterator<Item = Edit>) {
        edits.into_iter().for_each(|edit| self.add(file, edit));
    }

    /// Adds an edit that goes before any other insertion at its place.
    pub fn add_first(&mut self, file: FileId, edit: Edit) {
        self.files.entry(file).or_default().insert(0, edit);
    }

    /// Adds edits that rewrite `extent`. If it overlaps a claimed extent, they are left for a later round.
    pub fn claim(&mut self, file: FileId, extent: Range<usize>, edits: Vec<Edit>) {
        let nearest = self
            .claimed
            .range((file, 0)..(file, extent.end))
            .next_back();
        if nearest.is_none_or(|(_, end)| *end <= extent.start) {
            self.claimed.insert((file, extent.start), extent.end);
            self.files.entry(file).or_default().extend(edits);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    pub fn into_files(self) -> impl Iterator<Item = (FileId, Vec<Edit>)> {
        self.files.into_iter()
    }
}

/// The text with the edits made. One that starts inside another is dropped.
pub(crate) fn apply(text: &str, mut edits: Vec<Edit>) -> String {
    edits.sort_by_key(|edit| (edit.range.start, !edit.range.is_empty()));
    let mut result = String::with_capacity(text.len());
    let mut copied = 0;
    for edit in edits {
        if edit.range.start >= copied {
            result.push_str(&text[copied..edit.range.start]);
            result.push_str(&edit.text);
            copied = edit.range.end;
        }
    }
    result + &text[copied..]
}
