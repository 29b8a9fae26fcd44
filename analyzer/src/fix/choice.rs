//! Which types are annotated: the models, all that they hold, and the state that crosses their calls.

use std::collections::{BTreeMap, BTreeSet};

use super::fields::{self, Treatment};
use crate::program::{FileId, Program, TypeId};
use crate::report::SourceFile;

pub(super) struct Choice {
    /// Each type that is or becomes `Shardable`, with the treatment of each of its fields.
    pub types: BTreeMap<TypeId, Vec<Treatment>>,
    /// The fields that keep their owners, and the types that hold those, from deriving it.
    pub obstacles: Vec<(TypeId, usize)>,
}

impl Choice {
    pub fn of(
        program: &Program,
        files: &index_vec::IndexSlice<FileId, [SourceFile]>,
        wanted: Vec<TypeId>,
    ) -> Self {
        let mut types = BTreeMap::new();
        let mut holders: BTreeMap<TypeId, Vec<TypeId>> = BTreeMap::new();
        let mut obstacles = Vec::new();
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
            for (at, treatment) in treatments
                .iter()
                .enumerate()
                .filter(|(at, _)| !is_skipped_for_good(program, id, *at))
            {
                match treatment {
                    Treatment::Visit(needs) => {
                        pending.extend(&needs.types);
                        needs
                            .types
                            .iter()
                            .for_each(|inner| holders.entry(*inner).or_default().push(id));
                    }
                    // The author of a derive knows the field's type, and the compiler checks it.
                    Treatment::Blocked if !info.is_shardable => obstacles.push((id, at)),
                    _ => {}
                }
            }
            types.insert(id, treatments);
        }
        let mut blocked: Vec<_> = obstacles.iter().map(|(id, _)| *id).collect();
        let mut seen = BTreeSet::new();
        while let Some(id) = blocked.pop() {
            if !program.types[id].is_shardable && seen.insert(id) {
                types.remove(&id);
                blocked.extend(holders.get(&id).into_iter().flatten());
            }
        }
        Self { types, obstacles }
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
