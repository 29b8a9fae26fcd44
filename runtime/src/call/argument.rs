//! Sends an argument to the callee's device, even through references.

use super::loans::Loans;
use super::mover::Mover;
use crate::Shardable;
use crate::pairs::Paired;

/// A value that can be changed into its twin on the callee's device.
///
/// A shared reference is pointed at a copy that lives as long as the call, which is why `'call` is here
/// and [`Shardable`] alone will not do.
pub trait Argument<'call>: Shardable {
    /// Room for those copies, which the generated code keeps in a local variable. It is `()` if there are none.
    type Copies: Default;

    /// Replaces what is on another device. For a value that borrows nothing, that is a walk through `&mut self`.
    fn send(&mut self, _copies: &'call Self::Copies, mover: &mut Mover<'call>) {
        self.__visit_mut(mover);
    }
}

impl<'call, T: Argument<'call> + Paired + ?Sized> Argument<'call> for &'call T {
    type Copies = (Loans<'call, T>, T::Copies);

    fn send(&mut self, (loans, inner): &'call Self::Copies, mover: &mut Mover<'call>) {
        loans.lend(self, mover, T::write_back_from, |copy, mover| {
            copy.send(inner, mover)
        });
    }
}

impl<'call, T: Shardable + ?Sized> Argument<'call> for &mut T {
    type Copies = ();

    fn send(&mut self, (): &(), mover: &mut Mover<'call>) {
        mover.as_state(|mover| (**self).__visit_mut(mover));
    }
}
