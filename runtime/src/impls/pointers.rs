//! References, smart pointers and guards.

use std::borrow::Cow;
use std::cell::{Ref, RefMut};
use std::rc::Rc;
use std::sync::{Arc, MutexGuard, RwLockReadGuard, RwLockWriteGuard};

use super::duplicate_by_clone;
use crate::Shardable;
use crate::call::{Argument, has_own_state};
use crate::internals::duplicate_boxed;
use crate::pairs::{Known, Route};
use crate::visit::Visitor;

const MAKE_SHARED_COPYABLE: &str = "it has other owners, so it must be copied. That needs `Clone` on each type in it \
    that implements `Drop` and on each skipped field. Or make its tensors where they are used, as on `vb.device()`";

/// The methods that every pointer passes on to its target, perhaps only if the visitor agrees.
macro_rules! through {
    ($($follows:ident)?) => {
        fn __visit(&self, visitor: &mut dyn Visitor) {
            if true $(&& visitor.$follows())? {
                (**self).__visit(visitor);
            }
        }

        fn __addresses(&self) -> std::ops::Range<usize> {
            (**self).__addresses()
        }
    };
}

macro_rules! read_only {
    ($($pointer:ty { $($more:tt)* })*) => {$(
        impl<T: Shardable + ?Sized> Shardable for $pointer {
            through!(follows_references);

            fn __visit_mut(&mut self, visitor: &mut dyn Visitor) {
                if visitor.follows_references() {
                    visitor.fixed(&**self, "it is only borrowed, so hold it by value or in an `Arc`");
                }
            }

            $($more)*
        }
    )*};
}

read_only!(&T { duplicate_by_clone!(); } Ref<'_, T> {} RwLockReadGuard<'_, T> {});

macro_rules! exclusive {
    ($($pointer:ty { $($more:tt)* })*) => {$(
        impl<T: Shardable + ?Sized> Shardable for $pointer {
            through!();

            fn __visit_mut(&mut self, visitor: &mut dyn Visitor) {
                (**self).__visit_mut(visitor);
            }

            fn __swap(&mut self, other: &mut Self, route: Route<'_>) {
                route.swap_behind::<T>(self, other);
            }

            $($more)*
        }
    )*};
}

exclusive! {
    &mut T {}
    RefMut<'_, T> {}
    MutexGuard<'_, T> {}
    RwLockWriteGuard<'_, T> {}
    Box<T> {
        fn __duplicate(&self) -> Option<Self> {
            duplicate_boxed(&**self)
        }

        fn __write_back(&self, copy: &Self, route: Route<'_>) {
            Route::write_back_behind::<T>(self, copy, route);
        }

        fn __known(&self) -> Option<&dyn Known> {
            T::__known(self)
        }

        fn __known_mut(&mut self) -> Option<&mut dyn Known> {
            T::__known_mut(self)
        }
    }
}

/// Whether the visitor wants to change a value that has other owners, and may have a copy to do so.
fn needs_copy<T: Shardable + ?Sized>(value: &T, visitor: &mut dyn Visitor) -> bool {
    if !visitor.wants(value) {
        return false;
    }
    let is_refused = !visitor.may_copy_state() && has_own_state(value);
    if is_refused {
        visitor.immovable::<T>(
            "it has other owners, and a copy would lose the writes to its cells or run its `Drop` again. Pass it \
             by `&`, release any guard on it, or keep its cells and its tensors behind separate pointers",
        );
    }
    !is_refused
}

macro_rules! shared {
    ($($pointer:ident),*) => {$(
        impl<T: Shardable + ?Sized> Shardable for $pointer<T> {
            through!(follows_shared);

            /// Copies on write, so that the other owners keep what they have.
            fn __visit_mut(&mut self, visitor: &mut dyn Visitor) {
                if let Some(value) = $pointer::get_mut(self) {
                    return value.__visit_mut(visitor);
                }
                if needs_copy(&**self, visitor) {
                    let Some(mut copy) = duplicate_boxed(&**self) else {
                        return visitor.immovable::<T>(MAKE_SHARED_COPYABLE);
                    };
                    copy.__visit_mut(visitor);
                    *self = $pointer::from(copy);
                }
            }

            duplicate_by_clone!();

            fn __swap(&mut self, other: &mut Self, route: Route<'_>) {
                if let (Some(one), Some(other)) = ($pointer::get_mut(self), $pointer::get_mut(other)) {
                    route.swap_behind::<T>(one, other);
                }
            }

            fn __write_back(&self, copy: &Self, route: Route<'_>) {
                Route::write_back_behind::<T>(self, copy, route);
            }
        }

        impl<T: Shardable + ?Sized> Argument<'_> for $pointer<T> {
            type Copies = ();
        }
    )*};
}

shared!(Arc, Rc);

impl<T: Shardable + ?Sized> Argument<'_> for Box<T> {
    type Copies = ();
}

impl<T: Shardable + ToOwned<Owned: Shardable> + ?Sized> Shardable for Cow<'_, T> {
    through!();

    fn __visit_mut(&mut self, visitor: &mut dyn Visitor) {
        if matches!(self, Self::Owned(_)) || needs_copy(&**self, visitor) {
            self.to_mut().__visit_mut(visitor);
        }
    }

    duplicate_by_clone!();

    fn __write_back(&self, copy: &Self, route: Route<'_>) {
        Route::write_back_behind::<T>(self, copy, route);
    }
}

impl<T: ToOwned + ?Sized> Argument<'_> for Cow<'_, T>
where
    Self: Shardable,
{
    type Copies = ();
}
