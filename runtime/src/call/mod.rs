//! What runs around each routed call.

mod argument;
mod copies;
pub mod dispatch;
mod frame;
mod mover;
pub(crate) mod observer;
mod outcome;
pub(crate) mod registry;

use std::cell::RefCell;
use std::sync::Arc;

use candle_core::{Device, Error, Tensor};

use self::argument::Arena;
pub use self::argument::Argument;
pub use self::frame::Frame;
pub use self::mover::Mover;
use self::registry::Unit;
use crate::Shardable;
use crate::offload::Lease;
use crate::visit::{Identity, Node, Role, Visitor};

/// Where the receiver of a routed call runs. It is empty unless that is a whole child with a device.
#[derive(Default)]
pub struct Callee {
    pub(crate) device: Option<Device>,
    pub(crate) unit: Option<Arc<Unit>>,
}

impl Callee {
    pub(crate) fn of<T: Shardable + ?Sized>(receiver: &T) -> Self {
        let mut search = Search::default();
        receiver.__visit(&mut search);
        match search.blind {
            Some((unit, device)) if search.callee.device.is_none() => Self {
                device: Some(device),
                unit: Some(unit),
            },
            _ => search.callee,
        }
    }

    /// This one if it is a child, else the other.
    pub fn or(self, other: Self) -> Self {
        if self.device.is_some() { self } else { other }
    }

    /// Starts the call, which brings an offloaded child's weights in.
    pub fn begin(self) -> Call {
        let mut call = Call {
            arena: Arena::default(),
            lease: None,
            error: RefCell::new(frame::take_pending()),
            callee: self,
        };
        if call.callee.device.is_some() {
            frame::count_call();
        }
        if let Some(unit) = &call.callee.unit {
            match unit.enter() {
                Ok(lease) => call.lease = lease,
                Err(error) => call.fail(error),
            }
        }
        call
    }
}

/// The device of a whole child, to bridge the arguments of a call that `#[shardable]` does not route.
///
/// ```
/// # use candle_core::{Module, Result, Tensor};
/// fn project(head: &candle_nn::Linear, x: &Tensor) -> Result<Tensor> {
///     head.forward(&x.to_device(&shardable::device_of(head)?)?)
/// }
/// ```
///
/// It is an error if the child is split, or shows no tensor and no device.
pub fn device_of<T: Shardable + ?Sized>(child: &T) -> candle_core::Result<Device> {
    Callee::of(child).device.ok_or_else(|| {
        let name = std::any::type_name::<T>();
        Error::Msg(format!("`{name}` has no one device, since it is split or shows no tensor: call it with no bridge"))
    })
}

/// A routed call in progress.
pub struct Call {
    arena: Arena,
    lease: Option<Lease>,
    error: RefCell<Option<Error>>,
    callee: Callee,
}

impl Call {
    /// Whether the weights and every argument are in place.
    pub fn is_ready(&self) -> bool {
        self.error.borrow().is_none()
    }

    fn fail(&self, error: Error) {
        self.error.borrow_mut().get_or_insert(error);
    }

    fn send<'call, A: Argument<'call>>(&'call self, mut argument: A) -> A {
        if let Some(device) = &self.callee.device
            && self.is_ready()
        {
            argument.send(&mut Mover::new(self, device));
        }
        argument
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if let Some(unit) = &self.callee.unit {
            unit.leave();
        }
    }
}

/// Finds the device of a whole value, and the loaded unit that it is.
#[derive(Default)]
struct Search {
    callee: Callee,
    /// The unit that a closure belongs to. It counts only if nothing shows a device.
    blind: Option<(Arc<Unit>, Device)>,
    depth: usize,
}

impl Visitor for Search {
    fn enter(&mut self, node: Node<'_>) -> bool {
        let is_whole = matches!(node, Node::Type(_, Role::Whole | Role::Undeclared));
        let descend = self.callee.unit.is_none() && (self.depth > 0 || is_whole);
        self.depth += usize::from(descend);
        descend
    }

    fn leave(&mut self) {
        self.depth -= 1;
    }

    fn tensor(&mut self, tensor: &Tensor) {
        if self.depth > 0 && self.callee.unit.is_none() {
            self.device(tensor.device());
            self.callee.unit = registry::unit_of(tensor);
        }
    }

    fn opaque(&mut self, identity: Option<Identity>) {
        if self.blind.is_none() {
            self.blind = identity.and_then(registry::blind_unit_of);
        }
    }

    fn device(&mut self, device: &Device) {
        if self.depth > 0 {
            self.callee.device.get_or_insert_with(|| device.clone());
        }
    }
}
