//! The input of one round of fixes: the current text of each file, and its analysis.

use std::cell::OnceCell;
use std::rc::Rc;

use index_vec::{IndexSlice, IndexVec};

use super::layout::Layout;
use super::options::{FixOptions, Optional};
use crate::ids::{FileId, TypeId};
use crate::program::{Program, Structure};
use crate::report::SourceFile;
use crate::verdicts::Verdicts;

/// Which types are analysed. Bridges depend only on the split ones, which are a small part of the work.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Extent {
    Split,
    All,
}

pub(crate) struct Code<'a, 'p> {
    pub program: &'a Program<'p>,
    pub structure: Rc<Structure>,
    pub extent: Extent,
    /// Computed on first use, since a round that only adds attributes needs no verdicts.
    verdicts: OnceCell<Verdicts<'a, 'p>>,
    pub files: &'a IndexSlice<FileId, [SourceFile]>,
    pub options: &'a FixOptions,
    pub optional: IndexVec<FileId, Option<Optional>>,
    layouts: IndexVec<FileId, OnceCell<Layout<'a>>>,
}

impl<'a, 'p> Code<'a, 'p> {
    pub fn new(
        program: &'a Program<'p>,
        files: &'a IndexSlice<FileId, [SourceFile]>,
        options: &'a FixOptions,
    ) -> Self {
        Self {
            program,
            structure: Rc::new(Structure::of(program)),
            extent: Extent::Split,
            verdicts: OnceCell::new(),
            files,
            options,
            optional: options.conditions(program, files),
            layouts: files.iter().map(|_| OnceCell::new()).collect(),
        }
    }

    pub fn verdicts(&self) -> &Verdicts<'a, 'p> {
        self.verdicts.get_or_init(|| {
            let types = &self.program.types;
            let own = types
                .indices()
                .filter(|id| self.files[types[*id].file].is_reported && types[*id].is_annotated());
            let mut wanted = self.program.under(own);
            wanted.retain(|id| self.extent == Extent::All || types[*id].def.is_split());
            Verdicts::exactly(self.program, self.structure.clone(), &wanted)
        })
    }

    /// The same texts, with every type analysed.
    pub fn in_full(self) -> Self {
        Self {
            extent: Extent::All,
            verdicts: OnceCell::new(),
            ..self
        }
    }

    /// The condition of a type's derive, or of the one that it will get.
    pub fn condition(&self, id: TypeId) -> Option<&str> {
        let info = &self.program.types[id];
        match info.def.derives {
            true => info.def.condition.as_deref(),
            false => Some(&self.optional[info.file].as_ref()?.condition),
        }
    }

    pub fn layout(&self, file: FileId) -> &Layout<'a> {
        self.layouts[file].get_or_init(|| Layout::new(&self.files[file].text))
    }
}
