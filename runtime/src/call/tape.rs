//! The record of a pass's calls to units, which lets the pass run again up to one of them with the others skipped.

use std::any::Any;
use std::cell::RefCell;
use std::sync::Arc;

use candle_core::{Error, Result, Tensor, Var};

use super::outputs::Output;
use super::registry::LoadedUnit;

/// One outermost call of a unit.
pub(crate) struct Entry {
    pub unit: Arc<LoadedUnit>,
    /// The call's result. If its type cannot be kept, the call is made in every run, and its graph stays.
    kept: Option<Box<dyn Any>>,
    /// The variables that replace the result's tensors that had a graph, so that the backward pass stops at them.
    pub cuts: Vec<Tensor>,
}

#[derive(Default)]
pub(crate) struct Tape {
    pub entries: Vec<Entry>,
    /// The call that this run is for. The first run has none, and records them all.
    pub target: Option<usize>,
    /// The tensors that the target call returned in this run, with their graphs: one for each of its `cuts`.
    pub again: Option<Vec<Tensor>>,
    next: usize,
    is_in_call: bool,
}

thread_local! {
    static TAPE: RefCell<Option<Tape>> = const { RefCell::new(None) };
}

fn with<T>(work: impl FnOnce(&mut Tape) -> Option<T>) -> Option<T> {
    TAPE.with_borrow_mut(|tape| work(tape.as_mut()?))
}

pub(crate) fn is_running() -> bool {
    TAPE.with_borrow(Option::is_some)
}

impl Tape {
    /// Runs a pass under this tape.
    pub fn during<T>(&mut self, pass: impl FnOnce() -> T) -> T {
        struct Return<'a>(&'a mut Tape);
        impl Drop for Return<'_> {
            fn drop(&mut self) {
                *self.0 = TAPE.take().unwrap_or_default();
            }
        }
        (self.next, self.again) = (0, None);
        TAPE.set(Some(std::mem::take(self)));
        let _return = Return(self);
        pass()
    }
}

fn diverged() -> Error {
    Error::Msg(
        "`recompute` ran its closure again, and it made other calls: \
         it must do the same each time, so draw batches and \
         random numbers before it"
            .into(),
    )
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Record,
    Skip,
    /// It is made because its result could not be kept.
    Repeat,
    Target,
}

/// A call's place on the tape, for as long as it runs.
pub(super) struct Turn {
    index: usize,
    pub role: Role,
}

impl Turn {
    /// `None` if there is no tape, or if this call is inside another.
    pub fn take(unit: &Arc<LoadedUnit>) -> Result<Option<Self>> {
        let turn = with(|tape| {
            if tape.is_in_call {
                return None;
            }
            let index = tape.next;
            tape.next += 1;
            let role = match (tape.target, tape.entries.get(index)) {
                (None, _) => {
                    tape.entries.push(Entry {
                        unit: unit.clone(),
                        kept: None,
                        cuts: Vec::new(),
                    });
                    Role::Record
                }
                (Some(target), Some(entry)) if Arc::ptr_eq(&entry.unit, unit) => match entry.kept {
                    _ if index == target => Role::Target,
                    Some(_) => Role::Skip,
                    None => Role::Repeat,
                },
                _ => return Some(Err(diverged())),
            };
            tape.is_in_call = true;
            Some(Ok(Self { index, role }))
        });
        turn.transpose()
    }

    /// Records the call's result, or supplies it.
    pub fn finish(&self, output: &mut dyn Output) -> Result<()> {
        let mut tracked = Vec::new();
        if matches!(self.role, Role::Record | Role::Target) {
            output.edit(&mut |tensor| {
                if !tensor.track_op() || !tensor.dtype().is_float() {
                    return Ok(tensor.detach());
                }
                tracked.push(match self.role {
                    Role::Record => Var::from_tensor(&tensor.detach())?.into_inner(),
                    _ => tensor.clone(),
                });
                Ok(tracked[tracked.len() - 1].clone())
            })?;
        }
        with(|tape| {
            let entry = &mut tape.entries[self.index];
            match self.role {
                Role::Record => (entry.kept, entry.cuts) = (Some(output.keep()), tracked),
                Role::Target => tape.again = Some(tracked),
                Role::Skip | Role::Repeat => {}
            }
            if matches!(self.role, Role::Skip | Role::Target) {
                output.restore(entry.kept.as_deref()?);
            }
            Some(())
        });
        Ok(())
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        with(|tape| {
            tape.is_in_call = false;
            Some(())
        });
    }
}
