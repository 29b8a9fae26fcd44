//! Finds the loaded unit that a callee is, from one of its tensors or closures.
//!
//! Models are the user's own types, with no room for a handle, so the link is a process-wide table.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, RwLock};

use candle_core::{Device, TensorId};

use super::model::{Event, Model};
use crate::offload::{Pager, Pieces};
use crate::sync::{read, write};
use crate::visit::Identity;

static UNITS: LazyLock<RwLock<HashMap<Mark, Arc<LoadedUnit>>>> = LazyLock::new(RwLock::default);

/// What a call can recognise a unit by.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Mark {
    /// A tensor that only it holds.
    Tensor(TensorId),
    /// A variable that only units of other types hold too, with the name of its own type.
    Variable(TensorId, &'static str),
    /// A closure or a trait object, if it shows no tensor.
    Hidden(Identity),
    /// A fused weight that is still in its file.
    InFile(Identity),
}

/// A place in a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Position {
    pub index: usize,
    pub len: usize,
}

/// One unit of a loaded model, or a closure that runs beside one.
pub(crate) struct LoadedUnit {
    /// The unit's index and name in the plan, or `None` for a closure that only runs beside a unit.
    pub planned: Option<(usize, String)>,
    pub device: Device,
    /// Its place when it was loaded, if exactly one list is around it.
    pub position: Option<Position>,
    /// Whether its own parent holds that list. Only then does the lint check which elements of state it reads.
    pub is_element: bool,
    /// Whether it has been seen at another place, as after layers were pruned.
    pub has_moved: AtomicBool,
    /// Whether the plan counts the weights that it is given as arguments.
    pub borrows: bool,
    /// Whether it brings a pass back to an earlier GPU only to use a weight there, as a tied head does.
    pub is_tied_head: bool,
    /// Whether it is such a head, and is right on the side of its GPU too.
    pub may_run_aside: bool,
    pub pager: Option<Arc<Pager>>,
    /// The unit that its results go back to, if it is a child that has been placed apart.
    pub host: Option<Arc<LoadedUnit>>,
    /// The full name of its type; none for a bare tensor.
    pub whole: Option<&'static str>,
    /// Set if it is a fused weight that goes to its GPU expert by expert.
    pub pieces: Option<Pieces>,
    pub model: Arc<Model>,
}

impl LoadedUnit {
    pub(super) fn report(&self, event: Event) {
        if let Some((index, _)) = self.planned {
            self.model.report(index, event);
        }
    }

    pub(super) fn is_now_at(&self, position: Position) {
        if self.position.is_some_and(|loaded| loaded != position) {
            self.has_moved.store(true, Ordering::Relaxed);
        }
    }
}

pub(crate) fn unit_of(mark: Mark) -> Option<Arc<LoadedUnit>> {
    read(&UNITS).get(&mark).cloned()
}

/// Keeps a model's units in the table until it is dropped.
pub(crate) struct Registration(Vec<(Mark, Arc<LoadedUnit>)>);

impl Registration {
    /// The model of its units.
    pub fn model(&self) -> Option<&Model> {
        self.0.first().map(|(_, unit)| &*unit.model)
    }

    /// Gives a unit one more mark.
    pub fn alias(mark: Mark, unit: Arc<LoadedUnit>) -> Self {
        Self::new(vec![(mark, unit)])
    }

    pub fn new(entries: Vec<(Mark, Arc<LoadedUnit>)>) -> Self {
        write(&UNITS).extend(entries.iter().cloned());
        Self(entries)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let mut table = write(&UNITS);
        for (mark, unit) in &self.0 {
            // The model is dropped first, so another may have taken the address of one of its closures.
            if table
                .get(mark)
                .is_some_and(|entry| Arc::ptr_eq(entry, unit))
            {
                table.remove(mark);
            }
        }
    }
}
