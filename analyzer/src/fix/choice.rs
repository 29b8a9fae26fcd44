//! Which types are annotated: the models, all that they hold, and the state that crosses their calls.

use std::collections::BTreeMap;

use super::fields::{self, Treatment};
use crate::edit::Code;
use crate::ids::TypeId;
use crate::program::Program;

pub(super) struct Choice {
    /// Each type that is or becomes `Shardable`, with the treatment of each of its fields.
    pub types: BTreeMap<TypeId, Vec<Treatment>>,
}

impl Choice {
    pub fn of(code: &Code, mut pending: Vec<TypeId>) -> Self {
        let (program, mut types) = (code.program, BTreeMap::new());
        while let Some(id) = pending.pop() {
            let info = &program.types[id];
            if types.contains_key(&id)
                || !info.is_shardable && program.is_expanded(info.file, info.def.head)
            {
                continue;
            }
            let treatments: Vec<_> = (0..info.fields.len())
                .map(|at| fields::treatment(program, id, at, &code.files[info.file].text))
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
    let is_allowed = info.def.allows("skipped_tensors", [at]);
    info.def.fields[at].skip && (is_allowed || !program.facts(&info.fields[at]).tensors)
}
