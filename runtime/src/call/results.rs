//! Brings what an outermost call gives back to where its inputs came from, so that its caller sees one GPU.

use candle_core::{Device, Error, Result, Tensor};

use super::frame::lender_of;
use super::model::Model;
use super::views::Views;
use super::{chunks, line};
use crate::Shardable;
use crate::copies::{hand_over, is_alone, note_on_host, note_replaced};
use crate::transfer::{copy_to, is_on};
use crate::visit::{Node, Visitor};

/// What the arguments of an outermost call tell of its caller's device.
#[derive(Clone, Default)]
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
    pub fn home(self, model: Option<&Model>) -> Option<Device> {
        let first = || {
            model
                .map(|model| model.first_device.clone())
                .filter(Device::is_cuda)
        };
        match self.has_tensor {
            true => self.gpu,
            false => self.hint.or_else(first).filter(|_| self.has_computed),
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

/// Moves the tensors of a result, or of a `&mut` argument, to the caller's handle.
pub(super) fn hand_back<T: Shardable + ?Sized>(
    result: &mut T,
    home: &Device,
    model: Option<&Model>,
    is_argument: bool,
) -> Result<()> {
    let mut visitor = HandBack {
        home,
        model,
        is_argument,
        views: Views::default(),
        wanted: 0,
        outcome: Ok(()),
    };
    result.__visit(&mut visitor);
    if visitor.wanted > 0 {
        line::before_going_back()?;
    }
    result.__visit_mut(&mut visitor);
    visitor.outcome
}

/// A tensor of the result of a child on `device`, as its host gets it. What the child has put elsewhere stays there.
pub(super) fn come_back(tensor: &Tensor, device: &Device, home: &Device) -> Result<Tensor> {
    if !is_on(tensor, device) || is_on(tensor, home) {
        Ok(tensor.clone())
    } else if is_alone(tensor) {
        copy_to(tensor, home)
    } else {
        hand_over(tensor, home, None, "the result of a child")
    }
}

/// Caches, cells and the fields that say so are state, which the next call takes where it is.
fn is_state(node: Node<'_>) -> bool {
    matches!(
        node,
        Node::Follow(_) | Node::FollowReads(_) | Node::Stay(_) | Node::Cell(_)
    )
}

struct HandBack<'a> {
    home: &'a Device,
    model: Option<&'a Model>,
    /// Whether this is a `&mut` argument, and no result.
    is_argument: bool,
    /// The tensors that are to move.
    views: Views,
    wanted: usize,
    outcome: Result<()>,
}

impl HandBack<'_> {
    fn is_away(&self, tensor: &Tensor) -> bool {
        let is_due = match tensor.device() {
            // Two handles of one GPU mix, so a tensor that stayed on the model's would race with the caller's.
            device if device.location() == self.home.location() => true,
            _ if self.model.is_some_and(|model| model.leaves_results) => false,
            // Unless a layer computes there, the method has put it there.
            Device::Cpu => self.model.is_some_and(Model::computes_on_cpu),
            _ => true,
        };
        // A variable is handed out for an optimizer, which needs that very one.
        is_due && !is_on(tensor, self.home) && !tensor.is_variable()
    }
}

impl Visitor for HandBack<'_> {
    fn enter(&mut self, node: Node<'_>) -> bool {
        match node {
            // A list may have each layer's part, whereas what follows the layers goes to the first one next.
            Node::Item { .. } | Node::Entry(_) => !self.is_argument,
            Node::Follow(Some(_)) => self.is_argument,
            _ => !is_state(node),
        }
    }

    /// What a reference points to is the model's own.
    fn follows_references(&self) -> bool {
        false
    }

    fn may_copy_state(&self) -> bool {
        false
    }

    fn tensor(&mut self, tensor: &Tensor) {
        if self.is_away(tensor) {
            self.wanted += 1;
            if tensor.elem_count() > 0 {
                self.views.insert(tensor);
            }
        }
    }

    fn tensor_mut(&mut self, tensor: &mut Tensor) {
        if self.is_away(tensor) {
            let is_spread = self.model.is_some_and(|model| model.is_spread);
            let moved = match tensor.elem_count() == 0
                || is_alone(tensor)
                || chunks::is_sole_late(tensor)
            {
                true if is_spread => chunks::bring(tensor, self.home),
                true => copy_to(tensor, self.home),
                false => hand_over(tensor, self.home, self.views.around(tensor), "a result"),
            };
            moved.map_or_else(|error| self.outcome = Err(error), |moved| *tensor = moved);
        }
    }

    fn variable_mut(&mut self, _: &mut Tensor) {}

    fn wanted(&self) -> usize {
        self.wanted
    }

    fn fail(&mut self, error: Error) {
        self.outcome = Err(error);
    }
}

/// The size of the tensors that [`hand_back`] could move.
pub(super) fn bytes_of(result: &impl Shardable) -> u64 {
    struct Size(u64);
    impl Visitor for Size {
        fn enter(&mut self, node: Node<'_>) -> bool {
            !is_state(node)
        }

        fn tensor(&mut self, tensor: &Tensor) {
            self.0 += (tensor.elem_count() * tensor.dtype().size_in_bytes()) as u64;
        }
    }
    let mut size = Size(0);
    result.__visit(&mut size);
    size.0
}

/// Puts back, in the caller's state, the tensors that were only lent to other devices.
pub(super) fn restore<T: Shardable + ?Sized>(state: &mut T) {
    struct Restore(usize);
    impl Visitor for Restore {
        fn may_copy_state(&self) -> bool {
            false
        }

        fn tensor(&mut self, tensor: &Tensor) {
            self.0 += usize::from(lender_of(tensor).is_some());
        }

        fn tensor_mut(&mut self, tensor: &mut Tensor) {
            if let Some(original) = lender_of(tensor) {
                note_replaced(&std::mem::replace(tensor, original));
            }
        }

        fn wanted(&self) -> usize {
            self.0
        }
    }
    state.__visit_mut(&mut Restore(0));
}
