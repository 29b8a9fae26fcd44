//! Locks and cells. A walk never waits for one: the thread that holds it may be this one.

use std::cell::{Cell, OnceCell, RefCell};
use std::sync::{Mutex, OnceLock, PoisonError, RwLock, TryLockError, TryLockResult};

use crate::Shardable;
use crate::call::Argument;
use crate::pairs::Route;
use crate::traits::Census;
use crate::visit::{AnyCell, Node, Slot, Visitor};

fn guard<G>(attempt: TryLockResult<G>) -> Option<G> {
    match attempt {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(error)) => Some(error.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}

/// The methods of [`AnyCell`] that are the same for all.
macro_rules! any_cell {
    () => {
        fn type_name(&self) -> &'static str {
            std::any::type_name::<Self>()
        }

        fn show(&self, visitor: &mut dyn Visitor) {
            self.__visit(visitor);
        }
    };
}

/// Each row gives ways to read and to write the inside through `&self`, which may both fail, and what to make of
/// the result of `get_mut`.
macro_rules! cells {
    ($($cell:ident: $read:expr, $write:expr, $inside:expr;)*) => {$(
        impl<T: Shardable> Shardable for $cell<T> {
            fn __visit(&self, visitor: &mut dyn Visitor) {
                visitor.within(Node::Cell(self), |visitor| {
                    if let Some(mut value) = Some(self).filter(|_| visitor.edits()).and_then($write) {
                        return value.__visit_mut(visitor);
                    }
                    visitor.held(self.type_name());
                    if let Some(value) = Some(self).and_then($read) {
                        value.__visit(visitor);
                    }
                });
            }

            fn __visit_mut(&mut self, visitor: &mut dyn Visitor) {
                if visitor.enter(Node::Cell(self)) {
                    T::__visit_mut($inside(self.get_mut()), visitor);
                    visitor.leave();
                }
            }

            fn __duplicate(&self) -> Option<Self> {
                T::__duplicate(&*Some(self).and_then($read)?).map(Self::new)
            }

            fn __swap(&mut self, other: &mut Self, route: Route<'_>) {
                T::__swap($inside(self.get_mut()), $inside(other.get_mut()), route);
            }

            fn __write_back(&self, copy: &Self, route: Route<'_>) {
                if let Some((mut own, mut theirs)) = Some(self).and_then($write).zip(Some(copy).and_then($write)) {
                    std::mem::swap(&mut *own, &mut *theirs);
                    route.finish();
                }
            }

            fn __census(census: &mut Census) {
                T::__census(census);
            }
        }

        impl<T: Shardable> AnyCell for $cell<T> {
            any_cell!();
        }

        impl<T: Shardable> Argument<'_> for $cell<T> {
            type Copies = ();
        }
    )*};
}

fn unpoisoned<T>(outcome: Result<T, PoisonError<T>>) -> T {
    outcome.unwrap_or_else(PoisonError::into_inner)
}

cells! {
    RefCell: |cell| cell.try_borrow().ok(), |cell| cell.try_borrow_mut().ok(), std::convert::identity;
    Mutex: |mutex| guard(mutex.try_lock()), |mutex| guard(mutex.try_lock()), unpoisoned;
    RwLock: |shared| guard(shared.try_read()), |shared| guard(shared.try_write()), unpoisoned;
}

macro_rules! once {
    ($($cell:ident),*) => {$(
        impl<T: Shardable> Shardable for $cell<T> {
            fn __visit(&self, visitor: &mut dyn Visitor) {
                visitor.within(Node::Cell(self),
                    |visitor| self.get().iter().for_each(|value| T::__visit(value, visitor)));
            }

            fn __visit_mut(&mut self, visitor: &mut dyn Visitor) {
                self.get_mut().__visit_mut(visitor);
            }

            fn __duplicate(&self) -> Option<Self> {
                self.get().map_or(Some(Self::new()), |value| value.__duplicate().map(Self::from))
            }

            fn __swap(&mut self, other: &mut Self, route: Route<'_>) {
                if let (Some(one), Some(other)) = (self.get_mut(), other.get_mut()) {
                    one.__swap(other, route);
                }
            }

            fn __write_back(&self, copy: &Self, route: Route<'_>) {
                if copy.get().and_then(T::__duplicate).is_some_and(|value| self.set(value).is_ok()) {
                    route.finish();
                }
            }
        }

        impl<T: Shardable> AnyCell for $cell<T> {
            any_cell!();

            fn is_memo(&self) -> bool {
                true
            }
        }

        impl<T: Shardable> Argument<'_> for $cell<T> {
            type Copies = ();
        }
    )*};
}

once!(OnceCell, OnceLock);

/// What is `Copy` holds no tensor.
impl<T: Copy> Shardable for Cell<T> {
    fn __visit(&self, visitor: &mut dyn Visitor) {
        visitor.within(Node::Cell(self), |visitor| {
            visitor.skipped(Slot::shared(&()))
        });
    }

    fn __visit_mut(&mut self, visitor: &mut dyn Visitor) {
        self.__visit(visitor);
    }

    fn __duplicate(&self) -> Option<Self> {
        Some(self.clone())
    }

    fn __write_back(&self, copy: &Self, route: Route<'_>) {
        self.set(copy.get());
        route.finish();
    }
}

impl<T: Copy> AnyCell for Cell<T> {
    any_cell!();

    fn may_hold_tensors(&self) -> bool {
        false
    }
}

impl<T: Copy> Argument<'_> for Cell<T> {
    type Copies = ();
}
