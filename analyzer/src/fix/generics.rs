//! Finds generic callers that a split would break, since `#[shardable]` bounds each type parameter by `Shardable`.

use crate::program::{Program, Ty, TypeId};

/// Why the type cannot be split, if a function outside its impls takes it with a parameter that lacks the bound.
pub(super) fn unbounded_caller(program: &Program, id: TypeId) -> Option<String> {
    let lacks_bound = |ty: &Ty| matches!(ty, Ty::Bounded(bounds) if !bounds.is_shardable);
    let is_unbounded = |ty: &Ty| {
        matches!(ty, Ty::Named(named, arguments) if *named == id
            && arguments.iter().any(lacks_bound))
    };
    if program.types[id].def.generics.is_empty() {
        return None;
    }
    let mut functions = program.functions.indices();
    let caller = functions.find(|function| {
        program
            .signature(*function)
            .parameters
            .iter()
            .any(|ty| ty.any(&is_unbounded))
    })?;
    let name = &program.functions[caller].def.name;
    Some(format!(
        "`{name}` takes it with a type parameter that has no `Shardable` bound; add that bound"
    ))
}
