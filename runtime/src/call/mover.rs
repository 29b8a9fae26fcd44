//! Decides, for each tensor of an argument, whether and how it goes to the callee's device.

use std::sync::Once;

use candle_core::{Device, Error, Result, Tensor};

use super::argument::Arena;
use super::{Call, frame};
use crate::transfer::{is_on, transfer};
use crate::visit::{Node, Visitor};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    /// A plain argument: the callee gets a copy, which later callees on that device share.
    Value,
    /// State that all layers share: each device keeps a copy from one pass to the next.
    Shared,
    /// State that moves for good: the callee's own part, or what is marked `follow`.
    Moved,
    /// A list in state whose parts cannot be matched to layers, so that all of it moves for good.
    Unsure,
}

/// The visitor that sends the arguments of one call.
pub struct Mover<'call> {
    call: &'call Call,
    device: &'call Device,
    mode: Mode,
    outer: Vec<Mode>,
    wanted: usize,
}

impl<'call> Mover<'call> {
    pub(super) fn new(call: &'call Call, device: &'call Device) -> Self {
        Self {
            call,
            device,
            mode: Mode::Value,
            outer: Vec::new(),
            wanted: 0,
        }
    }

    pub(super) fn arena(&self) -> &'call Arena {
        &self.call.arena
    }

    pub(super) fn as_state(&mut self, walk: impl FnOnce(&mut Self)) {
        let outer = std::mem::replace(&mut self.mode, Mode::Shared);
        walk(self);
        self.mode = outer;
    }

    fn moved(&self, tensor: &Tensor) -> Result<Tensor> {
        let model = self.call.callee.unit.as_ref().map(|unit| &unit.model);
        match (self.mode, model) {
            // An optimizer changes a variable in place, so a kept copy would go stale.
            _ if tensor.is_variable() => transfer(tensor, self.device),
            (Mode::Value, Some(model)) if model.is_buffer(tensor) => {
                model.copy(tensor, self.device)
            }
            (Mode::Value, _) => frame::copy(tensor, self.device),
            (Mode::Shared, Some(model)) => model.copy(tensor, self.device),
            (Mode::Unsure, Some(_)) => {
                static WARNING: Once = Once::new();
                WARNING.call_once(|| {
                    eprintln!(
                        "warning: shardable moves a whole list of `&mut` state at each change of device, because it \
                         does not have one element per layer; mark its field `#[shard(follow)]` if that is meant"
                    );
                });
                transfer(tensor, self.device)
            }
            _ => transfer(tensor, self.device),
        }
    }

    fn refuse_offloaded_training(&mut self, tensor: &Tensor) {
        if self.call.lease.is_some() && tensor.track_op() {
            self.fail(Error::Msg(
                "gradients cannot pass through an offloaded layer, whose weights are gone by the backward pass: \
                 detach the input, or give the model enough memory to stay resident"
                    .into(),
            ));
        }
    }
}

impl Visitor for Mover<'_> {
    fn enter(&mut self, node: Node<'_>) -> bool {
        let position = self
            .call
            .callee
            .unit
            .as_ref()
            .and_then(|unit| unit.position);
        let inner = match (self.mode, node) {
            (Mode::Shared, Node::Item { index, len }) => match position {
                Some(own) if own.len == len && own.index != index => return false,
                Some(own) if own.len == len => Mode::Moved,
                _ => Mode::Unsure,
            },
            (Mode::Shared | Mode::Unsure, Node::Follow(Some(_)))
            | (Mode::Shared, Node::Follow(None)) => Mode::Moved,
            (Mode::Value, Node::Cell(_)) => Mode::Shared,
            (mode, _) => mode,
        };
        self.outer.push(std::mem::replace(&mut self.mode, inner));
        true
    }

    fn leave(&mut self) {
        self.mode = self.outer.pop().unwrap_or(Mode::Value);
    }

    fn tensor(&mut self, tensor: &Tensor) {
        self.refuse_offloaded_training(tensor);
        self.wanted += usize::from(!is_on(tensor, self.device));
    }

    fn tensor_mut(&mut self, tensor: &mut Tensor) {
        self.refuse_offloaded_training(tensor);
        if !is_on(tensor, self.device) {
            match self.moved(tensor) {
                Ok(moved) => *tensor = moved,
                Err(error) => self.fail(error),
            }
        }
    }

    fn device(&mut self, device: &Device) {
        self.wanted += usize::from(device.location() != self.device.location());
    }

    fn device_mut(&mut self, device: &mut Device) {
        device.clone_from(self.device);
    }

    fn edits(&self) -> bool {
        true
    }

    fn wanted(&self) -> usize {
        self.wanted
    }

    fn fail(&mut self, error: Error) {
        self.call.fail(error);
    }
}
