//! Brings back what a callee writes to the cells of a struct that it was given a copy of.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt::{Debug, Write};

use candle_core::{Error, Result, Tensor};

use crate::Shardable;
use crate::visit::{AnyCell, Identity, Key, Node, Slot, Visitor};

/// The cells that one call has copies of.
#[derive(Default)]
pub(super) struct Loans(RefCell<Vec<Loan>>);

struct Loan {
    original: *const dyn AnyCell,
    copy: *const dyn AnyCell,
    /// What each held when the call began.
    original_was: Contents,
    copy_was: Contents,
}

impl Loans {
    /// # Safety
    ///
    /// Both values must stay borrowed for as long as [`Loans::settle`] may be called.
    pub unsafe fn add<T: Shardable + ?Sized>(&self, original: &T, copy: &T) -> Result<()> {
        let found = Cells::of(original, true);
        if let Some(name) = found
            .skipped_cell
            .and_then(|_| Cells::of(original, false).skipped_cell)
        {
            return Err(Error::Msg(format!(
                "a `{}` is needed on another device, and a copy would lose the writes to its skipped `{name}`: \
                 keep that in an `Rc` or an `Arc`, or pass the struct as `&mut`",
                std::any::type_name::<T>()
            )));
        }
        if found.by_path.is_empty() {
            return Ok(());
        }
        for (path, copy) in Cells::of(copy, true).by_path {
            let Some(&original) = found.by_path.get(&path) else {
                continue;
            };
            // SAFETY: the caller borrows both values, and these cells are outside any other, so they cannot move.
            let (first, second) = unsafe { (&*original, &*copy) };
            if first.address() != second.address() && first.type_name() == second.type_name() {
                let (original_was, copy_was) = (Contents::of(first), Contents::of(second));
                self.0.borrow_mut().push(Loan {
                    original,
                    copy,
                    original_was,
                    copy_was,
                });
            }
        }
        Ok(())
    }

    /// Gives each original what was written to its copy.
    pub fn settle(&self) -> Result<()> {
        for loan in self.0.take() {
            // SAFETY: the caller of `add` keeps both alive.
            let (original, copy) = unsafe { (&*loan.original, &*loan.copy) };
            let now = Contents::of(copy);
            let is_written = now.text != loan.copy_was.text;
            let is_returned = (is_written || now.is_partial)
                && Contents::of(original).text == loan.original_was.text
                // SAFETY: `add` paired cells of one type.
                && unsafe { original.take_from(loan.copy.cast()) };
            if is_written && !is_returned && !original.is_memo() {
                return Err(Error::Msg(format!(
                    "a layer on another device wrote to its copy of a `{}`, while the original was held or changed: \
                     keep that in an `Arc` of its own, and release any guard on it before the call",
                    original.type_name()
                )));
            }
        }
        Ok(())
    }
}

/// Whether a copy of the value would differ from it in more than its tensors: in its cells, or by its `Drop`.
pub(crate) fn has_own_state<T: Shardable + ?Sized>(value: &T) -> bool {
    let found = Cells::of(value, false);
    found.has_state || found.skipped_cell.is_some()
}

/// The outermost cells of a value.
#[derive(Default)]
struct Cells {
    follows_shared: bool,
    by_path: HashMap<Vec<Key>, *const dyn AnyCell>,
    path: Vec<Key>,
    has_state: bool,
    /// The type of a skipped field that is a cell.
    skipped_cell: Option<&'static str>,
}

impl Cells {
    fn of<T: Shardable + ?Sized>(value: &T, follows_shared: bool) -> Self {
        let mut cells = Self {
            follows_shared,
            ..Self::default()
        };
        value.__visit(&mut cells);
        cells
    }
}

impl Visitor for Cells {
    fn enter(&mut self, node: Node<'_>) -> bool {
        let Node::Cell(cell) = node else {
            self.path.push(Key::of(node));
            return true;
        };
        self.has_state |= !cell.is_memo();
        // SAFETY: only the lifetime changes. `Loans::add` answers for every use.
        let cell =
            unsafe { std::mem::transmute::<&dyn AnyCell, *const (dyn AnyCell + 'static)>(cell) };
        self.by_path.insert(self.path.clone(), cell);
        false
    }

    fn leave(&mut self) {
        self.path.pop();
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
        self.follows_shared
    }

    fn tensor(&mut self, _: &Tensor) {}
}

/// All that a walk can see in a cell, to tell whether it has changed.
#[derive(Default)]
struct Contents {
    text: String,
    /// Whether it also holds something that no walk sees.
    is_partial: bool,
}

impl Contents {
    fn of(cell: &dyn AnyCell) -> Self {
        let mut contents = Self::default();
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
