//! Sends an argument to the callee's device, even through references.

use std::cell::RefCell;

use super::Mover;
use crate::Shardable;
use crate::impls::MAKE_COPYABLE;
use crate::visit::Visitor;

/// A value that can be changed into its twin on the callee's device.
///
/// A shared reference is pointed at a copy that lives as long as the call, which is why `'call` is here
/// and [`Shardable`] alone will not do.
pub trait Argument<'call>: Shardable {
    /// Replaces what is on another device. For a value that borrows nothing, that is a walk through `&mut self`.
    fn send(&mut self, mover: &mut Mover<'call>) {
        self.__visit_mut(mover);
    }
}

impl<'call, T: Shardable + Argument<'call>> Argument<'call> for &'call T {
    fn send(&mut self, mover: &mut Mover<'call>) {
        if let Some(copy) = sent_copy(*self, mover, || (**self).__duplicate()) {
            *self = copy;
        }
    }
}

impl<'call, T: Shardable + Argument<'call>> Argument<'call> for &'call [T] {
    fn send(&mut self, mover: &mut Mover<'call>) {
        if let Some(copy) = sent_copy(*self, mover, || {
            self.iter().map(T::__duplicate).collect::<Option<Vec<T>>>()
        }) {
            *self = copy;
        }
    }
}

impl<'call> Argument<'call> for &str {
    fn send(&mut self, _: &mut Mover<'call>) {}
}

impl<'call, T: Shardable + ?Sized> Argument<'call> for &mut T {
    fn send(&mut self, mover: &mut Mover<'call>) {
        mover.as_state(|mover| (**self).__visit_mut(mover));
    }
}

/// A copy of `original` on the callee's device, or nothing if it is there already.
fn sent_copy<'call, T: Shardable + ?Sized, C: Argument<'call> + 'call>(
    original: &T,
    mover: &mut Mover<'call>,
    duplicate: impl FnOnce() -> Option<C>,
) -> Option<&'call C> {
    let visitor: &mut dyn Visitor = mover;
    if !visitor.wants(original) {
        return None;
    }
    let Some(mut copy) = duplicate() else {
        visitor.immovable::<T>(MAKE_COPYABLE);
        return None;
    };
    copy.send(mover);
    Some(mover.arena().keep(copy))
}

/// Keeps values of any type until the call ends.
#[derive(Default)]
pub(super) struct Arena(RefCell<Vec<Kept>>);

struct Kept {
    value: *mut (),
    free: unsafe fn(*mut ()),
}

impl Arena {
    fn keep<'call, T: 'call>(&'call self, value: T) -> &'call T {
        unsafe fn free<T>(value: *mut ()) {
            // SAFETY: `value` came from `Box::<T>::into_raw` below, and is freed once.
            drop(unsafe { Box::from_raw(value.cast::<T>()) });
        }
        let value = Box::into_raw(Box::new(value));
        self.0.borrow_mut().push(Kept {
            value: value.cast(),
            free: free::<T>,
        });
        // SAFETY: the box is neither touched nor freed before the arena is dropped, which ends `'call`.
        unsafe { &*value }
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        while let Some(kept) = self.0.get_mut().pop() {
            // SAFETY: a kept value borrows only from those kept before it, which are freed after it, and from
            // the call's arguments, which the generated code evaluates before it creates the arena.
            unsafe { (kept.free)(kept.value) };
        }
    }
}
