//! Finds where the receiver of a routed call runs.

use std::sync::Arc;

use candle_core::quantized::QTensor;
use candle_core::{Device, Error, Tensor};

use super::apart::Apart;
use super::mismatch::Doubt;
use super::registry::{LoadedUnit, Mark, unit_of, unit_with};
use super::surroundings::Span;
use super::{chunks, frame};
use crate::Shardable;
use crate::copies::{Request, are_arguments_kept, note_reach, relocate};
use crate::traits::addresses_of;
use crate::transfer::is_on;
use crate::visit::{Identity, Node, Role, Visitor, identity, tensors_of};
use crate::weights::Mapped;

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
    pub(super) fn of<T: Shardable + ?Sized>(receiver: &T) -> Self {
        let mut callee = Self::shown_by(receiver);
        match &callee.unit {
            // Units on different devices may share a lock since loading, so each call fetches the lock's tensors.
            Some(unit) if unit.model.is_spread => {
                let mut tenant = Tenant::of_cells(&unit.device);
                receiver.__visit(&mut tenant);
                callee.doubt = tenant.held.map(Doubt::Held).or(callee.doubt);
            }
            None if callee.device.is_none() => {
                if let Some(span) = frame::span_around(receiver.__addresses()) {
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
    pub(super) fn of_opaque<T: ?Sized>(receiver: &T) -> Self {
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
        let Search {
            mut callee,
            hidden,
            hides,
            device_apart,
            ..
        } = search;
        callee.device = callee.device.or(device_apart);
        if hides && callee.unit.is_none() {
            callee.doubt = Some(
                hidden
                    .as_ref()
                    .map_or(Doubt::Unknown, |_| Doubt::KnownByAddress),
            );
        }
        callee.unit = callee.unit.or(hidden);
        if let Some(unit) = &callee.unit {
            callee.device = Some(unit.device.clone());
        }
        callee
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

/// Moves a value that has just been stored in a field of a child to that child's device.
pub(super) fn settle_stored<T: Shardable + ?Sized>(field: &mut T) {
    if let Some(Span { device, .. }) = frame::span_around(addresses_of(field)) {
        field.__visit_mut(&mut Tenant {
            device: &device,
            leaves_host: false,
            held: None,
            wanted: 0,
        });
    }
}

/// The device of a value's first tensor.
pub(super) fn first_device(value: &impl Shardable) -> Option<Device> {
    struct First(Option<Device>);
    impl Visitor for First {
        fn enter(&mut self, _: Node<'_>) -> bool {
            self.0.is_none()
        }

        fn tensor(&mut self, tensor: &Tensor) {
            self.0.get_or_insert_with(|| tensor.device().clone());
        }
    }
    let mut first = First(None);
    value.__visit(&mut first);
    first.0
}

/// Finds the device of a whole value, and the loaded unit that it is.
#[derive(Default)]
struct Search {
    callee: Callee,
    /// The unit that a closure belongs to. It counts only if no tensor is known.
    hidden: Option<Arc<LoadedUnit>>,
    hides: bool,
    /// The name of the whole value's type.
    whole: &'static str,
    depth: usize,
    apart: Apart,
    /// The first device in a field that is declared `apart`. It counts only if there is no other.
    device_apart: Option<Device>,
}

impl Search {
    fn recognise(&mut self, unit: Option<Arc<LoadedUnit>>) {
        self.callee.unit = unit.map(|unit| self.apart.receiver_of(unit));
    }
}

impl Visitor for Search {
    fn enter(&mut self, node: Node<'_>) -> bool {
        let is_whole = matches!(node, Node::Type(_, Role::Whole | Role::Undeclared));
        let descend = self.callee.unit.is_none() && (self.depth > 0 || is_whole);
        self.callee.is_whole |= is_whole;
        if let (Node::Type(name, _), 0) = (node, self.depth) {
            self.whole = name;
        }
        if descend {
            self.apart.enter(node);
        }
        self.depth += usize::from(descend);
        descend
    }

    fn leave(&mut self) {
        self.depth -= 1;
        self.apart.leave();
    }

    fn tensor(&mut self, tensor: &Tensor) {
        if self.depth > 0 && self.callee.unit.is_none() {
            self.device(tensor.device());
            self.recognise(unit_with(tensor, self.whole));
        }
    }

    fn quantized(&mut self, tensor: &QTensor) {
        match self
            .apart
            .is_inside()
            .then(|| Mapped::behind(tensor))
            .flatten()
        {
            Some(weight) => self.recognise(unit_of(Mark::InFile(weight.identity()))),
            None => self.device(&tensor.device()),
        }
    }

    fn opaque(&mut self, identity: Option<Identity>) {
        self.hides |= identity.is_some();
        if self.hidden.is_none() {
            self.hidden = identity.map(Mark::Hidden).and_then(unit_of);
        }
    }

    fn device(&mut self, device: &Device) {
        if self.depth > 0 {
            let first = match self.apart.is_inside() {
                true => &mut self.device_apart,
                false => &mut self.callee.device,
            };
            first.get_or_insert_with(|| device.clone());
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

/// Moves what a unit has gained since loading to the unit's device.
struct Tenant<'a> {
    device: &'a Device,
    /// Whether tensors on the CPU are left there, since a layer may keep them there on purpose.
    leaves_host: bool,
    /// The type of a cell that could not be opened.
    held: Option<&'static str>,
    wanted: usize,
}

impl<'a> Tenant<'a> {
    /// For a read-only walk, in which only the contents of cells can be changed.
    fn of_cells(device: &'a Device) -> Self {
        Self {
            device,
            leaves_host: true,
            held: None,
            wanted: 0,
        }
    }

    fn is_astray(&self, tensor: &Tensor) -> bool {
        !(is_on(tensor, self.device) || (self.leaves_host && tensor.device().is_cpu()))
    }
}

impl Visitor for Tenant<'_> {
    /// A child that may live elsewhere fetches its own tensors when it is called.
    fn enter(&mut self, node: Node<'_>) -> bool {
        !(self.leaves_host && matches!(node, Node::Apart(_)))
    }

    fn tensor(&mut self, tensor: &Tensor) {
        self.wanted += usize::from(self.is_astray(tensor));
    }

    fn tensor_mut(&mut self, tensor: &mut Tensor) {
        if self.is_astray(tensor) {
            let place = || "a tensor that a layer holds".into();
            match relocate(tensor, &Request::to(self.device, &place)) {
                Ok(moved) => *tensor = moved,
                Err(error) => self.fail(error),
            }
        }
    }

    fn destination(&self) -> Option<Device> {
        Some(self.device.clone())
    }

    fn held(&mut self, cell: &'static str) {
        self.held = Some(cell);
    }

    fn edits(&self) -> bool {
        true
    }

    fn may_copy_state(&self) -> bool {
        false
    }

    fn wanted(&self) -> usize {
        self.wanted
    }

    fn fail(&mut self, error: Error) {
        frame::defer(error);
    }
}
