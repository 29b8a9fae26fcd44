//! Which types are models, and which own their stacks of layers.

use std::collections::HashSet;

use index_vec::{IndexVec, index_vec};

use super::{Collection, Program, Ty, TypeId};
use crate::library::Layer;

pub(crate) struct Structure {
    /// The outermost weighted types.
    pub roots: Vec<TypeId>,
    /// Those and their parts.
    pub models: HashSet<TypeId>,
    /// For each type, the field by which it leads to an outermost stack, if it does.
    pub stack: IndexVec<TypeId, Option<usize>>,
}

impl Structure {
    pub fn of(program: &Program) -> Self {
        let (count, models) = (program.types.len(), program.models());
        let ordered: Vec<_> = program
            .types
            .indices()
            .filter(|id| models.contains(id))
            .collect();
        let (mut held, mut held_in_file, mut listed) = (
            index_vec![false; count],
            index_vec![false; count],
            Vec::new(),
        );
        for &id in &ordered {
            for (child, is_listed) in program
                .children(id)
                .into_iter()
                .filter(|(child, _)| *child != id)
            {
                held[child] = true;
                held_in_file[child] |= program.types[child].file == program.types[id].file;
                listed.extend(is_listed.then_some(child));
            }
            for &hidden in &program.types[id].hidden {
                (held[hidden], held_in_file[hidden]) = (true, true);
            }
        }
        let in_stack = reachable(program, listed, |_, _| true);
        let settings = program.settings();
        let mut structure = Self {
            roots: Vec::new(),
            models,
            stack: index_vec![None; count],
        };
        for &id in &ordered {
            // A public model stays a root even when a model in another file holds it.
            let is_reused =
                program.types[id].def.is_public && !held_in_file[id] && !in_stack.contains(&id);
            if !held[id] {
                // A list of bare layers is a stack only where there is nothing larger to cut between.
                let has_stack =
                    structure.mark(program, id, false) || structure.mark(program, id, true);
                structure
                    .roots
                    .extend((has_stack || !settings.contains(&id)).then_some(id));
            } else if is_reused && structure.mark(program, id, false) {
                structure.roots.push(id);
            }
        }
        structure
    }

    /// The field by which a type holds a list of blocks, outermost or not. Bare layers are no blocks.
    pub fn list(&self, program: &Program, id: TypeId) -> Option<usize> {
        let info = &program.types[id];
        (0..info.fields.len()).find(|at| {
            !info.def.fields[*at].skip && info.fields[*at].any(&|ty| is_stack(program, ty, false))
        })
    }

    /// Marks the owners of the outermost stacks under `root`, and their ancestors.
    fn mark(&mut self, program: &Program, root: TypeId, bare: bool) -> bool {
        let mut around: Vec<_> = reachable(program, vec![root], |_, listed| !listed)
            .into_iter()
            .collect();
        around.sort_unstable();
        let mut marked = HashSet::new();
        loop {
            let before = marked.len();
            for &id in &around {
                let leads = |ty: &Ty| {
                    let mut leads = ty.any(&|ty| is_stack(program, ty, bare));
                    program.each_named(ty, false, &mut |child, listed| {
                        leads |= !listed && marked.contains(&child)
                    });
                    leads
                };
                let info = &program.types[id];
                if let Some(field) = (0..info.fields.len())
                    .find(|at| !info.def.fields[*at].skip && leads(&info.fields[*at]))
                {
                    self.stack[id].get_or_insert(field);
                    marked.insert(id);
                }
            }
            if marked.len() == before {
                return marked.contains(&root);
            }
        }
    }
}

fn is_stack(program: &Program, ty: &Ty, bare: bool) -> bool {
    let Ty::Many(Collection::List | Collection::Map, element) = ty else {
        return false;
    };
    element.any(&|ty| match ty {
        Ty::Layer(layer) => {
            bare && matches!(
                layer,
                Layer::Weighted | Layer::Hidden | Layer::Closures | Layer::Opaque
            )
        }
        Ty::Foreign => bare,
        Ty::Named(..) | Ty::Twins(_) | Ty::Bounded(_) => program.facts(ty).weights,
        _ => false,
    })
}

/// The types under `start`, itself included, along the fields that `follow` accepts.
pub(crate) fn reachable(
    program: &Program,
    start: Vec<TypeId>,
    follow: impl Fn(TypeId, bool) -> bool,
) -> HashSet<TypeId> {
    let mut seen = HashSet::new();
    let mut pending = start;
    while let Some(id) = pending.pop() {
        if seen.insert(id) {
            pending.extend(
                program
                    .children(id)
                    .into_iter()
                    .filter(|(_, listed)| follow(id, *listed))
                    .map(|(child, _)| child),
            );
        }
    }
    seen
}
