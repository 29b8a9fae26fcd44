#![doc = include_str!("doc/crate.md")]
#![deny(unsafe_code)]
#![cfg_attr(docsrs, feature(doc_cfg))]

mod call;
mod constructor;
mod copies;
mod dispatch;
mod elements;
mod error;
mod fields;
pub mod gguf;
mod gradient;
mod hardware;
mod held;
mod impls;
#[allow(unsafe_code, reason = "it reads the insides of candle")]
mod internals;
mod load;
mod log;
mod members;
pub mod nn;
mod offload;
mod pairs;
mod profile;
mod recompute;
mod replaced;
mod save;
mod survey;
mod sync;
pub mod testing;
mod traits;
mod transfer;
mod uses;
mod visit;
mod weights;

pub use shardable_checkpoint::TensorFault;
// The macros are documented here, where their examples can be compiled and their links resolve.
#[doc = include_str!("doc/derive.md")]
pub use shardable_macros::Shardable;
#[doc = include_str!("doc/attribute.md")]
pub use shardable_macros::shardable;
pub use shardable_planner::{
    Card, Description, DeviceMap, DoesNotFit, Engine, MaxMemory, Optimizer, Place, Placement, Plan,
    PlanError, Planner, Profile, Remedy, Speed, Strategy, Ties, Usage, Workload,
};

pub use self::call::{device_of, device_of_opaque, in_chunks, transfer};
pub use self::constructor::Constructor;
pub use self::error::{Error, ErrorKind};
pub use self::load::{Loaded, Loader, Progress, Request, progress_bar};
pub use self::members::Members;
pub use self::recompute::recompute;
pub use self::traits::Shardable;

/// What generated code uses. It may change in any release.
#[doc(hidden)]
pub mod __private {
    pub use inventory::submit;

    pub use crate::call::{Argument, Entry, Mover, Target, after_statement, drawn};
    pub use crate::dispatch::{Changed, Probe, never, probe, traits};
    pub use crate::fields::{Boxed, Cloner, Field, InOption, InVec, Plain, Sealed};
    pub use crate::members::{swap_members, visit_members, visit_members_mut, write_back_members};
    pub use crate::pairs::{Known, Route};
    pub use crate::traits::Census;
    pub use crate::visit::{Follow, Role, Slot, Visitor};

    /// The table of a `#[shardable]` impl.
    pub mod uses {
        pub use crate::uses::{GenericType, Loan, Method, Methods, Use, UseKind};
    }
}
