//! Gives a call the copy of a tensor on its device, which is made only if there is none.

use candle_core::{Result, Tensor, Var};

use super::family::Asker;
use super::region::Region;
use super::replica::{Replica, Twin};
use super::request::{Request, name_of};
use super::table::{has_relatives, if_any, table};
use crate::hardware::is_same_stream;
use crate::internals::{Watch, check_assumptions, is_sole_owner};
use crate::transfer::{copy_to, is_on};

/// A tensor on another device that is one value with this one: each sees the other's writes, and a gradient passes
/// back.
pub(crate) fn share(tensor: &Tensor, request: &Request) -> Result<Tensor> {
    check_assumptions()?;
    if tensor.elem_count() == 0 {
        return copy_to(tensor, request.device);
    }
    let original = original_of(tensor).unwrap_or_else(|| tensor.clone());
    if is_on(&original, request.device) {
        return Ok(original);
    }
    let watch = Watch::new(&original);
    let mut table = table();
    let family = table.family(watch);
    family.reconcile(Asker::call_of(request.model))?;
    family.is_variable |= original.is_variable();
    let wider = (request.widen)(&original).filter(|_| !original.track_op());
    let suits = |replica: &Replica| {
        let is_wide_enough = |wider: &Region| {
            replica.region.axes.len() == 1 && {
                let (has, needs) = (replica.region.span(), wider.span());
                has.start <= needs.start && needs.end <= has.end
            }
        };
        is_same_stream(&replica.device, request.device) && wider.as_ref().is_none_or(is_wide_enough)
    };
    let known = (family.replicas.iter().enumerate())
        .filter(|(_, replica)| suits(replica))
        .find_map(|(at, replica)| Some((at, replica.view_for(&original)?)));
    let (at, copy) = match known {
        Some((at, copy)) => (at, copy?),
        None => {
            let name = name_of(&original, &(request.place)());
            let region = wider.unwrap_or_else(|| Region::of(original.layout()));
            let passed_on = (family.replicas.iter().rev())
                .find_map(|earlier| earlier.pass_on(&original, &region, request.device, &name));
            let (replica, copy) = passed_on
                .unwrap_or_else(|| Replica::make(&original, region, request.device, name))?;
            family.replicas.push(Replica {
                is_for_calls: true,
                ..replica
            });
            (family.replicas.len() - 1, copy)
        }
    };
    family.replicas[at].hand_out(
        Twin::new(copy.clone().into(), original.into(), request.role),
        request,
    );
    Ok(copy)
}

/// Whether nothing else has a tensor's values: no clone, no view, and no original or copy that is still held.
pub(crate) fn is_alone(tensor: &Tensor) -> bool {
    is_sole_owner(tensor) && !has_relatives(tensor)
}

/// Like [`share`], for a tensor that the result will replace. If nothing else holds it, it simply moves, and a variable
/// stays one.
pub(crate) fn relocate(tensor: &Tensor, request: &Request) -> Result<Tensor> {
    match is_alone(tensor) {
        true if tensor.is_variable() => {
            Ok(Var::from_tensor(&copy_to(&tensor.detach(), request.device)?)?.into_inner())
        }
        true => copy_to(tensor, request.device),
        false => share(tensor, request),
    }
}

/// The tensor that this very one was handed out for.
pub(crate) fn original_of(tensor: &Tensor) -> Option<Tensor> {
    if_any(|table| {
        let mut twins = table.replicas().flat_map(|replica| &replica.twins);
        twins
            .find(|twin| twin.copy.id() == tensor.id())
            .map(|twin| twin.original.clone())
    })?
}
