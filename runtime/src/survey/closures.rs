//! Learns which closure holds a weight, by emptying each closure of the dry model and seeing which weights go.

use std::collections::HashMap;

use candle_core::Tensor;

use super::dry_run::Request;
use super::walk::{Cursor, dotted};
use crate::Shardable;
use crate::visit::{Node, Visitor};

/// For each request that only closures held, the path of the last part that did. The model is of no use afterwards.
pub(super) fn holders<M: Shardable>(model: &mut M, requests: &[Request]) -> HashMap<usize, String> {
    let held = (0..requests.len()).filter(|index| requests[*index].is_held());
    let mut emptier = Emptier {
        cursor: Cursor::default(),
        requests,
        held: held.collect(),
        holders: HashMap::new(),
    };
    model.__visit_mut(&mut emptier);
    emptier.holders
}

struct Emptier<'a> {
    cursor: Cursor,
    requests: &'a [Request],
    held: Vec<usize>,
    holders: HashMap<usize, String>,
}

impl Visitor for Emptier<'_> {
    fn enter(&mut self, node: Node<'_>) -> bool {
        // What is behind a lock may be shared with the constructor's caller.
        let is_owned = !matches!(node, Node::Cell(_));
        if is_owned {
            self.cursor.enter(node);
        }
        is_owned
    }

    fn leave(&mut self) {
        self.cursor.leave();
    }

    fn tensor(&mut self, _: &Tensor) {}

    fn closure_mut(&mut self, empty: &mut dyn FnMut()) {
        empty();
        let gone = self
            .held
            .extract_if(.., |index| !self.requests[*index].is_held());
        self.holders
            .extend(gone.map(|index| (index, dotted(&self.cursor.steps))));
    }
}
