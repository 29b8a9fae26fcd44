//! The list of lints.

use super::check::Check;
use crate::edit::{Editor, Mended};
use crate::report::{Finding, Lint};

pub(super) struct Rule {
    pub lint: &'static Lint,
    pub check: fn(&mut Check),
    /// It is empty if the lint has no fix.
    pub fix: &'static [fn(&Finding, &mut Editor) -> Mended],
}

/// Each entry is a lint's file. `in is_split` runs the lint only on split types, and `with fix` names its fix.
macro_rules! rules {
    ($($file:ident $(in $test:ident)? $(with $fix:ident)?,)*) => {
        /// Every lint, in the order of the manual.
        pub static ALL: [&Lint; RULES.len()] = [$(&super::$file::LINT),*];

        pub(super) const RULES: &[Rule] = &[$(Rule {
            lint: &super::$file::LINT,
            check: |check| $(if check.$test())? { super::$file::check(check) },
            fix: &[$(super::$file::$fix)?],
        }),*];
    };
}

rules! {
    missing_declaration with fix,
    unbridged_join with fix,
    missing_shardable with fix,
    mismatched_features,
    unrouted_call with fix,
    child_weight_read in is_split with fix,
    unsafe_apart,
    skipped_tensors,
    global_tensor,
    not_shardable,
    shared_state with fix,
    lost_write in is_split,
    raw_pointer_write,
    tensor_identity,
    captured_state in is_split,
    unmovable_result in is_split,
    device_kind_branch in is_split,
    unordered_bridge with fix,
    unanalysed_code with fix,
    stale_declaration with fix,
    undeclared_random with fix,
    stored_device_kind in is_split,
    gpu_only_kernel,
    trapped_stack,
    unadopted_model,
    unknown_lint,
}

/// The lint of this name. Hyphens may stand for underscores.
pub fn named(name: &str) -> Option<&'static Lint> {
    ALL.into_iter()
        .find(|lint| lint.name == name.replace('-', "_"))
}
