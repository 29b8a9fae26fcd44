//! Shares tensors with a holder that is no call, such as the caller who gets a result.

use candle_core::{Device, Result, Tensor};

use super::aliases::alias_on;
use super::models::has_models;
use super::region::Region;
use super::replica::{Handover, Replica};
use super::request::name_of;
use super::table::table;
use crate::hardware::is_same_stream;
use crate::internals::{Watch, check_assumptions};
use crate::transfer::copy_to;

/// A copy of a tensor on a device. `wider` is what more of the tensor's storage a new copy must hold.
///
/// A copy that is there already is used again, so that views which overlap see each other's writes at once.
pub(crate) fn hand_over(
    tensor: &Tensor,
    device: &Device,
    wider: Option<Region>,
    place: &str,
) -> Result<Tensor> {
    check_assumptions()?;
    if tensor.elem_count() == 0 {
        return copy_to(tensor, device);
    }
    if let Some(alias) = alias_on(tensor, device) {
        return Ok(alias);
    }
    let watch = Watch::new(tensor);
    let is_there =
        |replica: &&Replica| replica.hold.is_some() && is_same_stream(&replica.device, device);
    let known = table()
        .copies_of(watch.address())
        .iter()
        .filter(is_there)
        .find_map(|it| it.view_for(tensor));
    if let Some(view) = known {
        return view;
    }
    let region = wider.unwrap_or_else(|| Region::of(tensor.layout()));
    let (mut replica, copy) = Replica::make(tensor, region, device, name_of(tensor, place))?;
    replica.handover = Some(Handover::new(tensor, &copy));
    match has_models() {
        true => replica.hold = replica.watch.hold(),
        // No call would come to let go of it.
        false => replica.strider = None,
    }
    table().link(watch, replica);
    Ok(copy)
}
