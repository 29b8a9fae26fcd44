//! Hands results back to the caller's own handle of a GPU.
//!
//! candle lets the tensors of two handles of one GPU mix, though their streams do not wait for each other. So if an
//! input came on the caller's own handle, a result that lies on that GPU goes back to that handle.

use candle_core::{Device, Error, Result, Tensor};

use crate::Shardable;
use crate::hardware::shared_handle;
use crate::internals::is_sole_owner;
use crate::transfer::{is_on, transfer};
use crate::visit::{Node, Visitor};

/// The caller's own handles that a pass has taken tensors from, each beside the loader's handle of its GPU.
#[derive(Clone)]
pub(super) struct Guests(Vec<Guest>);

#[derive(Clone)]
struct Guest {
    own: Device,
    shared: Device,
}

impl Guests {
    pub const NONE: Self = Self(Vec::new());

    /// Notes a tensor that is about to be sent to a layer.
    pub fn note(&mut self, tensor: &Tensor) {
        let own = tensor.device();
        if let Some(shared) = shared_handle(own).filter(|shared| !is_on(tensor, shared))
            && self
                .0
                .iter()
                .all(|guest| guest.own.location() != own.location())
        {
            self.0.push(Guest {
                own: own.clone(),
                shared,
            });
        }
    }

    pub fn hand_back(&self, result: &mut impl Shardable) -> Result<()> {
        self.0.iter().try_for_each(|guest| {
            let mut hand_back = HandBack {
                guest,
                outcome: Ok(()),
            };
            result.__visit_mut(&mut hand_back);
            hand_back.outcome
        })
    }
}

struct HandBack<'a> {
    guest: &'a Guest,
    outcome: Result<()>,
}

impl Visitor for HandBack<'_> {
    /// Lists and caches are the state of many layers, which the next call takes where they are.
    fn enter(&mut self, node: Node<'_>) -> bool {
        matches!(node, Node::Type(..) | Node::Field(_) | Node::Entry(_))
    }

    fn tensor(&mut self, _: &Tensor) {}

    fn tensor_mut(&mut self, tensor: &mut Tensor) {
        // A copy would miss the writes of any other holder. A gradient graph holds its tensors only to read them.
        let is_movable = || !tensor.is_variable() && (tensor.track_op() || is_sole_owner(tensor));
        if is_on(tensor, &self.guest.shared) && is_movable() {
            match transfer(tensor, &self.guest.own) {
                Ok(moved) => *tensor = moved,
                Err(error) => self.fail(error),
            }
        }
    }

    fn fail(&mut self, error: Error) {
        self.outcome = Err(error);
    }
}
