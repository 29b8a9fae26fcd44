//! Watches the bridges to a CPU device that may be a layer's, or may be the CPU under every plan.
//!
//! On one GPU, the first gives the tensor itself and the second a copy. Only a write in place tells them apart. So the
//! bridge makes a copy, and a write that the other side could show is an error.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::ThreadId;

use candle_core::{Device, Error, Result, Tensor};

use super::models::has_models;
use super::request::{name_of, this_thread};
use super::table::{catch_up, if_any, table};
use crate::internals::{Hold, Watch, check_assumptions};
use crate::sync::lock;
use crate::transfer::copy_to;

static DOUBTS: Mutex<Vec<Doubt>> = Mutex::new(Vec::new());

/// Spares all other models the lock.
static HAS_DOUBTS: AtomicBool = AtomicBool::new(false);

struct Doubt {
    /// The storage that was bridged, and those that it is a copy of.
    sources: Vec<Watch>,
    copy: Watch,
    /// Keeps the copy until the next check, since its holder may write to it and then drop it.
    _hold: Option<Hold>,
    name: String,
    /// The thread whose running pass made it.
    maker: Option<ThreadId>,
}

impl Doubt {
    fn has_relatives(&self) -> bool {
        if_any(|table| table.has_relatives(self.copy.address())) == Some(true)
    }

    fn is_held(&self) -> bool {
        self.copy.holders() > 1 || self.has_relatives()
    }

    /// A copy that was bridged again is at stake too, since that bridge carries writes.
    fn matters(&self) -> bool {
        let has_reader = || self.sources.iter().any(Watch::is_alive) || self.has_relatives();
        self.copy.is_written() && has_reader()
            || self.sources.iter().any(Watch::is_written) && self.is_held()
    }
}

/// Copies a tensor to the CPU, and watches both.
pub(crate) fn download_in_doubt(tensor: &Tensor) -> Result<Tensor> {
    check_assumptions()?;
    catch_up();
    let copy = match tensor.device().is_cpu() {
        true => tensor.force_contiguous()?,
        false => copy_to(tensor, &Device::Cpu)?,
    };
    let (source, watch) = (Watch::new(tensor), Watch::new(&copy));
    let mut sources = table().watch_ancestors(source.address());
    sources.push(source);
    let mut doubts = lock(&DOUBTS);
    doubts.push(Doubt {
        sources,
        _hold: watch.hold(),
        copy: watch,
        name: name_of(tensor, "a tensor"),
        maker: Some(this_thread()),
    });
    HAS_DOUBTS.store(true, Ordering::Release);
    Ok(copy)
}

/// Fails once for a bridge whose kind has come to matter, and forgets those whose kind no longer can.
pub(crate) fn check_doubts() -> Result<()> {
    let mut outcome = Ok(());
    keep_if(|doubt| {
        if !doubt.matters() {
            return doubt.is_held();
        }
        outcome = Err(Error::Msg(format!(
            "{} was bridged to the CPU, and then it or its copy was written in place. This plan computes on the CPU, \
             so it is not known whether the two are one value: write `to_device(&Device::Cpu)` for a value of its \
             own, or `to_device(other.device())` to go to the layer that made `other`",
            doubt.name
        )));
        false
    });
    outcome
}

/// Leaves what this thread's pass has kept for any thread to check.
pub(super) fn end_pass() {
    keep_if(|doubt| {
        doubt.maker = None;
        has_models() && doubt.is_held()
    });
}

/// Goes through the doubts that are this thread's to check.
fn keep_if(mut is_kept: impl FnMut(&mut Doubt) -> bool) {
    if HAS_DOUBTS.load(Ordering::Acquire) {
        let mut doubts = lock(&DOUBTS);
        doubts.retain_mut(|it| it.maker.is_some_and(|maker| maker != this_thread()) || is_kept(it));
        HAS_DOUBTS.store(!doubts.is_empty(), Ordering::Release);
    }
}
