//! What one round of the fix passes on to the next.

use std::collections::{BTreeMap, BTreeSet};

use crate::ids::TypeId;

/// Edits add no type, so a `TypeId` stays valid from round to round.
#[derive(Clone, Default)]
pub(super) struct Learnt {
    /// The types that the fix has split. Those that their author split stay so.
    pub split: BTreeSet<TypeId>,
    /// Those of them with a join that cannot be bridged, each with a reason.
    pub kept_whole: BTreeMap<TypeId, String>,
    /// The types that cross a routed call, and were not `Shardable`.
    pub passed: BTreeSet<TypeId>,
}
