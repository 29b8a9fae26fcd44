//! What a copy is asked for, by which thread, and for how long.

use std::thread::ThreadId;

use candle_core::{Device, Tensor};

use super::models::ModelId;
use super::region::Region;

/// What becomes of the original.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    /// The caller keeps the original.
    Argument,
    /// The copy takes the original's place in some state, for good if nothing else holds the original.
    State,
    /// Likewise, but layers on several devices need it, so the original is kept.
    SharedState,
}

/// How long a copy that nothing else holds is kept.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Keep {
    /// Until this thread's pass ends.
    Pass(ThreadId),
    /// Until its model has made this many calls that did not ask for it.
    Calls(u64),
}

impl Keep {
    /// Without this limit, a generation loop inside one method would keep every step's copies.
    pub(super) const PASS_CALLS: u64 = 64;

    pub fn for_pass() -> Self {
        Self::Pass(this_thread())
    }
}

/// What a copy is wanted for.
pub(crate) struct Request<'a> {
    pub device: &'a Device,
    pub role: Role,
    /// With none, the copy is no call's, and lives only as long as its holders.
    pub keep: Option<Keep>,
    pub model: Option<ModelId>,
    /// Where the value is, as in "the field `mask`".
    pub place: &'a dyn Fn() -> String,
    /// What more of the tensor's storage the copy must hold, so that other views can share it.
    pub widen: &'a dyn Fn(&Tensor) -> Option<Region>,
}

impl<'a> Request<'a> {
    /// For a copy that is handed over and not kept.
    pub fn to(device: &'a Device, place: &'a dyn Fn() -> String) -> Self {
        Self {
            device,
            role: Role::Argument,
            keep: None,
            model: None,
            place,
            widen: &|_| None,
        }
    }
}

pub(super) fn this_thread() -> ThreadId {
    thread_local!(static ID: ThreadId = std::thread::current().id());
    ID.with(|id| *id)
}

/// What errors call a value.
pub(crate) fn name_of(tensor: &Tensor, place: &str) -> String {
    format!("{place} ({} {:?})", tensor.dtype().as_str(), tensor.shape())
}
