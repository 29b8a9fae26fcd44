//! The state of one pass: an outermost call of a `#[shardable]` method, on one thread.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, Range};
use std::sync::Arc;

use candle_core::{Device, Error, Result, Tensor};

use super::apart::Host;
use super::line;
use super::model::{Draws, Event, Model};
use super::results::{self, Inputs};
use super::surroundings::{Span, Surroundings};
use crate::hardware::{OrderedFrees, Seeds};
use crate::{Shardable, copies, offload};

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

/// The arguments of a method that is about to start. Only those of the outermost one are looked at.
pub struct Entry(Option<RefCell<Inputs>>);

impl Entry {
    /// For the method that starts next.
    #[allow(clippy::new_without_default, reason = "only generated code makes one")]
    pub fn new() -> Self {
        Self(
            PASS.with_borrow(|pass| pass.frames.is_empty())
                .then(RefCell::default),
        )
    }

    pub(super) fn note<T: Shardable + ?Sized>(&self, input: &T, is_state: bool) {
        self.0
            .iter()
            .for_each(|inputs| inputs.borrow_mut().note(input, is_state));
    }
}

/// Lives as long as a `#[shardable]` method runs.
pub struct Frame {
    is_outermost: bool,
    on_one_thread: PhantomData<*const ()>,
}

impl Frame {
    pub(super) fn enter(Entry(inputs): Entry, surroundings: Surroundings) -> Self {
        let first = surroundings.first.clone();
        let is_outermost = inputs.is_some();
        PASS.with_borrow_mut(|pass| {
            pass.frames.push(surroundings);
            if let Some(inputs) = inputs {
                pass.inputs = inputs.into_inner();
                pass.inputs.begin(first.as_ref().map(|unit| &*unit.model));
            }
        });
        if is_outermost {
            copies::catch_up();
        }
        if let Some(unit) = first.as_ref().filter(|_| is_outermost) {
            unit.model.report(0, Event::Begins);
        }
        // The first routed call tries again after a failure, and reports it.
        drop(first.map(|unit| make_ready(&unit.model)));
        Self {
            is_outermost,
            on_one_thread: PhantomData,
        }
    }

    /// Brings a method's result to its caller's device, if this is the outermost one.
    pub(super) fn hand_back(&self, result: &mut impl Shardable) -> Result<()> {
        if !self.is_outermost {
            return Ok(());
        }
        take_pending().map_or_else(copies::check_doubts, Err)?;
        PASS.with_borrow(|pass| pass.models.iter().try_for_each(|it| it.check_shared()))?;
        if let Some(model) = first_model().filter(|model| model.is_observed()) {
            model.report(0, Event::Returns(results::bytes_of(result)));
        }
        bring_home(result, false)
    }

    pub(super) fn lend<'s, T: ?Sized>(
        &self,
        state: &'s mut T,
        give_back: fn(&mut T),
    ) -> State<'s, T> {
        State {
            state,
            give_back: Some(give_back).filter(|_| self.is_outermost),
        }
    }
}

impl Drop for Frame {
    fn drop(&mut self) {
        PASS.with_borrow_mut(|pass| pass.frames.pop());
        if !self.is_outermost {
            return;
        }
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
        // The alternative is to return as if a write that was lost had been made.
        if let Some(error) = pending
            .or(seeded.err())
            .filter(|_| !std::thread::panicking())
        {
            panic!("{error}");
        }
    }
}

fn first_model() -> Option<Arc<Model>> {
    PASS.with_borrow(|pass| pass.models.first().cloned())
}

fn bring_home<T: Shardable + ?Sized>(value: &mut T, is_argument: bool) -> Result<()> {
    let model = first_model();
    let Some(home) = PASS
        .with_borrow(|pass| pass.inputs.clone())
        .home(model.as_deref())
    else {
        return Ok(());
    };
    copies::catch_up();
    results::hand_back(value, &home, model.as_deref(), is_argument)
}

/// Gives a `&mut` argument the tensors that copies have stood in for, and brings home what layers have left in it.
pub(super) fn give_back<T: Shardable + ?Sized>(state: &mut T) {
    if PASS.with_borrow(|pass| pass.has_lent_state) {
        copies::catch_up();
        results::restore(state);
    }
    // What cannot move stays where the last layer left it, which is right for the next call.
    drop(bring_home(state, true));
}

/// A `&mut` argument of a method, which is given back when the pass ends.
pub struct State<'s, T: ?Sized> {
    state: &'s mut T,
    give_back: Option<fn(&mut T)>,
}

impl<T: ?Sized> Deref for State<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.state
    }
}

impl<T: ?Sized> DerefMut for State<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        self.state
    }
}

impl<T: ?Sized> Drop for State<'_, T> {
    fn drop(&mut self) {
        if let Some(give_back) = self.give_back {
            give_back(self.state);
        }
    }
}

pub(crate) fn is_in_pass() -> bool {
    PASS.with_borrow(|pass| !pass.frames.is_empty())
}

/// The receiver of the innermost method, if that is whole.
pub(super) fn host() -> Option<Host> {
    PASS.with_borrow(|pass| pass.frames.last()?.host.clone())
}

/// Drops the copies of a call that was made outside any pass, as by a closure on another thread.
pub(super) fn end_call() {
    if !is_in_pass() {
        copies::end_pass();
    }
}

/// Notes that a layer is given a tensor.
pub(super) fn note_work() {
    PASS.with_borrow_mut(|pass| pass.inputs.has_computed = true);
}

/// Whether the running model has units on both the CPU and a GPU, so that a tensor on the CPU may be one that would be
/// on the GPU if the model were not split.
pub(crate) fn cpu_stands_for_gpu() -> bool {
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
pub(super) fn defer(error: Error) {
    PASS.with_borrow_mut(|pass| pass.pending = Some(error));
}

pub(super) fn take_pending() -> Option<Error> {
    PASS.with_borrow_mut(|pass| pass.pending.take())
}
