//! What is reported of one type.

use crate::attrs::Declaration;
use crate::ids::{FnId, ImplId, TypeId};
use crate::observers::Observations;
use crate::program::{Program, Structure, Ty, list_of_blocks};
use crate::report::{self, JoinKind, Location, Verdict};

pub(super) fn describe(
    program: &Program,
    structure: &Structure,
    id: TypeId,
    seen: &Observations,
    is_analysed: bool,
) -> report::Type {
    let info = &program.types[id];
    let at = |span| Location::new(info.file, span);
    let joins = Vec::from_iter(seen.joins.found.iter().map(|join| join.what.clone()));
    let needs_split = structure.stack[id].is_some();
    let named = [
        (JoinKind::Attention, Declaration::Attention),
        (JoinKind::Residual, Declaration::Residual),
    ];
    let mut inferred: Vec<_> = named
        .into_iter()
        .filter(|(kind, _)| joins.iter().any(|join| join.kind == *kind))
        .map(|(_, declaration)| declaration)
        .collect();
    if needs_split {
        inferred = vec![Declaration::Split];
    } else if !info.facts.weights {
        inferred.clear();
    } else if inferred.is_empty() && (!joins.is_empty() || list_of_blocks(program, id).is_some()) {
        inferred.push(Declaration::NoSplit);
    }
    let field = |(field, ty): (&crate::ir::Field, &Ty)| report::Field {
        name: field.name.to_string(),
        location: at(field.span),
        type_location: at(field.type_span),
        types: program.named_in(ty).iter().map(|id| id.index()).collect(),
        skip: field.skip,
        allows_apart: false,
        is_experts: false,
    };
    let implementation = |id: &ImplId| {
        let info = &program.impls[*id];
        report::Impl {
            head: Location::new(info.file, info.def.head),
            is_shardable: info.def.shardable,
            calls_children: (info.functions.iter()).any(|id| calls_children(program, *id, seen)),
        }
    };
    report::Type {
        name: info.def.name.to_string(),
        location: at(info.def.name_span),
        is_shardable: info.is_shardable,
        holds_tensors: info.facts.holds_any(),
        is_analysed: is_analysed && (info.facts.holds_any() || has_tensor_methods(program, id)),
        has_weights: info.facts.weights,
        declared: Vec::from_iter((info.def.declarations.iter()).map(|(it, span)| (*it, at(*span)))),
        inferred,
        verdict: Verdict::of(&joins, needs_split),
        joins,
        stack: structure.stack[id],
        fields: info.typed().map(field).collect(),
        impls: info.impls.iter().map(implementation).collect(),
    }
}

/// Whether `#[shardable]` changes what the function does.
fn calls_children(program: &Program, function: FnId, seen: &Observations) -> bool {
    seen.coverage.routing.contains(&function)
        || program.functions[function].def.has_routes && program.handles_tensors(function)
}

pub(super) fn has_tensor_methods(program: &Program, id: TypeId) -> bool {
    program
        .methods_of(id)
        .any(|method| program.handles_tensors(method))
}
