//! Which arguments the runtime can move to a callee, and which results back to a caller.
//!
//! The contract is the table of arguments in `docs/declarations.md`. A test runs each row through this and through the
//! runtime.

mod arguments;
mod results;
mod search;

pub(crate) use arguments::obstacles;
pub(crate) use results::{comes_back, result_obstacles};
pub(crate) use search::has_cell;

use crate::ids::TypeId;

/// Why an argument cannot be moved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Obstacle {
    /// A type of the program that is not `Shardable`.
    Lacks(TypeId),
    /// A type of another crate.
    Foreign,
    /// A type parameter or a trait object with no `Shardable` bound.
    Unbounded,
    /// A type parameter or a trait object that has a `Shardable` bound, but is borrowed inside another value.
    Wrapped,
    /// A closure, or a layer that hides its tensors.
    Hidden,
    /// A `&` to tensors in something that is changed in place.
    Borrowed,
    /// A `&mut` or a guard in something that has to be copied.
    Exclusive,
    /// A struct behind an `Arc` or an `Rc` that has cells or a `Drop`. A copy would not share that state with the
    /// struct's other owners.
    Shared(TypeId),
    /// The argument has cells, which a closure or another argument may read during the call.
    Watched,
    /// The callee's result borrows from the argument, and a moved copy lives only as long as the call.
    Returned,
    /// A skipped field that a copy cannot have, or would not write back.
    Skipped(TypeId, usize),
    /// A type that has a `Drop` and no `Clone`, in something that has to be copied.
    Unique(TypeId),
    /// A `Result` whose error cannot be made from candle's, so a copy that fails could not be reported.
    Error,
}
