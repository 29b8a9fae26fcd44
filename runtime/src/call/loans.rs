//! Lends a callee a copy of what it is given by `&`, and brings back what it writes to the copy's cells.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::fmt::{Debug, Write};

use candle_core::{Error, Result, Tensor};
use typed_arena::Arena;

use super::{Call, Mover};
use crate::Shardable;
use crate::internals::duplicate_boxed;
use crate::pairs::{Outcome, Route};
use crate::visit::{AnyCell, Identity, Key, Node, Slot, Visitor};

const MAKE_COPYABLE: &str = "a copy needs `Clone` on each type in it that implements `Drop` and on each skipped \
    field, and no guard on its locks and cells. Or pass it as `&mut`";

/// Keeps copies of one type until the call ends.
pub struct Loans<'call, T: ?Sized>(OnceCell<Arena<Loan<'call, T>>>);

impl<T: ?Sized> Default for Loans<'_, T> {
    fn default() -> Self {
        Self(OnceCell::new())
    }
}

/// Follows a route to a cell in an original and in its copy.
type WriteBack<T> = fn(&T, &T, Route<'_>);

struct Loan<'call, T: ?Sized> {
    original: &'call T,
    copy: Box<T>,
    write_back: WriteBack<T>,
    /// What the cells of each held when the call began.
    original_was: Cells,
    copy_was: Cells,
}

impl<'call, T: Shardable + ?Sized> Loans<'call, T> {
    /// Sends an argument whose copy is moved by a plain walk.
    pub(super) fn send(
        &'call self,
        argument: &'call T,
        call: &'call Call<'call>,
        write_back: WriteBack<T>,
    ) -> &'call T {
        call.send(argument, |argument, mover| {
            self.lend(argument, mover, write_back, |copy, mover| {
                copy.__visit_mut(mover)
            })
        })
    }

    /// Points a reference at a copy on the callee's device, unless its target is there already.
    pub(super) fn lend(
        &'call self,
        reference: &mut &'call T,
        mover: &mut Mover<'call>,
        write_back: WriteBack<T>,
        send: impl FnOnce(&mut T, &mut Mover<'call>),
    ) {
        let (original, call) = (*reference, mover.call);
        let visitor: &mut dyn Visitor = mover;
        if !visitor.wants(original) {
            return;
        }
        if let Some(name) = OwnState::of(original).skipped_cell {
            return call.fail(Error::Msg(format!(
                "a `{}` is needed on another device, and a copy would lose the writes to its skipped `{name}`: \
                 keep that in an `Rc` or an `Arc`, or pass the struct as `&mut`",
                std::any::type_name::<T>()
            )));
        }
        let Some(mut copy) = duplicate_boxed(original) else {
            return visitor.immovable::<T>(MAKE_COPYABLE);
        };
        mover.as_loan(|mover| send(&mut copy, mover));
        let copy_was = Cells::of(&*copy);
        let has_cells = !copy_was.by_path.is_empty();
        let loan = &*self.0.get_or_init(|| Arena::with_capacity(1)).alloc(Loan {
            original_was: if has_cells {
                Cells::of(original)
            } else {
                Cells::default()
            },
            copy_was,
            original,
            copy,
            write_back,
        });
        *reference = &loan.copy;
        if has_cells {
            call.loans.borrow_mut().push(loan);
        }
    }
}

/// A loan of any type.
pub(super) trait Settle {
    /// Gives the original what was written to the copy.
    fn settle(&self) -> Result<()>;
}

impl<T: Shardable + ?Sized> Settle for Loan<'_, T> {
    fn settle(&self) -> Result<()> {
        let originals = Cells::of(self.original).by_path;
        for (path, now) in Cells::of(&*self.copy).by_path {
            // A cell behind a pointer that both share needs nothing.
            let Some(original) = originals.get(&path).filter(|it| it.address != now.address) else {
                continue;
            };
            let is_written = !self.copy_was.has(&path, &now);
            let is_due = (is_written || now.is_partial) && self.original_was.has(&path, original);
            let outcome = is_due.then(|| {
                Route::follow(&path, |route| {
                    (self.write_back)(self.original, &self.copy, route)
                })
            });
            let reason = match outcome {
                _ if now.is_memo => continue,
                Some(Outcome::Blocked(name)) => format!(
                    "which is in a generic type behind a `{name}`, where writes cannot be carried back: \
                     keep the cell in an `Arc` of its own"
                ),
                None | Some(Outcome::Absent) if is_written => {
                    "while the original was held or changed: \
                    keep that in an `Arc` of its own, and release any guard on it before the call"
                        .into()
                }
                _ => continue,
            };
            return Err(Error::Msg(format!(
                "a layer on another device wrote to its copy of a `{}`, {reason}",
                now.type_name
            )));
        }
        Ok(())
    }
}

/// Whether a copy of the value would differ from it in more than its tensors: in its cells, or by its `Drop`.
pub(crate) fn has_own_state<T: Shardable + ?Sized>(value: &T) -> bool {
    let found = OwnState::of(value);
    found.has_state || found.skipped_cell.is_some()
}

/// What a value has outside its shared pointers.
#[derive(Default)]
struct OwnState {
    /// Whether it has a cell or a `Drop`.
    has_state: bool,
    /// The type of a skipped field that is a cell.
    skipped_cell: Option<&'static str>,
}

impl OwnState {
    fn of<T: Shardable + ?Sized>(value: &T) -> Self {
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
struct Cells {
    by_path: HashMap<Vec<Key>, Contents>,
    path: Vec<Key>,
}

impl Cells {
    fn of<T: Shardable + ?Sized>(value: &T) -> Self {
        let mut cells = Self::default();
        value.__visit(&mut cells);
        cells
    }

    fn has(&self, path: &[Key], contents: &Contents) -> bool {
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
struct Contents {
    address: usize,
    type_name: &'static str,
    is_memo: bool,
    text: String,
    /// Whether it also holds something that no walk sees.
    is_partial: bool,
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
