//! What a `#[shardable]` method holds while it runs. The outermost one also gives its results back to its caller.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use candle_core::Result;

use super::inputs::Inputs;
use super::model::Event;
use super::surroundings::Surroundings;
use super::{pass, results};
use crate::{Shardable, copies};

/// The arguments of a method that is about to start. Only those of the outermost one are looked at.
pub struct Entry(Option<RefCell<Inputs>>);

impl Entry {
    /// For the method that starts next.
    #[allow(clippy::new_without_default, reason = "only generated code makes one")]
    pub fn new() -> Self {
        Self((!pass::is_in_pass()).then(RefCell::default))
    }

    pub(crate) fn note<T: Shardable + ?Sized>(&self, input: &T, is_state: bool) {
        if let Some(inputs) = &self.0 {
            inputs.borrow_mut().note(input, is_state);
        }
    }
}

/// Lives as long as a `#[shardable]` method runs.
pub struct Frame {
    is_outermost: bool,
    on_one_thread: PhantomData<*const ()>,
}

impl Frame {
    /// Starts a method. Only one whose receiver `is_mutable` can store into its children.
    pub(crate) fn of<T: Shardable + ?Sized>(receiver: &T, is_mutable: bool, entry: Entry) -> Self {
        Self::enter(Surroundings::of(receiver, is_mutable), entry)
    }

    /// Starts a method of a type that is not `Shardable`.
    pub(crate) fn of_opaque(entry: Entry) -> Self {
        Self::enter(Surroundings::default(), entry)
    }

    fn enter(surroundings: Surroundings, Entry(inputs): Entry) -> Self {
        let is_outermost = inputs.is_some();
        pass::enter(surroundings, inputs.map(RefCell::into_inner));
        Self {
            is_outermost,
            on_one_thread: PhantomData,
        }
    }

    /// Brings a method's result to its caller's device, if this is the outermost one.
    pub(crate) fn hand_back(&self, result: &mut impl Shardable) -> Result<()> {
        if !self.is_outermost {
            return Ok(());
        }
        pass::check()?;
        if let Some(model) = pass::first_model().filter(|model| model.is_observed()) {
            model.report(0, Event::Returns(results::bytes_of(result)));
        }
        bring_home(result, false)
    }

    pub(crate) fn lend<'s, T: Shardable + ?Sized>(&self, state: &'s mut T) -> State<'s, T> {
        State {
            state,
            give_back: self.is_outermost.then_some(give_back),
        }
    }
}

impl Drop for Frame {
    fn drop(&mut self) {
        pass::leave();
        // The alternative is to return as if a write that was lost had been made.
        if self.is_outermost
            && let Err(error) = pass::end()
            && !std::thread::panicking()
        {
            panic!("{error}");
        }
    }
}

fn bring_home<T: Shardable + ?Sized>(value: &mut T, is_argument: bool) -> Result<()> {
    let Some(home) = pass::home() else {
        return Ok(());
    };
    copies::catch_up();
    results::hand_back(value, &home, pass::first_model().as_deref(), is_argument)
}

/// Gives a `&mut` argument the tensors that copies have stood in for, and brings home what layers have left in it.
fn give_back<T: Shardable + ?Sized>(state: &mut T) {
    if pass::has_lent_state() {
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

impl<'s, T: ?Sized> State<'s, T> {
    /// For a value that cannot be walked.
    pub(crate) fn untouched(state: &'s mut T) -> Self {
        Self {
            state,
            give_back: None,
        }
    }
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
