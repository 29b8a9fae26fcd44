//! The types of field that can be placed apart.

use index_vec::IndexSlice;

use super::{Cause, FieldId, Hazard};
use crate::domain::Collection;
use crate::flow::At;
use crate::ids::TypeId;
use crate::ir::Field;
use crate::observers::Observations;
use crate::program::{Holding, Program, Ty};
use crate::report::Location;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    /// One layer, which may be optional.
    Layer,
    /// A list of layers, each of which is placed by itself.
    List,
    /// A `Tensor` or a `QTensor`.
    Fused,
}

/// The form of a field, if it has one that can be placed apart.
pub(crate) fn form(program: &Program, (host, at): FieldId) -> Option<Form> {
    let info = &program.types[host];
    let (field, ty) = (&info.def.fields[at], &info.fields[at]);
    let (layer, lists) = element(ty);
    let is_fused = |ty: &Ty| match ty {
        Ty::Tensor => !field.ty.names("Var"),
        other => matches!(other, Ty::Layer(_)) && field.ty.names("QTensor"),
    };
    let is_layer = matches!(
        layer,
        Ty::Layer(_) | Ty::Named(..) | Ty::Twins(_) | Ty::Bounded(_) | Ty::Parameter(..)
    );
    match lists {
        _ if field.skip || field.opaque || field.follow || field.stay => None,
        _ if is_fused(ty) => Some(Form::Fused),
        _ if is_fused(layer) || !is_layer || !program.facts(layer).weights => None,
        0 => Some(Form::Layer),
        1 => Some(Form::List),
        _ => None,
    }
}

/// What is inside a type's options and lists, and how many lists that is in.
pub(super) fn element(ty: &Ty) -> (&Ty, usize) {
    match ty {
        Ty::Maybe(inner) => element(inner),
        Ty::Many(Collection::List, inner) => {
            let (layer, lists) = element(inner);
            (layer, lists + 1)
        }
        layer => (layer, 0),
    }
}

/// What is wrong with a field's type, however it is used.
pub(super) fn hazards(
    program: &Program,
    seen: &IndexSlice<TypeId, [Observations]>,
    field: FieldId,
) -> Vec<At<Hazard>> {
    let host = &program.types[field.0];
    let ty = &host.fields[field.1];
    let mut causes = Vec::from_iter(match form(program, field) {
        None => Some(Cause::Shape),
        Some(Form::Fused) => None,
        Some(Form::Layer | Form::List) => of_layer(program, seen, element(ty).0),
    });
    let has_unseen_methods = (seen[field.0].joins.found.iter()).any(|it| it.function.is_none());
    causes.extend(has_unseen_methods.then_some(Cause::Macro));
    let is_seen = !ty.any(&|part| part.is_unknown() || part.is_erased());
    let is_proven = |cause| cause == Cause::Shape && is_seen && program.named_in(ty).is_empty();
    let location = Location::new(host.file, host.def.fields[field.1].span);
    (causes.into_iter())
        .map(|cause| At::new(None, location, cause.proven_if(is_proven(cause))))
        .collect()
}

fn of_layer(
    program: &Program,
    seen: &IndexSlice<TypeId, [Observations]>,
    layer: &Ty,
) -> Option<Cause> {
    let (facts, inside) = (
        program.facts(layer),
        program.inside(program.named_in(layer)),
    );
    let has = |test: &dyn Fn(&Field, &Ty) -> bool| {
        let mut fields = inside.iter().flat_map(|id| program.types[*id].typed());
        fields.any(|(field, ty)| test(field, ty))
    };
    let hides = |part: &Ty| match part {
        Ty::Builder => true,
        Ty::Bounded(bounds) => bounds.traits.iter().all(|id| program.traits[*id].is_open),
        other => other.hides_tensors() || other.is_unknown(),
    };
    let is_opaque = |field: &Field, ty: &Ty| match field.skip {
        true => program.facts(ty).holds_any(),
        false => ty.any(&hides),
    };
    let is_shared =
        |field: &Field, ty: &Ty| program.facts(ty).cells && field.ty.has_shared_pointer();
    let draws = |id: &TypeId| program.types[*id].def.draws || !seen[*id].draws.found.is_empty();
    let identifies = |id: &TypeId| seen[*id].coverage.asks_identity;
    Some(match () {
        _ if layer.any(&hides) || has(&is_opaque) => Cause::Opaque,
        _ if facts.split => Cause::Split,
        _ if facts.holding != Holding::Surely => Cause::Deviceless,
        _ if has(&is_shared) => Cause::SharesState,
        _ if inside.iter().any(draws) => Cause::Draws,
        _ if inside.iter().any(identifies) => Cause::Identifies,
        _ => return None,
    })
}
