//! The lints. Each file holds one: its name, its explanation, its detection and its fix. `rules.rs` lists them.

mod captured_state;
mod check;
mod child_weight_read;
mod device_kind_branch;
mod global_tensor;
mod gpu_only_kernel;
mod joins;
mod lost_write;
mod mismatched_features;
mod missing_declaration;
mod missing_shardable;
mod not_shardable;
mod raw_pointer_write;
mod rules;
mod run;
mod shared_state;
mod skipped_tensors;
mod stale_declaration;
mod stored_device_kind;
mod tensor_identity;
mod trapped_stack;
mod unadopted_model;
mod unanalysed_code;
mod unbridged_join;
mod undeclared_random;
mod unknown_lint;
mod unmovable_result;
mod unordered_bridge;
mod unplaced;
mod unrouted_call;
mod unsafe_apart;

pub use self::rules::{ALL, named};
pub(crate) use self::run::{
    fix, gpu_only_calls, mendable, of_type, on_declarations_and_joins, returned_types, run,
};
pub(crate) use self::unanalysed_code::unreadable;
pub(crate) use self::unsafe_apart::words as words_on_apart;
pub use crate::report::{Level, Lint};
