//! Learns what closures hold, by emptying each closure of a dry model and seeing what goes with it.

use std::collections::HashMap;

use candle_core::Tensor;

use super::dry_run::{Built, Request};
use super::parts::Part;
use super::walk::{Cursor, dotted};
use crate::Shardable;
use crate::error::Result;
use crate::visit::{Node, Visitor};

/// For each request that only closures held, the path of the last part that did. The model is of no use afterwards.
pub(super) fn holders<M: Shardable>(model: &mut M, requests: &[Request]) -> HashMap<usize, String> {
    let mut held: Vec<_> = (0..requests.len())
        .filter(|index| requests[*index].is_held())
        .collect();
    let mut holders = HashMap::new();
    each_closure(model, |path, empty| {
        empty();
        let gone = held.extract_if(.., |index| !requests[*index].is_held());
        holders.extend(gone.map(|index| (index, path.to_owned())));
    });
    holders
}

/// The parts that may keep the `VarBuilder`: the one that does so alone, or else all that hide anything.
pub(super) fn keepers_of_builder<M: Shardable>(
    parts: &[Part],
    build: impl Fn() -> Result<Built<M>>,
) -> Result<Vec<usize>> {
    let release = |only: Option<&str>| -> Result<Option<String>> {
        let (mut built, mut last) = (build()?, None);
        each_closure(&mut built.model, |path, empty| {
            if only.is_none_or(|only| only == path) {
                empty();
            }
            if built.backend.strong_count() == 0 {
                last.get_or_insert_with(|| path.to_owned());
            }
        });
        Ok(last)
    };
    let alone = match release(None)? {
        Some(last) => release(Some(&last))?,
        None => None,
    };
    let may_keep =
        |part: &Part| part.is_opaque && alone.as_ref().is_none_or(|path| *path == part.path);
    Ok((0..parts.len())
        .filter(|index| may_keep(&parts[*index]))
        .collect())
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
