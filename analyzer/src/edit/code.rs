//! The texts as they stand, and what the analysis found in them.

use std::cell::OnceCell;

use index_vec::{IndexSlice, IndexVec};

use super::layout::Layout;
use crate::program::{FileId, Program};
use crate::report::SourceFile;
use crate::verdicts::Verdicts;

pub(crate) struct Code<'a, 'p> {
    pub program: &'a Program<'p>,
    pub verdicts: Verdicts<'a, 'p>,
    pub files: &'a IndexSlice<FileId, [SourceFile]>,
    /// Whether imported names are sorted as in the edition of 2024.
    pub sorts_capitals_first: bool,
    layouts: IndexVec<FileId, OnceCell<Layout<'a>>>,
}

impl<'a, 'p> Code<'a, 'p> {
    pub fn new(
        program: &'a Program<'p>,
        files: &'a IndexSlice<FileId, [SourceFile]>,
        sorts_capitals_first: bool,
    ) -> Self {
        Self {
            program,
            verdicts: Verdicts::of(program, |id| files[program.types[id].file].is_reported),
            files,
            sorts_capitals_first,
            layouts: files.iter().map(|_| OnceCell::new()).collect(),
        }
    }

    pub fn layout(&self, file: FileId) -> &Layout<'a> {
        self.layouts[file].get_or_init(|| Layout::new(&self.files[file].text))
    }
}
