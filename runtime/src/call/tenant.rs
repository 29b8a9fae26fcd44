//! Moves the tensors that a unit has gained since loading to the unit's device.

use candle_core::{Device, Error, Tensor};

use super::pass;
use crate::Shardable;
use crate::copies::{Request, relocate};
use crate::traits::addresses_of;
use crate::transfer::is_on;
use crate::visit::{Node, Visitor};

/// Moves a value that has just been stored in a field of a child to that child's device.
pub(crate) fn settle_stored<T: Shardable + ?Sized>(field: &mut T) {
    if let Some(span) = pass::span_around(addresses_of(field)) {
        field.__visit_mut(&mut Tenant::new(&span.device, false));
    }
}

/// Moves the tensors in a value's cells, and returns the type of a cell that could not be opened.
pub(super) fn settle_cells<T: Shardable + ?Sized>(
    value: &T,
    device: &Device,
) -> Option<&'static str> {
    let mut tenant = Tenant::new(device, true);
    value.__visit(&mut tenant);
    tenant.held
}

struct Tenant<'a> {
    device: &'a Device,
    /// Whether tensors on the CPU are left there, since a layer may keep them there on purpose.
    leaves_host: bool,
    /// The type of a cell that could not be opened.
    held: Option<&'static str>,
    wanted: usize,
}

impl<'a> Tenant<'a> {
    fn new(device: &'a Device, leaves_host: bool) -> Self {
        Self {
            device,
            leaves_host,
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
        pass::defer(error);
    }
}
