//! Notices that an optimizer was given the copy of a variable, for which it would find no gradient.
//!
//! A `Var` that must be on another device is replaced by a *stand-in*, whose gradient goes on to the variable. Nothing
//! shows what an optimizer holds. But it is made before training starts, and holds clones.

use std::sync::Mutex;
use std::thread::ThreadId;

use candle_core::{Error, Result, Tensor};

use super::request::{name_of, this_thread};
use crate::internals::CloneCounter;
use crate::sync::lock;

static NEW: Mutex<Vec<StandIn>> = Mutex::new(Vec::new());

struct StandIn {
    tensor: CloneCounter,
    name: String,
    maker: ThreadId,
    /// Its holders when the load or the pass that made it ended.
    holders: Option<usize>,
}

pub(crate) fn note_stand_in(tensor: &Tensor) {
    let name = name_of(tensor, "a variable");
    lock(&NEW).push(StandIn {
        tensor: CloneCounter::of(tensor),
        name,
        maker: this_thread(),
        holders: None,
    });
}

pub(super) fn count_holders() {
    lock(&NEW).retain_mut(|it| {
        if it.maker == this_thread() {
            it.holders.get_or_insert(it.tensor.count());
        }
        it.tensor.count() > 0
    });
}

/// Fails if a stand-in has gained a holder between the pass that made it and this one.
pub(crate) fn check_stand_ins() -> Result<()> {
    let mut new = lock(&NEW);
    let is_due = |it: &StandIn| it.holders.is_some() && it.maker == this_thread();
    let taken = new
        .iter()
        .find(|it| is_due(it) && Some(it.tensor.count()) > it.holders);
    if let Some(StandIn { name, .. }) = taken {
        return Err(Error::Msg(format!(
            "{name} was made on another device than the layer that holds it, so the layer has a copy. That copy has \
             been cloned, and an optimizer would find no gradient for it: give the optimizer the variable that you \
             made, or make it on `Loaded::device_of(&layer)`, or in the layer's constructor on `vb.device()`"
        )));
    }
    new.retain(|it| !is_due(it));
    Ok(())
}
