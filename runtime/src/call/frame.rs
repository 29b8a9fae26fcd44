//! The state of one pass: an outermost call of a `#[shardable]` method, on one thread.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use candle_core::{Device, Error, Result, Tensor};

use super::copies::Copies;
use super::guests::Guests;
use super::model::Model;
use super::surroundings::{Span, Surroundings};
use crate::Shardable;

/// The number of calls after which an unused copy of an argument is dropped. Without this limit, a generation loop
/// inside one method would keep every step's copies.
const COPY_LIFETIME: u64 = 64;

struct Pass {
    /// For each method that is running, the parts of its units.
    frames: Vec<Vec<Span>>,
    copies: Copies,
    guests: Guests,
    /// An error that a call had no `Result` to return in.
    pending: Option<Error>,
    /// The models that have been made ready.
    models: Vec<Arc<Model>>,
}

thread_local! {
    static PASS: RefCell<Pass> =
        const {
            RefCell::new(Pass {
                frames: Vec::new(),
                copies: Copies::new(),
                guests: Guests::NONE,
                pending: None,
                models: Vec::new(),
            })
        };
}

/// Lives as long as a `#[shardable]` method runs.
pub struct Frame(PhantomData<*const ()>);

impl Frame {
    pub(super) fn enter(Surroundings { first, spans }: Surroundings) -> Self {
        PASS.with_borrow_mut(|pass| pass.frames.push(spans));
        // The first routed call tries again after a failure, and reports it.
        drop(first.map(|unit| make_ready(&unit.model)));
        Self(PhantomData)
    }

    /// Hands a method's result back to the caller's own handles, if this is the outermost one.
    pub(super) fn hand_back(&self, result: &mut impl Shardable) -> Result<()> {
        let guests = PASS.with_borrow(|pass| (pass.frames.len() == 1).then(|| pass.guests.clone()));
        guests.map_or(Ok(()), |guests| guests.hand_back(result))
    }
}

impl Drop for Frame {
    fn drop(&mut self) {
        let unreported = PASS.with_borrow_mut(|pass| {
            pass.frames.pop();
            if !pass.frames.is_empty() {
                return None;
            }
            pass.copies.clear();
            pass.guests = Guests::NONE;
            pass.models.drain(..).for_each(|model| model.end_pass());
            pass.pending.take()
        });
        // The alternative is to return as if a write that was lost had been made.
        if let Some(error) = unreported.filter(|_| !std::thread::panicking()) {
            panic!("{error}");
        }
    }
}

/// The copy of an argument on a device, made once in a pass.
pub(super) fn copy(tensor: &Tensor, device: &Device) -> Result<Tensor> {
    PASS.with_borrow_mut(|pass| pass.copies.get(tensor, device))
}

/// Drops the copies of a call that was made outside any pass, as by a closure on another thread.
pub(super) fn end_call() {
    PASS.with_borrow_mut(|pass| {
        if pass.frames.is_empty() {
            pass.copies.clear();
        }
    });
}

pub(super) fn reconcile(tensor: &Tensor) -> Result<bool> {
    PASS.with_borrow_mut(|pass| pass.copies.reconcile(tensor))
}

pub(super) fn count_call() {
    PASS.with_borrow_mut(|pass| pass.copies.count_call(COPY_LIFETIME));
}

/// Notes a tensor that is about to go to another device.
pub(super) fn note_sent(tensor: &Tensor) {
    PASS.with_borrow_mut(|pass| {
        if !pass.frames.is_empty() {
            pass.guests.note(tensor);
        }
    });
}

/// Prepares a model, once in a pass.
pub(super) fn make_ready(model: &Arc<Model>) -> Result<()> {
    if !PASS.with_borrow(|pass| pass.models.iter().any(|known| Arc::ptr_eq(known, model))) {
        model.begin_pass()?;
        PASS.with_borrow_mut(|pass| {
            pass.models
                .extend(pass.frames.first().map(|_| model.clone()))
        });
    }
    Ok(())
}

/// The device of the unit that the value at these addresses is a part of, if a running method can change that unit.
pub(super) fn device_around(value: Range<usize>) -> Option<Device> {
    PASS.with_borrow(|pass| {
        let mut spans = pass.frames.iter().rev().flatten();
        spans
            .find(|(range, _)| {
                range.start <= value.start && value.start < value.end && value.end <= range.end
            })
            .map(|(_, unit)| unit.device.clone())
    })
}

/// Leaves an error for the next routed call or bridge to return.
pub(super) fn defer(error: Error) {
    PASS.with_borrow_mut(|pass| pass.pending = Some(error));
}

pub(super) fn take_pending() -> Option<Error> {
    PASS.with_borrow_mut(|pass| pass.pending.take())
}
