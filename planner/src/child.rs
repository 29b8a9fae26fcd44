//! The children of a unit that may be placed apart from it.

use serde::{Deserialize, Serialize};

use crate::json::is_default;

/// A part of a unit that may live elsewhere. A call's arguments go there, and its result comes back.
///
/// Its tensors are listed with the unit's, and [name it](crate::TensorSpec::child). It shares no weight with anything
/// else.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Child {
    /// The checkpoint prefix of its weights, or its field path if it has none to itself. Unique in the model.
    pub name: String,
    /// How much of it a token uses.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kind: ChildKind,
    /// Its weights cannot be streamed, so it is stored where it executes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resident: bool,
    /// Its weights cannot wait on disk.
    #[serde(default, skip_serializing_if = "is_default")]
    pub in_memory: bool,
}

impl Child {
    /// A child that can be streamed from host memory and from disk.
    pub fn new(name: impl Into<String>, kind: ChildKind) -> Self {
        Self {
            name: name.into(),
            kind,
            resident: false,
            in_memory: false,
        }
    }
}

/// What a [`Child`] is.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ChildKind {
    /// Every token uses all of it.
    #[default]
    Dense,
    /// One of a list of experts.
    Expert {
        /// The list's checkpoint prefix, or its field path.
        list: String,
        /// Its place in the list.
        index: usize,
    },
    /// One matrix of each expert, in a weight of three dimensions. Only the chosen experts' parts are read.
    Fused {
        /// How many there are.
        experts: usize,
    },
}
