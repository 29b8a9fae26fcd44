//! Looks at the cells of a value, to tell whether a copy of it is safe, and what a callee has written to one.

use std::collections::HashMap;
use std::fmt::{Debug, Write};

use candle_core::Tensor;

use crate::Shardable;
use crate::visit::{AnyCell, Identity, Key, Node, Slot, Visitor};

/// Whether a copy of the value would differ from it in more than its tensors: in its cells, or by its `Drop`.
pub(crate) fn has_own_state<T: Shardable + ?Sized>(value: &T) -> bool {
    let found = OwnState::of(value);
    found.has_state || found.skipped_cell.is_some()
}

/// What a value has outside its shared pointers.
#[derive(Default)]
pub(super) struct OwnState {
    /// Whether it has a cell or a `Drop`.
    has_state: bool,
    /// The type of a skipped field that is a cell.
    pub skipped_cell: Option<&'static str>,
}

impl OwnState {
    pub fn of<T: Shardable + ?Sized>(value: &T) -> Self {
        let mut state = Self::default();
        value.__visit(&mut state);
        state
    }
}

impl Visitor for OwnState {
    fn enter(&mut self, node: Node<'_>) -> bool {
        let Node::Cell(cell) = node else { return true };
        self.has_state |= !cell.is_memo();
        false
    }

    fn skipped(&mut self, Slot { type_name, .. }: Slot) {
        let is_cell =
            type_name.contains("core::cell::") || type_name.contains("core::sync::atomic::");
        let is_shared = ["&", "Rc<", "Arc<"]
            .iter()
            .any(|pointer| type_name.contains(pointer));
        if is_cell && !is_shared {
            self.skipped_cell = Some(type_name);
        }
    }

    fn destructor(&mut self) {
        self.has_state = true;
    }

    fn follows_shared(&self) -> bool {
        false
    }

    fn follows_references(&self) -> bool {
        false
    }

    fn tensor(&mut self, _: &Tensor) {}
}

/// The outermost cells of a value. What is behind a reference in it has a loan of its own.
#[derive(Default)]
pub(super) struct Cells {
    pub by_path: HashMap<Vec<Key>, Contents>,
    path: Vec<Key>,
}

impl Cells {
    pub fn of<T: Shardable + ?Sized>(value: &T) -> Self {
        let mut cells = Self::default();
        value.__visit(&mut cells);
        cells
    }

    pub fn has(&self, path: &[Key], contents: &Contents) -> bool {
        (self.by_path.get(path)).is_some_and(|own| own.text == contents.text)
    }
}

impl Visitor for Cells {
    fn enter(&mut self, node: Node<'_>) -> bool {
        match node {
            Node::Cell(cell) => drop(self.by_path.insert(self.path.clone(), Contents::of(cell))),
            _ => self.path.push(Key::of(node)),
        }
        !matches!(node, Node::Cell(_))
    }

    fn leave(&mut self) {
        self.path.pop();
    }

    fn follows_references(&self) -> bool {
        false
    }

    fn tensor(&mut self, _: &Tensor) {}
}

/// All that a walk can see in a cell, to tell whether it has changed.
pub(super) struct Contents {
    pub address: usize,
    pub type_name: &'static str,
    pub is_memo: bool,
    text: String,
    /// Whether it also holds something that no walk sees.
    pub is_partial: bool,
}

impl Contents {
    fn of(cell: &dyn AnyCell) -> Self {
        let mut contents = Self {
            address: cell.address(),
            type_name: cell.type_name(),
            is_memo: cell.is_memo(),
            text: String::new(),
            is_partial: false,
        };
        cell.show(&mut contents);
        contents
    }
}

impl Visitor for Contents {
    fn enter(&mut self, node: Node<'_>) -> bool {
        self.plain(&Key::of(node));
        true
    }

    fn plain(&mut self, value: &dyn Debug) {
        // Writing to a string cannot fail.
        let _ = write!(self.text, "{value:?},");
    }

    fn tensor(&mut self, tensor: &Tensor) {
        self.plain(&tensor.id());
    }

    fn skipped(&mut self, _: Slot) {
        self.is_partial = true;
    }

    fn opaque(&mut self, _: Option<Identity>) {
        self.is_partial = true;
    }
}
