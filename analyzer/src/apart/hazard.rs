//! Why a field cannot be placed apart.

use crate::contract::Obstacle;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Hazard {
    pub cause: Cause,
    /// It holds whatever the code out of sight does.
    pub is_proven: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    // The field itself.
    /// Its type is no layer, list of layers or fused weight.
    Shape,
    /// It holds something that the runtime cannot see into.
    Opaque,
    /// It may hold no tensor, and then nothing shows its device.
    Deviceless,
    /// It holds a split type.
    Split,
    /// It has tensors behind a lock that others may hold too.
    SharesState,
    Draws,
    /// It asks which tensor it has.
    Identifies,

    // What is done with it.
    /// A part of it that holds tensors is used directly.
    Opened,
    /// It is assigned to, cloned, or moved out of its place.
    Moved,
    /// It goes to other code, or where it cannot be followed.
    Escapes,
    Unrouted,
    /// A macro that cannot be seen may use it.
    Macro,
    /// A fused weight is used in another way than by a fused product.
    Computed,
    /// It goes to candle's own fused product.
    Unplaced,

    // What crosses a call of it.
    Argument(Obstacle),
    /// An argument is one that the attribute does not hand to the runtime.
    Stays,
    State,
    /// An argument is a weight or a layer of the caller.
    Lent,
    Result,
}

impl Cause {
    pub fn proven_if(self, is_proven: bool) -> Hazard {
        Hazard {
            cause: self,
            is_proven,
        }
    }
}
