//! What the units of one loaded model share.

use std::collections::HashSet;
use std::sync::Mutex;

use candle_core::{Device, Result, Tensor, TensorId};

use super::copies::Copies;
use super::deferred::Deferred;
use crate::hardware::{make_callers_wait, wait_for_callers};
use crate::sync::lock;
use crate::transfer::transfer;

pub(crate) struct Model {
    units: usize,
    devices: Vec<Device>,
    /// Whether it runs on more than one device.
    pub(super) is_spread: bool,
    buffers: HashSet<TensorId>,
    mirrors: Vec<Mirror>,
    copies: Mutex<Copies>,
    pub(super) deferred: Deferred,
    /// Set while the model is being measured.
    events: Option<Mutex<Observer>>,
}

/// The copy of a tied variable on a second device. Gradients flow back through it to the one variable.
pub(crate) struct Mirror {
    pub source: Tensor,
    pub copy: Tensor,
}

/// A step in a unit's call, as reported to a measurement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Event {
    /// It begins. Its arguments have not been moved.
    Enter,
    /// It is given this many bytes of state that may have to come from other devices.
    Follows(u64),
    /// It has returned.
    Leave,
    /// The call's result is copied, in this many bytes, only so that `Backward` can be reported.
    Marks(u64),
    /// The unit's backward pass begins, or `recompute` calls the unit again for that pass.
    Backward,
}

/// Receives each event of a measurement, with the unit's index in the plan.
pub(crate) type Observer = Box<dyn FnMut(usize, Event) + Send>;

impl Model {
    pub fn new(
        units: usize,
        devices: Vec<Device>,
        buffers: HashSet<TensorId>,
        mirrors: Vec<Mirror>,
        observer: Option<Observer>,
    ) -> Self {
        Self {
            units,
            is_spread: devices.len() > 1,
            devices,
            buffers,
            mirrors,
            copies: Mutex::default(),
            deferred: Deferred::default(),
            events: observer.map(Mutex::new),
        }
    }

    /// Whether the tensor is a table that the constructor computed, whose copies can outlive a pass.
    pub(super) fn is_buffer(&self, tensor: &Tensor) -> bool {
        self.buffers.contains(&tensor.id())
    }

    pub(super) fn copy(&self, tensor: &Tensor, device: &Device) -> Result<Tensor> {
        lock(&self.copies).get(tensor, device)
    }

    pub(super) fn reconcile(&self, tensor: &Tensor) -> Result<bool> {
        lock(&self.copies).reconcile(tensor)
    }

    pub(super) fn count_call(&self) {
        self.deferred.begin_call();
        // Several passes' worth, since a unit may be called more than once in each.
        lock(&self.copies).count_call(8 * self.units as u64);
    }

    pub(super) fn is_observed(&self) -> bool {
        self.events.is_some()
    }

    pub(super) fn report(&self, unit: usize, event: Event) {
        self.events
            .iter()
            .for_each(|observer| lock(observer)(unit, event));
    }

    /// Lets the caller's own handles use what the pass has made. The host does not wait.
    pub(super) fn end_pass(&self) {
        // A GPU that fails here fails its next operation too.
        drop(self.devices.iter().try_for_each(make_callers_wait));
    }

    /// Puts the pass after the work of the caller's own handles, whose freed memory it may be given. It also gives the
    /// copies of variables the optimizer's latest step.
    pub(super) fn begin_pass(&self) -> Result<()> {
        self.devices.iter().try_for_each(wait_for_callers)?;
        for Mirror { source, copy } in &self.mirrors {
            copy.slice_set(
                &transfer(&source.detach().contiguous()?, copy.device())?,
                0,
                0,
            )?;
        }
        Ok(())
    }
}
