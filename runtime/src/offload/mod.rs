//! Keeps weights off their device until they are needed.
//!
//! An offloaded weight is an ordinary tensor that is [absent](crate::internals::Absent) between uses. A pager's
//! thread brings weights in: those of a unit when it is called, those of the unit that is likely to follow, and
//! any single weight that some code is found to be waiting for. So routed calls only make offload faster: a weight that
//! is read outside one still has the right values.
//!
//! The modules are in layers, and each imports only those before it.
//!
//! 1. One weight: `host`, `away`, `paged`, `policy`, `weight`.
//! 2. The pager's thread: `room`, `convoy`, `worker`.
//! 3. What other threads hold: `budget`, `pager`, `pieces`.

mod away;
mod budget;
mod convoy;
mod host;
mod paged;
mod pager;
mod pieces;
mod policy;
mod room;
mod weight;
mod worker;

pub(crate) use self::away::AwayBlocks;
pub(crate) use self::budget::{Budget, Stay};
pub(crate) use self::host::HostCopy;
pub(crate) use self::pager::{Lease, Pager, end_pass};
pub(crate) use self::pieces::{Piece, Pieces, with_bytes};
