//! Which types are models, and which own their stacks of layers.

use std::collections::HashSet;
use std::hash::Hash;

use index_vec::{IndexVec, index_vec};

use super::{Def, Program, Ty};
use crate::domain::Collection;
use crate::ids::{FnId, TypeId};
use crate::ir::Field;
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
        let (types, models) = (&program.types, program.models());
        let ordered: Vec<_> = types.indices().filter(|id| models.contains(id)).collect();
        let mut structure = Self {
            roots: Vec::new(),
            models,
            stack: index_vec![None; types.len()],
        };
        let listed = (ordered.iter().flat_map(|id| sure_parts(program, *id)))
            .filter_map(|(part, is_listed)| is_listed.then_some(part));
        let in_stack = reached_from(listed.collect(), |id| {
            sure_parts(program, id).into_iter().map(|(part, _)| part)
        });
        let (mut held, mut held_in_file) = (HashSet::new(), HashSet::new());
        for &id in &ordered {
            for (part, _) in parts(program, id) {
                // A model may implement the same trait as the parts of another.
                if names(program, id, part) || in_stack.contains(&part) || !has_stack(program, part)
                {
                    held.insert(part);
                    held_in_file.extend((types[part].file == types[id].file).then_some(part));
                }
            }
        }
        let settings = program.settings();
        for id in ordered {
            let is_root = if held.contains(&id) {
                // A public model stays a root even when a model in another file holds it.
                types[id].def.is_public
                    && !held_in_file.contains(&id)
                    && !in_stack.contains(&id)
                    && has_stack(program, id)
                    && structure.mark(program, id, false)
            } else {
                // A list of bare layers is a stack only where there is nothing larger to cut between.
                structure.mark(program, id, false)
                    || structure.mark(program, id, true)
                    || !settings.contains(&id)
            };
            structure.roots.extend(is_root.then_some(id));
        }
        structure
    }

    /// Marks the owners of the outermost stacks under `root`, and their ancestors.
    fn mark(&mut self, program: &Program, root: TypeId, bare: bool) -> bool {
        let mut around = Vec::from_iter(reachable(program, vec![root], |_, listed| !listed));
        around.sort_unstable();
        let mut marked = HashSet::new();
        loop {
            let before = marked.len();
            for &id in &around {
                let is_marked =
                    |(child, listed): &(TypeId, bool)| !listed && marked.contains(child);
                let leads = |(field, ty): (&Field, &Ty)| {
                    !field.skip
                        && (ty.any(&|ty| is_stack(program, ty, bare))
                            || program.held_in(ty).iter().any(is_marked))
                };
                if let Some(field) = program.types[id].typed().position(leads) {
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
        Ty::Layer(Layer::Weighted | Layer::Hidden | Layer::Closures | Layer::Opaque)
        | Ty::Foreign => bare,
        Ty::Named(..) | Ty::Twins(_) | Ty::Bounded(_) => program.facts(ty).weights,
        _ => false,
    })
}

/// The other types that a type may hold, in opaque fields too, and whether each is in a list.
fn parts(program: &Program, id: TypeId) -> Vec<(TypeId, bool)> {
    let (info, mut parts) = (&program.types[id], program.children(id));
    let hides_list = (info.def.fields.iter()).any(|field| field.opaque && field.ty.names("Vec"));
    parts.extend(info.hidden.iter().map(|part| (*part, hides_list)));
    parts.retain(|(part, _)| *part != id);
    parts
}

/// Whether a field names the part itself, and not just a trait that it implements.
fn names(program: &Program, id: TypeId, part: TypeId) -> bool {
    let (info, name) = (&program.types[id], &program.types[part].def.name);
    info.typed().any(|(field, ty)| {
        field.opaque && field.ty.names(name) || ty.any(&|ty| ty.candidates().contains(&part))
    })
}

/// The parts that a type names, and those behind a trait that its constructors build.
fn sure_parts(program: &Program, id: TypeId) -> Vec<(TypeId, bool)> {
    let (mut parts, mut built) = (parts(program, id), None);
    parts.retain(|(part, _)| {
        names(program, id, *part)
            || built
                .get_or_insert_with(|| built_with(program, id))
                .contains(part)
    });
    parts
}

/// The types that the constructors of a type build or use a function of, themselves or through helpers.
fn built_with(program: &Program, id: TypeId) -> HashSet<TypeId> {
    let (functions, mut built) = (program.types[id].functions.iter().copied(), HashSet::new());
    let makers = functions.filter(|function| !program.is_method(*function));
    reached_from(makers.collect(), |function: FnId| {
        let mut called = Vec::new();
        for def in program.named_by(function) {
            match def {
                Def::Function(callee) => called.push(callee),
                Def::Type(ty) => built.extend([ty]),
                _ => {}
            }
        }
        built.extend(program.target(function).candidates());
        called
    });
    built
}

/// The types under `start`, itself included. `follow` is given each child, and whether it is in a list.
pub(crate) fn reachable(
    program: &Program,
    start: Vec<TypeId>,
    follow: impl Fn(TypeId, bool) -> bool,
) -> HashSet<TypeId> {
    reached_from(start, |id| {
        let children = program.children(id).into_iter();
        children.filter_map(|(child, listed)| follow(child, listed).then_some(child))
    })
}

/// `start`, and all that `next` leads to from it.
pub(crate) fn reached_from<T: Copy + Eq + Hash, I: IntoIterator<Item = T>>(
    start: Vec<T>,
    mut next: impl FnMut(T) -> I,
) -> HashSet<T> {
    let (mut seen, mut pending) = (HashSet::new(), start);
    while let Some(item) = pending.pop() {
        if seen.insert(item) {
            pending.extend(next(item));
        }
    }
    seen
}

/// The field by which a type holds a list of blocks, outermost or not. A list of bare layers, such as
/// `Vec<Linear>`, does not count.
pub(crate) fn list_of_blocks(program: &Program, id: TypeId) -> Option<usize> {
    let mut fields = program.types[id].typed();
    fields.position(|(field, ty)| !field.skip && ty.any(&|ty| is_stack(program, ty, false)))
}

/// Whether the type has a list of blocks, or holds by name a type that has.
fn has_stack(program: &Program, id: TypeId) -> bool {
    let inside = reached_from(vec![id], |id| {
        let children = program.children(id).into_iter().map(|(child, _)| child);
        children.filter(move |child| names(program, id, *child))
    });
    (inside.into_iter()).any(|id| list_of_blocks(program, id).is_some())
}
