//! Finds where the receiver of a routed call runs.

use std::sync::Arc;

use candle_core::quantized::QTensor;
use candle_core::{Device, Error, Tensor};

use super::apart::{Finder, Site};
use super::mismatch::Doubt;
use super::registry::{LoadedUnit, Mark, unit_of};
use super::tenant::settle_cells;
use super::{chunks, pass};
use crate::Shardable;
use crate::copies::{are_arguments_kept, note_reach};
use crate::hardware::is_same_stream;
use crate::visit::{Identity, Node, Visitor, identity, tensors_of};

/// The device and the unit of a routed call's receiver. Both are unset unless the receiver is a whole child, or a part
/// of one.
#[derive(Default)]
pub struct Callee {
    pub(super) device: Option<Device>,
    pub(super) unit: Option<Arc<LoadedUnit>>,
    /// The unit that it is a part of, where it shows no tensor or is itself split.
    pub(super) around: Option<Arc<LoadedUnit>>,
    pub(super) is_whole: bool,
    pub(super) doubt: Option<Doubt>,
    /// Its tensors, if it is a tied head that may run on a side.
    weights: Vec<Tensor>,
}

impl Callee {
    /// Locates the receiver of a call that is about to be made, and moves the tensors in its cells to its device.
    pub(crate) fn of<T: Shardable + ?Sized>(receiver: &T) -> Self {
        let mut callee = Self::shown_by(receiver);
        match &callee.unit {
            // Units on different devices may share a lock since loading, so each call fetches the lock's tensors.
            Some(unit) if unit.model.is_spread => {
                let held = settle_cells(receiver, &unit.device);
                callee.doubt = held.map(Doubt::Held).or(callee.doubt);
            }
            None if callee.device.is_none() => {
                if let Some(span) = pass::span_around(receiver.__addresses()) {
                    (callee.device, callee.around) = (Some(span.device), span.unit);
                }
            }
            _ => {}
        }
        if callee.unit.as_ref().is_some_and(|unit| unit.may_run_aside) && chunks::is_ahead() {
            callee.weights = tensors_of(receiver);
        }
        if callee.is_whole && are_arguments_kept() {
            receiver.__visit(&mut Reach);
        }
        callee
    }

    /// Locates a receiver that is not `Shardable`. Such a value is a child only if it is in an opaque field.
    pub(crate) fn of_opaque<T: ?Sized>(receiver: &T) -> Self {
        let unit = unit_of(Mark::Hidden(identity(receiver)));
        if unit.is_some() && are_arguments_kept() {
            note_reach(None);
        }
        Self {
            device: unit.as_ref().map(|unit| unit.device.clone()),
            around: None,
            weights: Vec::new(),
            is_whole: unit.is_some(),
            doubt: unit.is_some().then_some(Doubt::KnownByAddress),
            unit,
        }
    }

    fn shown_by<T: Shardable + ?Sized>(receiver: &T) -> Self {
        let mut search = Search::default();
        receiver.__visit(&mut search);
        let shown = search.finder.take();
        let doubt = (search.hides && shown.unit.is_none()).then_some(match search.hidden {
            Some(_) => Doubt::KnownByAddress,
            None => Doubt::Unknown,
        });
        let unit = shown.unit.or(search.hidden);
        Self {
            device: unit
                .as_ref()
                .map(|unit| unit.device.clone())
                .or(shown.device),
            unit,
            is_whole: search.is_whole,
            doubt,
            ..Self::default()
        }
    }

    /// Whether it is a part of a whole value that has not been placed apart from it.
    pub(super) fn is_part_of(&self, host: &Site) -> bool {
        match (&self.unit, self.device.as_ref().zip(host.device.as_ref())) {
            (Some(unit), _) => host.unit.as_ref().is_some_and(|own| Arc::ptr_eq(own, unit)),
            (None, devices) => devices.is_none_or(|(own, hosts)| is_same_stream(own, hosts)),
        }
    }

    /// This one, for a call of `Module::forward`. A `Linear` then computes only where its input is.
    pub fn forwards(mut self) -> Self {
        if let Some(unit) = self.unit.as_ref().filter(|_| !self.weights.is_empty()) {
            self.device = chunks::side_for(&self.weights, &unit.device).or(self.device);
        }
        self
    }

    /// This one, or the device of a tensor that is being indexed.
    pub fn or_indexed(self, device: Option<&Device>) -> Self {
        Self {
            device: self.device.or_else(|| device.cloned()),
            ..self
        }
    }

    /// This one if it is a child, else the other.
    pub fn or(self, other: Self) -> Self {
        if self.device.is_some() { self } else { other }
    }
}

/// The device of a whole child, to bridge the arguments of a call that `#[shardable]` does not route.
///
/// ```
/// # use candle_core::{Module, Result, Tensor};
/// fn project(head: &candle_nn::Linear, x: &Tensor) -> Result<Tensor> {
///     head.forward(&shardable::transfer(x, &shardable::device_of(head)?)?)
/// }
/// ```
///
/// It is an error if the child is split, or shows no tensor and no device.
pub fn device_of<T: Shardable + ?Sized>(child: &T) -> candle_core::Result<Device> {
    Callee::shown_by(child).device.ok_or_else(|| {
        let name = std::any::type_name::<T>();
        Error::Msg(format!("`{name}` has no one device, since it is split or shows no tensor: call it with no bridge"))
    })
}

/// The device of a child in an opaque field. Only the loader records that device, so for a model that no loader built
/// this returns `otherwise`.
pub fn device_of_opaque<T>(child: &T, otherwise: &Device) -> Device {
    (Callee::of_opaque(child).device).unwrap_or_else(|| otherwise.clone())
}

/// Looks into a receiver if it is whole, until its unit is known.
#[derive(Default)]
struct Search {
    finder: Finder,
    is_whole: bool,
    /// The unit that a closure belongs to. It counts only if no tensor is known.
    hidden: Option<Arc<LoadedUnit>>,
    hides: bool,
}

impl Visitor for Search {
    fn enter(&mut self, node: Node<'_>) -> bool {
        self.is_whole |= node.is_whole();
        let descends = !self.finder.has_unit() && (self.finder.is_inside() || node.is_whole());
        if descends {
            self.finder.enter(node);
        }
        descends
    }

    fn leave(&mut self) {
        self.finder.leave();
    }

    fn tensor(&mut self, tensor: &Tensor) {
        self.finder.tensor(tensor);
    }

    fn quantized(&mut self, tensor: &QTensor) {
        self.finder.quantized(tensor);
    }

    fn device(&mut self, device: &Device) {
        self.finder.device(device);
    }

    fn opaque(&mut self, identity: Option<Identity>) {
        self.hides |= identity.is_some();
        if self.hidden.is_none() {
            self.hidden = identity.map(Mark::Hidden).and_then(unit_of);
        }
    }
}

/// Notes the copies of earlier arguments that a callee may have kept.
struct Reach;

impl Visitor for Reach {
    fn tensor(&mut self, tensor: &Tensor) {
        // What was loaded is no such copy, and to look at an offloaded weight would bring it in.
        if unit_of(Mark::Tensor(tensor.id())).is_none() {
            note_reach(Some(tensor));
        }
    }

    fn opaque(&mut self, _: Option<Identity>) {
        note_reach(None);
    }

    fn held(&mut self, _: &'static str) {
        note_reach(None);
    }
}
