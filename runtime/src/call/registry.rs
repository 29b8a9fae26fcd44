//! Finds the loaded unit that a callee is, from one of its tensors.
//!
//! Models are the user's own types, with no room for a handle, so the link is a table keyed by `TensorId`.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, LazyLock, Mutex, RwLock};

use candle_core::{Device, Error, Result, Tensor, TensorId};

use super::copies::Copies;
use super::{frame, observer};
use crate::offload::{Lease, Streamer};
use crate::sync::{lock, read, write};
use crate::transfer::transfer;
use crate::visit::Identity;

static UNITS: LazyLock<RwLock<HashMap<TensorId, Arc<Unit>>>> = LazyLock::new(RwLock::default);

/// The units that show no tensor, by their closures.
static BLIND: LazyLock<RwLock<HashMap<Identity, Blind>>> = LazyLock::new(RwLock::default);

type Blind = (Arc<Unit>, Device);

/// What a call can recognise a unit by.
pub(crate) enum Marks {
    /// The tensors that only it holds.
    Tensors(Vec<TensorId>),
    /// Its closures, with the device that they cannot show.
    Closures(Vec<Identity>, Device),
}

/// A place in a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Position {
    pub index: usize,
    pub len: usize,
}

/// Where a unit's weights are between calls.
pub(crate) enum Home {
    Resident,
    /// They are streamed in; the number is the unit's among the streamer's.
    Offloaded(Arc<Streamer>, usize),
    /// They were offloaded, and the loaded model that could read them has been dropped.
    Gone,
}

/// One unit of a loaded model.
pub(crate) struct Unit {
    /// Its number in the plan.
    pub index: usize,
    pub position: Option<Position>,
    pub home: Home,
    pub model: Arc<Model>,
}

impl Unit {
    pub(super) fn enter(&self) -> Result<Option<Lease>> {
        observer::notify(self.index, observer::Moment::Enter);
        self.model.count_call()?;
        match &self.home {
            Home::Resident => Ok(None),
            Home::Offloaded(streamer, unit) => streamer.lease(*unit).map(Some),
            Home::Gone => Err(Error::Msg(
                "this layer is offloaded, and the `Loaded` value that streams its weights was dropped: \
                 keep that alive as long as any clone of the model"
                    .into(),
            )),
        }
    }

    pub(super) fn leave(&self) {
        observer::notify(self.index, observer::Moment::Leave);
    }
}

/// What the units of one model share.
#[derive(Default)]
pub(crate) struct Model {
    units: usize,
    buffers: HashSet<TensorId>,
    mirrors: Vec<Mirror>,
    copies: Mutex<Copies>,
}

/// The copy of a tied variable on a second device. Gradients flow back through it to the one variable.
pub(crate) struct Mirror {
    pub source: Tensor,
    pub copy: Tensor,
}

impl Model {
    pub fn new(units: usize, buffers: HashSet<TensorId>, mirrors: Vec<Mirror>) -> Self {
        Self {
            units,
            buffers,
            mirrors,
            copies: Mutex::default(),
        }
    }

    /// Whether the tensor is a table that the constructor computed, whose copies can outlive a pass.
    pub(super) fn is_buffer(&self, tensor: &Tensor) -> bool {
        self.buffers.contains(&tensor.id())
    }

    pub(super) fn copy(&self, tensor: &Tensor, device: &Device) -> Result<Tensor> {
        lock(&self.copies).get(tensor, device, true)
    }

    fn count_call(&self) -> Result<()> {
        // Several passes' worth, since a unit may be called more than once in each.
        lock(&self.copies).count_call(8 * self.units as u64);
        if !self.mirrors.is_empty() && frame::is_first_call(std::ptr::from_ref(self).addr()) {
            for Mirror { source, copy } in &self.mirrors {
                copy.slice_set(
                    &transfer(&source.detach().contiguous()?, copy.device())?,
                    0,
                    0,
                )?;
            }
        }
        Ok(())
    }
}

pub(super) fn unit_of(tensor: &Tensor) -> Option<Arc<Unit>> {
    read(&UNITS).get(&tensor.id()).cloned()
}

pub(crate) fn blind_unit_of(closure: Identity) -> Option<Blind> {
    read(&BLIND).get(&closure).cloned()
}

/// Keeps a model's units in the tables until it is dropped.
#[derive(Default)]
pub(crate) struct Registration {
    tensors: Vec<TensorId>,
    closures: Vec<Identity>,
}

impl Registration {
    pub fn new(units: Vec<(Unit, Marks)>) -> Self {
        let mut all = Self::default();
        for (unit, marks) in units {
            let unit = Arc::new(unit);
            match marks {
                Marks::Tensors(ids) => {
                    write(&UNITS).extend(ids.iter().map(|id| (*id, unit.clone())));
                    all.tensors.extend(ids);
                }
                Marks::Closures(ids, device) => {
                    write(&BLIND)
                        .extend(ids.iter().map(|id| (*id, (unit.clone(), device.clone()))));
                    all.closures.extend(ids);
                }
            }
        }
        all
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        write(&BLIND).retain(|id, _| !self.closures.contains(id));
        // A clone of the model may live on. Its offloaded layers must fail, not run on stale buffers.
        let gone = Arc::new(Unit {
            index: 0,
            position: None,
            home: Home::Gone,
            model: Arc::default(),
        });
        let mut table = write(&UNITS);
        let removed: Vec<_> = self
            .tensors
            .iter()
            .filter_map(|id| table.remove_entry(id))
            .collect();
        let offloaded = removed
            .iter()
            .filter(|(_, unit)| matches!(unit.home, Home::Offloaded(..)));
        table.extend(offloaded.map(|(id, _)| (*id, gone.clone())));
        drop(table);
    }
}
