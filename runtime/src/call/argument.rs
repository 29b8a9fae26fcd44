//! Sends an argument to the callee's device, even through references.

use std::cell::RefCell;

use super::Mover;
use crate::Shardable;
use crate::traits::duplicate_boxed;
use crate::visit::{MAKE_COPYABLE, Visitor};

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

impl<'call, T: Argument<'call> + ?Sized> Argument<'call> for &'call T {
    fn send(&mut self, mover: &mut Mover<'call>) {
        lend_copy(self, mover, T::send);
    }
}

impl<'call, T: Shardable + ?Sized> Argument<'call> for &mut T {
    fn send(&mut self, mover: &mut Mover<'call>) {
        mover.as_state(|mover| (**self).__visit_mut(mover));
    }
}

/// Points a reference at a copy on the callee's device, unless its target is there already.
pub(super) fn lend_copy<'call, T: Shardable + ?Sized>(
    reference: &mut &'call T,
    mover: &mut Mover<'call>,
    send: impl FnOnce(&mut T, &mut Mover<'call>),
) {
    let (original, call) = (*reference, mover.call);
    let visitor: &mut dyn Visitor = mover;
    if !visitor.wants(original) {
        return;
    }
    let Some(mut copy) = duplicate_boxed(original) else {
        return visitor.immovable::<T>(MAKE_COPYABLE);
    };
    let is_outermost = mover.as_loan(|mover| send(&mut copy, mover));
    *reference = call.arena.keep(copy);
    if is_outermost {
        // SAFETY: both live for `'call`, and so for as long as the call's loans.
        unsafe { call.loans.add(original, *reference) }.unwrap_or_else(|error| call.fail(error));
    }
}

/// Keeps copies of any type until the call ends.
#[derive(Default)]
pub(super) struct Arena(RefCell<Vec<Box<dyn FnOnce()>>>);

impl Arena {
    fn keep<'call, T: Shardable + ?Sized + 'call>(&'call self, copy: Box<T>) -> &'call T {
        let copy = Box::into_raw(copy);
        // SAFETY: the pointer came from `Box::into_raw`, and the closure runs once.
        let free: Box<dyn FnOnce() + 'call> =
            Box::new(move || T::__discard_boxed(unsafe { Box::from_raw(copy) }));
        // SAFETY: a kept value borrows only from those kept before it, which are freed after it, and from
        // the call's arguments, which the generated code evaluates before it creates the arena.
        let free =
            unsafe { std::mem::transmute::<Box<dyn FnOnce() + 'call>, Box<dyn FnOnce()>>(free) };
        self.0.borrow_mut().push(free);
        // SAFETY: the box is neither touched nor freed before the arena is dropped, which ends `'call`.
        unsafe { &*copy }
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        self.0.get_mut().drain(..).rev().for_each(|free| free());
    }
}
