//! Learns from the arguments of an outermost call on which device its caller works.

use candle_core::{Device, Tensor};

use super::model::Model;
use super::on_host::note_on_host;
use crate::Shardable;
use crate::visit::{Node, Visitor};

/// What the arguments of an outermost call tell of its caller's device.
#[derive(Default)]
pub(super) struct Inputs {
    /// The first GPU of a tensor.
    gpu: Option<Device>,
    has_tensor: bool,
    /// Those on the CPU, until the pass has begun.
    on_cpu: Vec<Tensor>,
    /// The first GPU that is named, or that state is on.
    hint: Option<Device>,
    /// Whether any layer has been given a tensor.
    pub has_computed: bool,
}

impl Inputs {
    pub const NONE: Self = Self {
        gpu: None,
        has_tensor: false,
        on_cpu: Vec::new(),
        hint: None,
        has_computed: false,
    };

    pub fn note<T: Shardable + ?Sized>(&mut self, input: &T, is_state: bool) {
        if !is_state {
            return input.__visit(self);
        }
        if !self.has_tensor && self.hint.is_none() {
            let mut state = Self::NONE;
            input.__visit(&mut state);
            self.hint = state.gpu.or(state.hint);
        }
    }

    /// Notes which inputs are on the CPU by the caller's choice, and not because the model begins there.
    pub fn begin(&mut self, model: Option<&Model>) {
        let on_cpu = std::mem::take(&mut self.on_cpu);
        if model.is_some_and(|model| {
            model.is_mixed() && (self.gpu.is_some() || model.first_device.is_cuda())
        }) {
            on_cpu.iter().for_each(note_on_host);
        }
    }

    pub fn gpus(&self) -> impl Iterator<Item = &Device> {
        self.gpu.iter().chain(&self.hint)
    }

    /// The caller's GPU handle. A method that is given no tensor and computes nothing may be making state where it is
    /// needed, or handing out weights, so it has none.
    pub fn home(&self, model: Option<&Model>) -> Option<Device> {
        let first = || {
            model
                .map(|model| model.first_device.clone())
                .filter(Device::is_cuda)
        };
        match self.has_tensor {
            true => self.gpu.clone(),
            false => self
                .hint
                .clone()
                .or_else(first)
                .filter(|_| self.has_computed),
        }
    }
}

impl Visitor for Inputs {
    /// What is in a cell or has stayed is wherever the last call left it.
    fn enter(&mut self, node: Node<'_>) -> bool {
        !matches!(node, Node::Cell(_) | Node::Stay(_))
    }

    fn tensor(&mut self, tensor: &Tensor) {
        self.has_tensor = true;
        if self.gpu.is_none() && tensor.device().is_cuda() {
            self.gpu = Some(tensor.device().clone());
        } else if tensor.device().is_cpu() {
            self.on_cpu.push(tensor.clone());
        }
    }

    fn device(&mut self, device: &Device) {
        if self.hint.is_none() && device.is_cuda() {
            self.hint = Some(device.clone());
        }
    }
}
