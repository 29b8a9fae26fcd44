//! Lends a callee a copy of what it is given by `&`, and brings back what it writes to the copy's cells.

use std::cell::OnceCell;

use candle_core::{Error, Result};
use typed_arena::Arena;

use super::cells::{Cells, OwnState};
use super::mover::Mover;
use super::routed::{Call, Settle};
use crate::Shardable;
use crate::internals::duplicate_boxed;
use crate::pairs::{Outcome, Route};
use crate::visit::Visitor;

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
    pub(crate) fn send(
        &'call self,
        argument: &'call T,
        call: &'call Call<'call>,
        write_back: WriteBack<T>,
    ) -> &'call T {
        Mover::send(call, argument, |argument, mover| {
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
