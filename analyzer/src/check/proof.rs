//! Keeps the findings that one file proves. This is all that the macros' analysis does differently from the lint's.
//!
//! The analysis takes what it cannot see to be unsafe, and marks each join that rests on such a guess.

use std::collections::HashSet;

use crate::domain::Collection;
use crate::ids::{FnId, TypeId};
use crate::lints;
use crate::program::{Program, Ty};
use crate::report::{Finding, Subject};
use crate::verdicts::Verdicts;

/// Each finding on the `checked` types, with its type and the function that it is in.
pub(super) fn findings(
    mut verdicts: Verdicts,
    checked: &HashSet<TypeId>,
) -> Vec<(TypeId, Finding, Option<FnId>)> {
    let program = verdicts.program;
    verdicts.keep_proven_hazards();
    for seen in &mut verdicts.seen {
        seen.joins.found.retain(|join| !join.what.is_guess);
        // Code out of sight may bridge to a weight, and a field of an unseen type may be no child.
        seen.weights.found.clear();
        seen.coverage.routing.clear();
    }
    verdicts.describe(checked);
    let mut proven = Vec::new();
    for id in program.types.indices().filter(|id| checked.contains(id)) {
        let has_weights = |ty: &Ty| shows_weights(program, program.implementors(ty));
        let is_stack = |ty: &Ty| match ty {
            Ty::Many(Collection::List | Collection::Map, each) => each.any(&has_weights),
            _ => false,
        };
        let info = &program.types[id];
        let needs_declaration = !verdicts.types[id].joins.is_empty()
            && shows_weights(program, vec![id])
            || info
                .typed()
                .any(|(field, ty)| !field.skip && ty.any(&is_stack));
        for (finding, function) in lints::on_declarations_and_joins(&verdicts, id) {
            if needs_declaration || !matches!(finding.subject, Subject::Type(_)) {
                proven.push((id, finding, function));
            }
        }
    }
    proven
}

/// Whether one of the types has weights, whatever the fields of unseen types hold.
fn shows_weights(program: &Program, types: Vec<TypeId>) -> bool {
    program.inside(types).into_iter().any(|id| {
        let info = &program.types[id];
        let is_weight = |ty: &Ty| match ty {
            Ty::Tensor => info.facts.is_model && !info.has_field(Ty::is_erased),
            other => other.is_weighted_layer(),
        };
        info.has_field(is_weight)
    })
}
