//! The state of one pass: an outermost call of a `#[shardable]` method, on one thread.

use std::cell::RefCell;
use std::marker::PhantomData;

use candle_core::{Device, Error, Result, Tensor};

use super::copies::Copies;
use crate::transfer::transfer;

/// How many calls a copy of an argument may go unused. It bounds what a generation loop inside one method holds.
const COPY_LIFETIME: u64 = 64;

struct Pass {
    depth: usize,
    copies: Copies,
    /// An error that a call had no `Result` to return in.
    pending: Option<Error>,
    /// The addresses of the models that have been called.
    models: Vec<usize>,
}

thread_local! {
    static PASS: RefCell<Pass> =
        const { RefCell::new(Pass { depth: 0, copies: Copies::new(), pending: None, models: Vec::new() }) };
}

/// Lives as long as a `#[shardable]` method runs.
pub struct Frame(PhantomData<*const ()>);

impl Frame {
    /// Starts a method.
    pub fn enter() -> Self {
        PASS.with_borrow_mut(|pass| pass.depth += 1);
        Self(PhantomData)
    }
}

impl Drop for Frame {
    fn drop(&mut self) {
        let unreported = PASS.with_borrow_mut(|pass| {
            pass.depth -= 1;
            if pass.depth > 0 {
                return None;
            }
            pass.copies.clear();
            pass.models.clear();
            pass.pending.take()
        });
        // The alternative is to return values computed from another layer's weights.
        if let Some(error) = unreported.filter(|_| !std::thread::panicking()) {
            panic!("{error}");
        }
    }
}

/// The copy of an argument on a device, made once in a pass.
pub(super) fn copy(tensor: &Tensor, device: &Device) -> Result<Tensor> {
    PASS.with_borrow_mut(|pass| match pass.depth {
        0 => transfer(tensor, device),
        _ => pass.copies.get(tensor, device, false),
    })
}

pub(super) fn count_call() {
    PASS.with_borrow_mut(|pass| pass.copies.count_call(COPY_LIFETIME));
}

/// Whether this is the first time in the pass that the model at this address asks.
pub(super) fn is_first_call(model: usize) -> bool {
    PASS.with_borrow_mut(|pass| {
        let is_first = !pass.models.contains(&model);
        if is_first && pass.depth > 0 {
            pass.models.push(model);
        }
        is_first
    })
}

/// Leaves an error for the next routed call or bridge to return.
pub(super) fn defer(error: Error) {
    PASS.with_borrow_mut(|pass| pass.pending = Some(error));
}

pub(super) fn take_pending() -> Option<Error> {
    PASS.with_borrow_mut(|pass| pass.pending.take())
}
