//! The state of one pass: an outermost call of a `#[shardable]` method, on one thread.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use candle_core::{Device, Error, Result, Tensor};

use super::apart::Site;
use super::inputs::Inputs;
use super::line;
use super::model::{Draws, Event, Model};
use super::surroundings::{Span, Surroundings};
use crate::hardware::{OrderedFrees, Seeds};
use crate::{copies, offload};

struct Pass {
    /// For each method that is running, what it knows of its receiver.
    frames: Vec<Surroundings>,
    inputs: Inputs,
    /// Whether a copy has taken the place of a tensor in some state.
    has_lent_state: bool,
    /// An error that a call had no `Result` to return in.
    pending: Option<Error>,
    /// The models that have been made ready.
    models: Vec<Arc<Model>>,
    /// Set if a model draws random numbers.
    seeds: Option<Seeds>,
    /// For the caller's own handle, if a model that is on several GPUs shares one with it.
    frees: Option<OrderedFrees>,
}

thread_local! {
    static PASS: RefCell<Pass> =
        const {
            RefCell::new(Pass {
                frames: Vec::new(),
                inputs: Inputs::NONE,
                has_lent_state: false,
                pending: None,
                models: Vec::new(),
                seeds: None,
                frees: None,
            })
        };
}

/// Starts a method. The outermost one has `inputs`, and starts the pass.
pub(super) fn enter(surroundings: Surroundings, inputs: Option<Inputs>) {
    let (first, is_outermost) = (surroundings.first.clone(), inputs.is_some());
    let model = first.as_ref().map(|unit| &unit.model);
    PASS.with_borrow_mut(|pass| {
        pass.frames.push(surroundings);
        if let Some(inputs) = inputs {
            pass.inputs = inputs;
            pass.inputs.begin(model.map(Arc::as_ref));
        }
    });
    if is_outermost {
        copies::catch_up();
        model.inspect(|model| model.report(0, Event::Begins));
    }
    // The first routed call tries again after a failure, and reports it.
    drop(model.map(make_ready));
}

/// Ends the innermost method.
pub(super) fn leave() {
    PASS.with_borrow_mut(|pass| pass.frames.pop());
}

/// Ends the pass, and returns any error that no call has returned.
pub(super) fn end() -> Result<()> {
    copies::end_pass();
    let (models, seeds, pending) = PASS.with_borrow_mut(|pass| {
        (pass.inputs, pass.has_lent_state) = (Inputs::NONE, false);
        (
            std::mem::take(&mut pass.models),
            pass.seeds.take(),
            pass.pending.take(),
        )
    });
    let seeded = seeds.map_or(Ok(()), Seeds::finish);
    models.into_iter().for_each(|model| model.end_pass());
    line::leave();
    offload::end_pass();
    PASS.with_borrow_mut(|pass| pass.frees = None);
    pending.map_or(seeded, Err)
}

/// Fails if something in the pass has made its result wrong.
pub(super) fn check() -> Result<()> {
    take_pending().map_or_else(copies::check_doubts, Err)?;
    PASS.with_borrow(|pass| pass.models.iter().try_for_each(|it| it.check_shared()))
}

pub(super) fn first_model() -> Option<Arc<Model>> {
    PASS.with_borrow(|pass| pass.models.first().cloned())
}

/// The caller's GPU handle, if results are to go back to it.
pub(super) fn home() -> Option<Device> {
    PASS.with_borrow(|pass| pass.inputs.home(pass.models.first().map(Arc::as_ref)))
}

pub(crate) fn is_in_pass() -> bool {
    PASS.with_borrow(|pass| !pass.frames.is_empty())
}

/// The receiver of the innermost method, if that is whole.
pub(super) fn host() -> Option<Site> {
    PASS.with_borrow(|pass| pass.frames.last()?.host.clone())
}

/// Notes that a layer is given a tensor.
pub(super) fn note_work() {
    PASS.with_borrow_mut(|pass| pass.inputs.has_computed = true);
}

/// Whether the running model has units on both the CPU and a GPU, so that a tensor on the CPU may be one that would be
/// on the GPU if the model were not split.
pub(super) fn cpu_stands_for_gpu() -> bool {
    PASS.with_borrow(|pass| pass.models.iter().any(|model| model.is_mixed()))
}

/// Tells a measurement that a tensor crosses a bridge.
pub(super) fn note_bridge(tensor: &Tensor) {
    PASS.with_borrow(|pass| {
        for model in pass.models.iter().filter(|model| model.is_observed()) {
            let unseen = model.stores(tensor).then(|| copies::size_of_copy(tensor));
            model.report(0, Event::Bridges(unseen.unwrap_or(0)));
        }
    });
}

pub(super) fn note_lent_state() {
    PASS.with_borrow_mut(|pass| pass.has_lent_state = true);
}

pub(super) fn has_lent_state() -> bool {
    PASS.with_borrow(|pass| pass.has_lent_state)
}

/// The tensor that this one stands for in some state, if that is to get it back when the pass ends.
pub(super) fn lender_of(tensor: &Tensor) -> Option<Tensor> {
    copies::original_of(tensor).or_else(|| {
        PASS.with_borrow(|pass| {
            pass.models
                .iter()
                .find_map(|model| model.deferred.shared_source_of(tensor))
        })
    })
}

/// Prepares a model, once in a pass.
pub(super) fn make_ready(model: &Arc<Model>) -> Result<()> {
    if PASS.with_borrow(|pass| pass.models.iter().any(|known| Arc::ptr_eq(known, model))) {
        return Ok(());
    }
    model.begin_pass()?;
    PASS.with_borrow_mut(|pass| {
        if pass.frames.is_empty() {
            return Ok(());
        }
        if let Some(own) = pass.inputs.gpus().next()
            && pass.frees.is_none()
            && model.is_spread
            && model
                .devices
                .iter()
                .any(|it| it.location() == own.location())
        {
            pass.frees = OrderedFrees::on(own)?;
        }
        pass.models.push(model.clone());
        if model.draws == Draws::Nowhere {
            return Ok(());
        }
        let (seeds, entrances) = (
            pass.seeds.get_or_insert_default(),
            pass.inputs.gpus().chain([&model.first_device]),
        );
        seeds.cover(
            entrances,
            &model.devices,
            model.draws == Draws::BetweenUnits,
        );
        seeds.advance(None)
    })
}

/// Seeds what is drawn next on a device, or on any.
pub(super) fn advance_seeds(device: Option<&Device>) -> Result<()> {
    PASS.with_borrow_mut(|pass| {
        pass.seeds
            .as_mut()
            .map_or(Ok(()), |seeds| seeds.advance(device))
    })
}

/// Passes on the result of a split type's own draw or seed, and seeds its next draw.
pub fn drawn<T>(value: T) -> T {
    advance_seeds(None).unwrap_or_else(defer);
    value
}

/// Follows a statement of a split type that may have written in place or drawn random numbers, itself or in a helper.
pub fn after_statement() {
    copies::catch_up();
    copies::check_doubts().unwrap_or_else(defer);
    advance_seeds_between_calls().unwrap_or_else(defer);
}

/// Seeds what a split type may draw after a call.
pub(super) fn advance_seeds_between_calls() -> Result<()> {
    PASS.with_borrow_mut(|pass| {
        pass.seeds
            .as_mut()
            .map_or(Ok(()), Seeds::advance_between_calls)
    })
}

/// The part of a unit that the value at these addresses is in, if a running method can change that unit.
pub(super) fn span_around(value: Range<usize>) -> Option<Span> {
    let is_around = |Span { addresses, .. }: &&Span| {
        addresses.start <= value.start && value.start < value.end && value.end <= addresses.end
    };
    PASS.with_borrow(|pass| {
        pass.frames
            .iter()
            .rev()
            .flat_map(|it| &it.spans)
            .find(is_around)
            .cloned()
    })
}

/// Leaves an error for the next routed call or bridge to return.
pub(crate) fn defer(error: Error) {
    PASS.with_borrow_mut(|pass| pass.pending = Some(error));
}

pub(super) fn take_pending() -> Option<Error> {
    PASS.with_borrow_mut(|pass| pass.pending.take())
}
