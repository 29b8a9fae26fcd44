//! Warns, once for each model, when large writes are carried between devices again and again.

use std::collections::BTreeMap;
use std::sync::Mutex;

use shardable_planner::Bytes;

use super::models::ModelId;
use super::replica::Replica;
use crate::sync::lock;

const LARGE: u64 = 1 << 20;
const OFTEN: u64 = 2;

/// Counts a write that was carried to a copy or from it.
pub(super) fn count(replica: &Replica, bytes: u64) {
    static COUNTS: Mutex<BTreeMap<Option<ModelId>, u64>> = Mutex::new(BTreeMap::new());
    if bytes >= LARGE
        && *lock(&COUNTS)
            .entry(replica.model)
            .and_modify(|count| *count += 1)
            .or_insert(1)
            == OFTEN
    {
        crate::log::warn(format_args!(
            "shardable copies {} at each write to {}, since it is held on two devices. Give each layer a buffer of its \
             own, allocated on its device: `Loaded::device_of(&layer)`, or `vb.device()` in the layer's constructor",
            Bytes(bytes),
            replica.name
        ));
    }
}
