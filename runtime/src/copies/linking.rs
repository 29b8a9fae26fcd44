//! Enters copies that were made without the table, so that they are kept equal too.

use candle_core::Tensor;

use super::region::Region;
use super::replica::{Replica, Twin};
use super::request::{Request, name_of};
use super::table::table;
use crate::internals::{Retained, Watch};

/// Makes one value of a tensor in some state and the copy that `send` made to take its place. The watches began when
/// they were equal. With no `copy`, only views of that are left.
pub(crate) fn link_sent(
    original: Retained,
    copy: Option<Retained>,
    watches: [Watch; 2],
    request: &Request,
) {
    let [watch, copys_watch] = watches;
    let (region, name) = (
        Region::of(original.layout()),
        name_of(&original, &(request.place)()),
    );
    let mut replica = Replica::new(copys_watch, region, request.device, name);
    if let Some(copy) = copy {
        replica.hand_out(Twin::new(copy, original, request.role), request);
    }
    table().link(watch, replica);
}

/// Makes one value of a tensor and a copy of it that was made in another way. They must be equal now.
pub(crate) fn link(original: &Tensor, copy: &Tensor, place: &str) {
    if original.elem_count() > 0 {
        let (watch, name) = (Watch::new(copy), name_of(original, place));
        table().link(
            Watch::new(original),
            Replica::of(original, copy.layout(), copy.device(), watch, name),
        );
    }
}

/// Makes one value of two storages that a load has filled alike. With `overwrite`, the copy is first given the
/// original's values.
pub(crate) fn link_storages(
    original: Watch,
    copy: Watch,
    region: Region,
    name: String,
    overwrite: bool,
) {
    if let Some(device) = copy.hold().map(|storage| storage.read().device()) {
        let replica = Replica {
            is_stale: overwrite,
            ..Replica::new(copy, region, &device, name)
        };
        table().link(original, replica);
    }
}
