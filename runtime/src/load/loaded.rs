//! A model in place.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use candle_core::{Device, Var};
use shardable_planner::Plan;

use super::baseline::Baseline;
use super::placement::PlannedDevices;
use super::reserved::Reservation;
use crate::call::registry::Registration;
use crate::hardware::release_freed_memory;
use crate::held::Holdings;
use crate::nn::Lora;
use crate::replaced::Watched;
use crate::survey::device_of_first_unit;
use crate::visit::Visitor;
use crate::weights::Source;
use crate::{Shardable, copies};

/// A loaded model. It derefs to the model, also mutably.
///
/// This wrapper prefetches offloaded weights and records the device of each closure, so keep it alive as long as any
/// clone of the model.
///
/// ```no_run
/// use candle_core::{DType, Module, Tensor};
/// # let construct = |vb: candle_nn::VarBuilder| candle_nn::linear(8, 8, vb);
///
/// let model = shardable::Loader::open("my-model")?.load(construct)?;
/// println!("{}", model.plan());
/// let input = Tensor::ones((1, 8), DType::F32, model.input_device())?;
/// let output = model.forward(&input)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Loaded<M> {
    pub(super) placement: Arc<PlannedDevices>,
    /// Boxed, because a part that hides its weights is known by its address.
    pub(super) model: Box<M>,
    /// Walks the model, so that the methods here need no bound on `M`.
    pub(super) visit: fn(&M, &mut dyn Visitor),
    pub(super) variables: Vec<(String, Var)>,
    pub(super) offloaded: Option<Watched>,
    pub(crate) origin: Origin,
    pub(super) _reservation: Arc<Reservation>,
    pub(super) _registration: Registration,
    pub(super) _release: Release,
}

/// Empties the GPUs' pools after the model is dropped, so that other programs can use the memory.
pub(super) struct Release(pub Arc<PlannedDevices>);

impl Drop for Release {
    fn drop(&mut self) {
        drop(release_freed_memory(
            self.0.devices().map(|(_, device)| device),
        ));
    }
}

impl<M> Loaded<M> {
    /// Where each unit is.
    pub fn plan(&self) -> &Plan {
        &self.placement.plan
    }

    /// The device of the first unit. Inputs that are made there need no copy.
    pub fn input_device(&self) -> &Device {
        self.placement.device(0)
    }

    /// The device that runs a child, such as `&model.layers[3]`: that of its first unit if it is split.
    ///
    /// It is `None` if the child holds no tensor and no device, and so runs wherever its input is.
    pub fn device_of(&self, child: &(impl Shardable + ?Sized)) -> Option<Device> {
        device_of_first_unit(child)
    }

    /// Drops a value that holds tensors of your own `Device::new_cuda` handle, on a thread that may have used no GPU.
    ///
    /// candle cannot free those there. What the model made, such as a cache, needs only a plain `drop`.
    pub fn free<T>(&self, value: T) -> Result<(), crate::Error> {
        let waited = self.placement.synchronize();
        drop(value);
        Ok(waited?)
    }

    /// The parameters that [`Loader::trainable`](crate::Loader::trainable) chose, for an optimizer.
    pub fn vars(&self) -> Vec<Var> {
        self.variables
            .iter()
            .map(|(_, variable)| variable.clone())
            .collect()
    }

    /// Those parameters with their checkpoint names.
    pub fn named_vars(&self) -> impl Iterator<Item = (&str, &Var)> {
        self.variables
            .iter()
            .map(|(name, variable)| (name.as_str(), variable))
    }

    pub(crate) fn holdings(&self) -> Holdings {
        Holdings::of("", |visitor| (self.visit)(&self.model, visitor))
    }

    /// Carries writes to copies, and offloads what has replaced offloaded weights since the model was lent mutably.
    pub(crate) fn catch_up(&self) {
        copies::catch_up();
        if let Some(offloaded) = &self.offloaded {
            offloaded.catch_up(&|visitor| (self.visit)(&self.model, visitor));
        }
    }
}

impl<M> Drop for Loaded<M> {
    /// The tensors of a root that is whole can be freed only by a thread that has used their GPU.
    fn drop(&mut self) {
        drop(self.placement.synchronize());
    }
}

impl<M> Deref for Loaded<M> {
    type Target = M;

    fn deref(&self) -> &M {
        self.catch_up();
        &self.model
    }
}

impl<M> DerefMut for Loaded<M> {
    fn deref_mut(&mut self) -> &mut M {
        self.catch_up();
        self.offloaded.iter_mut().for_each(Watched::lend);
        &mut self.model
    }
}

impl<M> fmt::Debug for Loaded<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Loaded<{}>", std::any::type_name::<M>())
    }
}

/// What a model was loaded from.
pub(crate) struct Origin {
    pub source: Source,
    pub lora: Option<Lora>,
    pub baseline: Baseline,
    /// The names of the weights that its constructor asked for.
    pub read: std::collections::BTreeSet<String>,
}
