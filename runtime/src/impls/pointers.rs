//! References, smart pointers, locks and cells.

use std::cell::{Cell, OnceCell, Ref, RefCell, RefMut};
use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, RwLock, RwLockReadGuard, RwLockWriteGuard};

use super::duplicate_by_clone;
use crate::Shardable;
use crate::call::{Argument, Mover};
use crate::sync::{lock, read, write};
use crate::traits::Census;
use crate::visit::{Node, Visitor};

pub(crate) const MAKE_COPYABLE: &str =
    "make each of its fields `Clone`, keep its locks behind an `Arc`, or pass it as `&mut`";

macro_rules! read_only {
    ($($pointer:ty { $($more:tt)* })*) => {$(
        impl<T: Shardable + ?Sized> Shardable for $pointer {
            fn __visit(&self, visitor: &mut dyn Visitor) {
                (**self).__visit(visitor);
            }

            fn __visit_mut(&mut self, visitor: &mut dyn Visitor) {
                visitor.fixed(&**self, "it is only borrowed, so hold it by value or in an `Arc`");
            }

            $($more)*
        }
    )*};
}

read_only!(&T { duplicate_by_clone!(); } Ref<'_, T> {} RwLockReadGuard<'_, T> {});

macro_rules! exclusive {
    ($($pointer:ty),*) => {$(
        impl<T: Shardable + ?Sized> Shardable for $pointer {
            fn __visit(&self, visitor: &mut dyn Visitor) {
                (**self).__visit(visitor);
            }

            fn __visit_mut(&mut self, visitor: &mut dyn Visitor) {
                (**self).__visit_mut(visitor);
            }
        }
    )*};
}

exclusive!(
    &mut T,
    Box<T>,
    RefMut<'_, T>,
    MutexGuard<'_, T>,
    RwLockWriteGuard<'_, T>
);

macro_rules! shared {
    ($($pointer:ident),*) => {$(
        impl<T: Shardable> Shardable for $pointer<T> {
            fn __visit(&self, visitor: &mut dyn Visitor) {
                (**self).__visit(visitor);
            }

            /// Copies on write, so that the other owners keep what they have.
            fn __visit_mut(&mut self, visitor: &mut dyn Visitor) {
                if let Some(value) = $pointer::get_mut(self) {
                    return value.__visit_mut(visitor);
                }
                if visitor.wants(&**self) {
                    let Some(mut copy) = (**self).__duplicate() else {
                        return visitor.immovable::<T>(MAKE_COPYABLE);
                    };
                    copy.__visit_mut(visitor);
                    *self = $pointer::new(copy);
                }
            }

            duplicate_by_clone!();

            fn __census(census: &mut Census) {
                T::__census(census);
            }
        }
    )*};
}

shared!(Arc, Rc);

/// Each row gives ways to read and to write the inside through `&self`, which may both fail.
macro_rules! cells {
    ($($cell:ident: $read:expr, $write:expr;)*) => {$(
        impl<T: Shardable> Shardable for $cell<T> {
            fn __visit(&self, visitor: &mut dyn Visitor) {
                visitor.within(Node::Cell(std::ptr::from_ref(self).addr()), |visitor| {
                    if visitor.edits() {
                        Some(self).and_then($write).iter_mut().for_each(|value| value.__visit_mut(visitor));
                    } else {
                        Some(self).and_then($read).iter().for_each(|value| value.__visit(visitor));
                    }
                });
            }

            fn __visit_mut(&mut self, visitor: &mut dyn Visitor) {
                self.__visit(visitor);
            }

            fn __census(census: &mut Census) {
                T::__census(census);
            }
        }
    )*};
}

cells! {
    RefCell: |cell| cell.try_borrow().ok(), |cell| cell.try_borrow_mut().ok();
    Mutex: |mutex| Some(lock(mutex)), |mutex| Some(lock(mutex));
    RwLock: |shared| Some(read(shared)), |shared| Some(write(shared));
}

macro_rules! once {
    ($($cell:ident),*) => {$(
        impl<T: Shardable> Shardable for $cell<T> {
            fn __visit(&self, visitor: &mut dyn Visitor) {
                visitor.within(Node::Cell(std::ptr::from_ref(self).addr()), |visitor| self.get().__visit(visitor));
            }

            fn __visit_mut(&mut self, visitor: &mut dyn Visitor) {
                self.get_mut().__visit_mut(visitor);
            }

            fn __duplicate(&self) -> Option<Self> {
                self.get().map_or(Some(Self::new()), |value| value.__duplicate().map(Self::from))
            }
        }
    )*};
}

once!(OnceCell, OnceLock);

/// What is `Copy` holds no tensor.
impl<T: Copy> Shardable for Cell<T> {
    fn __visit(&self, _: &mut dyn Visitor) {}
    fn __visit_mut(&mut self, _: &mut dyn Visitor) {}
}

macro_rules! pointer_arguments {
    ($($pointer:ty),*) => {$(
        impl<'call, T> Argument<'call> for $pointer
        where
            Self: Shardable,
        {
            fn send(&mut self, mover: &mut Mover<'call>) {
                self.__visit_mut(mover);
            }
        }
    )*};
}

pointer_arguments!(
    Box<T>,
    Arc<T>,
    Rc<T>,
    RefCell<T>,
    Mutex<T>,
    RwLock<T>,
    OnceCell<T>,
    OnceLock<T>,
    Cell<T>
);
