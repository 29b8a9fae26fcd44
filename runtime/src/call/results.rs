//! Brings what an outermost call gives back to where its inputs came from, so that its caller sees one GPU.

use candle_core::{Device, Error, Result, Tensor};

use super::model::Model;
use super::pass::lender_of;
use super::views::Views;
use super::{chunks, line};
use crate::Shardable;
use crate::copies::{hand_over, is_alone, note_replaced};
use crate::elements::size_in_bytes;
use crate::transfer::{copy_to, is_on};
use crate::visit::{Node, Visitor};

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
            self.0 += size_in_bytes(tensor);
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
