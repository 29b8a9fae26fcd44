//! What the units of one loaded model share.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use candle_core::{Device, Result, Tensor, bail};

use super::deferred::Deferred;
use super::line::Line;
use crate::copies::{self, Keep, ModelId};
use crate::hardware::{end_needless_tracking, make_callers_wait, wait_for_callers};
use crate::internals::{Watch, storage_address, stored_elements};
use crate::sync::lock;

pub(crate) struct Model {
    pub(super) id: ModelId,
    units: usize,
    pub(super) devices: Vec<Device>,
    /// The device of the first unit.
    pub(super) first_device: Device,
    /// Whether it runs on more than one device.
    pub(super) is_spread: bool,
    pub(super) line: Option<Arc<Line>>,
    pub(super) leaves_results: bool,
    pub(super) draws: Draws,
    /// The storages of its resident tensors, by their addresses.
    storages: HashMap<usize, Watch>,
    pub(super) deferred: Deferred,
    /// One for each request that has a model of its own.
    shared: Mutex<Vec<Weak<SharedTensors>>>,
    /// Set while the model is being measured.
    events: Option<Mutex<Observer>>,
}

/// The tensors that requests share although they are no weights, each with its place in the model.
pub(crate) type SharedTensors = Vec<(String, Watch)>;

/// What a [`Model`] is made from.
pub(crate) struct Outline {
    pub units: usize,
    pub devices: Vec<Device>,
    pub first_device: Device,
    pub line: Option<Arc<Line>>,
    pub leaves_results: bool,
    pub draws: Draws,
    pub observer: Option<Observer>,
}

/// Where a model declares that it draws random numbers.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Draws {
    Nowhere,
    InUnits,
    /// In the methods of a split type too.
    BetweenUnits,
}

/// A step in a unit's call, as reported to a measurement.
#[derive(Clone, Copy)]
pub(crate) enum Event<'a> {
    /// It begins. Its arguments have not been moved.
    Enter,
    /// It is given this many bytes of state that may have to come from other devices.
    Follows(u64),
    /// It is given one of the model's own tensors, or a view of one.
    Borrows(&'a Tensor),
    /// It is given any other tensor as a plain argument.
    Takes(&'a Tensor),
    /// It has returned.
    Leave,
    /// The call's result is copied, in this many bytes, only so that `Backward` can be reported.
    Marks(u64),
    /// The unit's backward pass begins, or `recompute` calls the unit again for that pass.
    Backward,
    /// An outermost method begins. It belongs to no unit.
    Begins,
    /// A method crosses a bridge, which may copy this many bytes of the model's own tensors. It belongs to no unit.
    Bridges(u64),
    /// An outermost method returns this many bytes. It belongs to no unit.
    Returns(u64),
}

/// Receives each event of a measurement, with the unit's index in the plan.
pub(crate) type Observer = Box<dyn FnMut(usize, Event) + Send>;

impl Model {
    pub fn new<'t>(outline: Outline, resident: impl Iterator<Item = &'t Tensor>) -> Self {
        Self {
            id: copies::begin_model(),
            units: outline.units,
            is_spread: outline.devices.len() > 1,
            devices: outline.devices,
            first_device: outline.first_device,
            line: outline.line,
            leaves_results: outline.leaves_results,
            draws: outline.draws,
            storages: resident
                .map(Watch::new)
                .map(|watch| (watch.address(), watch))
                .collect(),
            deferred: Deferred::default(),
            shared: Mutex::default(),
            events: outline.observer.map(Mutex::new),
        }
    }

    /// Whether a tensor is all of one of its weights or tables, whose copy is worth keeping from pass to pass.
    pub(super) fn owns(&self, tensor: &Tensor) -> bool {
        self.stores(tensor) && stored_elements(tensor) <= Some(tensor.elem_count())
    }

    /// Whether a tensor is one of its weights or tables, or a view of one.
    pub(super) fn stores(&self, tensor: &Tensor) -> bool {
        self.storages.contains_key(&storage_address(tensor))
    }

    /// Several passes' worth of calls, since a unit may be called more than once in each.
    pub(super) fn across_passes(&self) -> Keep {
        Keep::Calls(8 * self.units as u64)
    }

    pub(super) fn computes_on_cpu(&self) -> bool {
        self.devices.iter().any(Device::is_cpu)
    }

    /// Whether it computes on both the CPU and a GPU.
    pub(super) fn is_mixed(&self) -> bool {
        self.is_spread && self.computes_on_cpu()
    }

    pub(super) fn is_observed(&self) -> bool {
        self.events.is_some()
    }

    pub(super) fn report(&self, unit: usize, event: Event) {
        self.events
            .iter()
            .for_each(|observer| lock(observer)(unit, event));
    }

    /// Makes passes fail once one of these is written, for as long as they are held.
    pub fn guard_shared(&self, tensors: &Arc<SharedTensors>) {
        let mut all = lock(&self.shared);
        all.retain(|tensors| tensors.strong_count() > 0);
        all.push(Arc::downgrade(tensors));
    }

    pub(super) fn check_shared(&self) -> Result<()> {
        // The oldest has seen every write that the others have.
        let oldest = lock(&self.shared).iter().find_map(Weak::upgrade);
        let mut tensors = oldest.iter().flat_map(|tensors| tensors.iter());
        match tensors.find(|(_, watch)| watch.is_written()) {
            None => Ok(()),
            Some((path, _)) => bail!(
                "`{path}` was written in place, but all requests share it, since several fields hold it: give each \
                 layer a buffer of its own, make it at the first call, or pass it as an argument"
            ),
        }
    }

    /// Lets the caller's own handles use what the pass has made. The host does not wait.
    pub(super) fn end_pass(&self) {
        // A GPU that fails here fails its next operation too.
        drop(self.devices.iter().try_for_each(make_callers_wait));
    }

    /// Puts the pass after the work of the caller's own handles, whose freed memory it may be given.
    pub(super) fn begin_pass(&self) -> Result<()> {
        copies::check_stand_ins()?;
        end_needless_tracking();
        self.devices.iter().try_for_each(wait_for_callers)
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        copies::end_model(self.id);
    }
}
