//! Learns what closures hold, by emptying each closure of a dry model and seeing what goes with it.

use std::collections::{HashMap, HashSet};

use candle_core::Tensor;

use super::dry_run::{Request, Tracer};
use super::parts::parts_of;
use super::walk::{Cursor, dotted};
use crate::Shardable;
use crate::visit::{Node, Visitor};

/// The requests that are held where no walk reaches.
#[derive(Default)]
pub(super) struct Hidden {
    /// Those that went with a closure, each with the path of the last part that held it.
    pub in_closures: HashMap<usize, String>,
    /// Those that outlived every closure, as in a trait object.
    pub elsewhere: HashSet<usize>,
}

/// Finds the weights that the model holds out of sight. This empties its closures, so the model is unusable afterwards.
pub(super) fn search<M: Shardable>(model: &mut M, requests: &[Request]) -> Hidden {
    model.__visit_mut(&mut Detach(0));
    let tracer = Tracer::new(requests);
    let shown = parts_of(model).into_iter().flat_map(|part| part.tensors);
    let shown: HashSet<_> = shown
        .flat_map(|shown| tracer.sources(&shown.tensor))
        .collect();
    let mut held: HashSet<_> = (0..requests.len())
        .filter(|index| requests[*index].is_held() && !shown.contains(index))
        .collect();
    let mut in_closures = HashMap::new();
    each_closure(model, |path, empty| {
        empty();
        let gone = held.extract_if(|index| !requests[*index].is_held());
        in_closures.extend(gone.map(|index| (index, path.to_owned())));
    });
    Hidden {
        in_closures,
        elsewhere: held,
    }
}

/// Detaches a model's visible tensors from the weights that they were computed from, and counts those it cannot
/// replace.
struct Detach(usize);

impl Visitor for Detach {
    fn tensor(&mut self, tensor: &Tensor) {
        self.0 += usize::from(tensor.track_op());
    }

    fn tensor_mut(&mut self, tensor: &mut Tensor) {
        *tensor = tensor.detach();
    }

    fn wanted(&self) -> usize {
        self.0
    }
}

/// Calls `found` for each closure, with the path of its part and a function that empties it.
fn each_closure<M: Shardable>(model: &mut M, found: impl FnMut(&str, &mut dyn FnMut())) {
    model.__visit_mut(&mut Finder {
        cursor: Cursor::default(),
        found,
    });
}

struct Finder<F> {
    cursor: Cursor,
    found: F,
}

impl<F: FnMut(&str, &mut dyn FnMut())> Visitor for Finder<F> {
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
        (self.found)(&dotted(&self.cursor.steps), empty);
    }
}
