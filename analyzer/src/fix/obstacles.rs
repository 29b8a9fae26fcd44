//! Why a type that the fix would split has to stay whole.

use super::notes::Note;
use crate::contract::Obstacle;
use crate::edit::{Code, Editor};
use crate::ids::{FnId, TypeId};
use crate::program::{Program, Ty};

/// How many joins of one type get a note of their own.
const MAX_NAMED_JOINS: usize = 4;

/// Why the type would not compile as a split one, even with all its joins bridged.
pub(super) fn beside_joins(code: &Code, id: TypeId) -> Option<String> {
    if let Some(caller) = unbounded_caller(code.program, id) {
        let name = &code.program.functions[caller].def.name;
        return Some(format!(
            "`{name}` takes it with a type parameter that has no `Shardable` bound; add that bound"
        ));
    }
    let mut arguments = code.verdicts().seen[id].arguments.found.iter();
    let returned = arguments.find(|argument| argument.what == Obstacle::Returned)?;
    let argument = code.files[returned.location.file].at(returned.location);
    Some(format!(
        "the result of a child's method borrows from its argument `{argument}`; return that by value"
    ))
}

/// A generic function that a split would break, since `#[shardable]` bounds each type parameter by `Shardable`.
fn unbounded_caller(program: &Program, id: TypeId) -> Option<FnId> {
    program.types[id].def.generics.first()?;
    let lacks_bound = |ty: &Ty| matches!(ty, Ty::Bounded(bounds) if !bounds.is_shardable);
    let is_unbounded = |ty: &Ty| {
        matches!(ty, Ty::Named(named, arguments) if *named == id
            && arguments.iter().any(lacks_bound))
    };
    program.functions.indices().find(|function| {
        let parameters = &program.signature(*function).parameters;
        parameters.iter().any(|ty| ty.any(&is_unbounded))
    })
}

/// A note for each join that cannot be bridged. If the obstacle shows only once other joins are bridged, the one note
/// has `reason`.
pub(super) fn notes(code: &Code, id: TypeId, reason: &str) -> Vec<Note> {
    let (ty, joins) = (&code.verdicts().types[id], &code.verdicts().seen[id].joins);
    let name = &ty.name;
    let stuck = joins
        .found
        .iter()
        .filter_map(|join| Some((join.location, Editor::new(code).bridge(join).err()?)));
    let mut stuck = Vec::from_iter(stuck);
    if stuck.is_empty() {
        stuck.push((ty.location, reason.into()));
    }
    let count = stuck.len().saturating_sub(MAX_NAMED_JOINS);
    stuck.truncate(MAX_NAMED_JOINS + 1);
    if let Some((_, rest)) = stuck.get_mut(MAX_NAMED_JOINS) {
        *rest = format!(
            "joins with no bridge, from this one on: {count}. `cargo shard-lint infer --type {name}` lists all"
        );
    }
    let note = |(location, reason)| {
        let message = format!(
            "`{name}` stays whole, with all its layers on one device, until this is mended: {reason}"
        );
        Note::new(code, location, message)
    };
    stuck.into_iter().map(note).collect()
}
