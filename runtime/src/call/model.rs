//! What the units of one loaded model share.

use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::ThreadId;

use candle_core::{Device, Result, Tensor, TensorId};

use super::copies::Copies;
use super::deferred::Deferred;
use crate::hardware::wait_for;
use crate::sync::lock;
use crate::transfer::{meet_all, transfer};

pub(crate) struct Model {
    units: usize,
    gpus: Vec<Device>,
    /// Whether it runs on more than one device.
    pub(super) is_spread: bool,
    buffers: HashSet<TensorId>,
    mirrors: Vec<Mirror>,
    copies: Mutex<Copies>,
    pub(super) deferred: Deferred,
    loaded_by: ThreadId,
    has_other_threads: AtomicBool,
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
            gpus: devices.into_iter().filter(Device::is_cuda).collect(),
            buffers,
            mirrors,
            copies: Mutex::default(),
            deferred: Deferred::default(),
            loaded_by: std::thread::current().id(),
            has_other_threads: AtomicBool::new(false),
            events: observer.map(Mutex::new),
        }
    }

    /// Whether the tensor is a table that the constructor computed, whose copies can outlive a pass.
    pub(super) fn is_buffer(&self, tensor: &Tensor) -> bool {
        self.buffers.contains(&tensor.id())
    }

    pub(super) fn copy(&self, tensor: &Tensor, device: &Device) -> Result<Tensor> {
        lock(&self.copies).get(tensor, device, true)
    }

    pub(super) fn reconcile(&self, tensor: &Tensor) -> Result<bool> {
        lock(&self.copies).reconcile(tensor)
    }

    pub(super) fn count_call(&self) {
        if self.is_spread {
            self.deferred.forget_spent();
        }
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

    /// Makes every GPU wait for all the work of the pass, so that caches and outputs can be dropped in any order. This
    /// is needed because cudarc frees a buffer on the stream of whichever GPU the thread last used.
    pub(crate) fn end_pass(&self) {
        // A GPU that fails here fails its next operation too.
        drop(if self.has_other_threads.load(Ordering::Relaxed) {
            // They may be used or dropped on another thread next.
            self.gpus.iter().try_for_each(Device::synchronize)
        } else {
            meet_all(&self.gpus)
        });
    }

    pub(super) fn begin_pass(&self) -> Result<()> {
        // Each thread has its own streams, and any argument may hold another's unfinished work.
        if !self.gpus.is_empty() && std::thread::current().id() != self.loaded_by {
            self.has_other_threads.store(true, Ordering::Relaxed);
        }
        if self.has_other_threads.load(Ordering::Relaxed) {
            self.gpus.iter().try_for_each(wait_for)?;
        }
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
