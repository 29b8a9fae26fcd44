//! Which types are annotated: the models, all that they hold, and the state that crosses their calls.

use std::collections::BTreeMap;

use super::fields::{self, Treatment};
use crate::program::{FileId, Program, TypeId};
use crate::report::SourceFile;

pub(super) struct Choice {
    /// Each type that is or becomes `Shardable`, with the treatment of each of its fields.
    pub types: BTreeMap<TypeId, Vec<Treatment>>,
}

impl Choice {
    pub fn of(
        program: &Program,
        files: &index_vec::IndexSlice<FileId, [SourceFile]>,
        wanted: Vec<TypeId>,
    ) -> Self {
        let mut types = BTreeMap::new();
        let mut pending = wanted;
        while let Some(id) = pending.pop() {
            let info = &program.types[id];
            if types.contains_key(&id)
                || !info.is_shardable && program.is_expanded(info.file, info.def.head)
            {
                continue;
            }
            let treatments: Vec<_> = (0..info.fields.len())
                .map(|at| fields::treatment(program, id, at, &files[info.file].text))
                .collect();
            for (at, treatment) in treatments.iter().enumerate() {
                if let (Treatment::Visit(needs), false) =
                    (treatment, is_skipped_for_good(program, id, at))
                {
                    pending.extend(&needs.types);
                }
            }
            types.insert(id, treatments);
        }
        Self { types }
    }
}

/// Whether the field is skipped, and nothing shows that to be a mistake.
pub(super) fn is_skipped_for_good(program: &Program, id: TypeId, at: usize) -> bool {
    let info = &program.types[id];
    let field = &info.def.fields[at];
    let is_allowed = field
        .allow
        .iter()
        .chain(&info.def.allow)
        .any(|(lint, _)| &**lint == "skipped_tensors");
    field.skip && (is_allowed || !program.facts(&info.fields[at]).tensors)
}
