//! The lints. Each file holds one: its name, its explanation, its detection and its fix. `rules.rs` lists them.

mod check;
mod child_weight_read;
mod joins;
mod missing_declaration;
mod missing_shardable;
pub(crate) mod provable;
mod unbridged_join;

#[cfg(feature = "files")]
mod captured_device;
#[cfg(feature = "files")]
mod captured_state;
#[cfg(feature = "files")]
mod device_kind_branch;
#[cfg(feature = "files")]
mod global_tensor;
#[cfg(feature = "files")]
mod lost_write;
#[cfg(feature = "files")]
mod mismatched_features;
#[cfg(feature = "files")]
mod not_shardable;
#[cfg(feature = "files")]
mod raw_pointer_write;
#[cfg(feature = "files")]
mod rules;
#[cfg(feature = "files")]
mod shared_state;
#[cfg(feature = "files")]
mod skipped_tensors;
#[cfg(feature = "files")]
mod stale_declaration;
#[cfg(feature = "files")]
mod stored_device_kind;
#[cfg(feature = "files")]
mod tensor_identity;
#[cfg(feature = "files")]
mod trapped_stack;
#[cfg(feature = "files")]
mod unadopted_model;
#[cfg(feature = "files")]
mod unanalysed_code;
#[cfg(feature = "files")]
mod undeclared_random;
#[cfg(feature = "files")]
mod unknown_lint;
#[cfg(feature = "files")]
mod unmovable_result;
#[cfg(feature = "files")]
mod unordered_bridge;
#[cfg(feature = "files")]
mod unplaced;
#[cfg(feature = "files")]
mod unrouted_call;

pub use crate::report::{Level, Lint};
#[cfg(feature = "files")]
pub use rules::{ALL, named};
#[cfg(feature = "files")]
pub(crate) use {
    rules::fix, rules::mendable, rules::of_type, rules::returned_types, rules::run,
    unanalysed_code::unreadable,
};
