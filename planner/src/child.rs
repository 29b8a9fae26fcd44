//! The children of a unit that may be placed apart from it.

use foldhash::{HashMap, HashMapExt, HashSet, HashSetExt};
use serde::{Deserialize, Serialize};

use crate::error::{Result, refuse};
use crate::json::is_default;
use crate::{Description, Unit};

/// How a model gets children.
pub(crate) const DECLARE_APART: &str =
    "mark their fields `#[shard(apart)]`, as `cargo shard-lint --fix` does for experts";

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
    /// More experts than this in one weight are taken for a mistake.
    pub(crate) const MOST_EXPERTS: usize = 1 << 24;

    /// A child that can be streamed from host memory and from disk.
    pub fn new(name: impl Into<String>, kind: ChildKind) -> Self {
        Self {
            name: name.into(),
            kind,
            resident: false,
            in_memory: false,
        }
    }

    /// Whether a token uses only a part of it, or of its list.
    pub(crate) fn is_sparse(&self) -> bool {
        self.kind != ChildKind::Dense
    }

    /// The list that it is an expert of, and its place there.
    pub(crate) fn list(&self) -> Option<(&str, usize)> {
        match &self.kind {
            ChildKind::Expert { list, index } => Some((list, *index)),
            _ => None,
        }
    }

    /// Whether it is the expert after `previous`, and may go to the same places.
    pub(crate) fn continues(&self, previous: &Self) -> bool {
        let before = (self.list()).and_then(|(list, index)| Some((list, index.checked_sub(1)?)));
        before.is_some()
            && before == previous.list()
            && (self.resident, self.in_memory) == (previous.resident, previous.in_memory)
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

impl Description {
    pub(crate) fn validate_children(&self) -> Result<()> {
        const FIX: &str = "describe the model again";
        let (mut names, mut holders) = (HashSet::new(), HashMap::new());
        for (at, unit) in self.units.iter().enumerate() {
            let (Unit { name, children, .. }, mut experts) = (unit, HashSet::new());
            for child in children {
                if !names.insert(&child.name) {
                    refuse!(
                        "the description has two children named `{}`; {FIX}",
                        child.name
                    );
                }
                if let Some((list, index)) = child.list().filter(|&it| !experts.insert(it)) {
                    refuse!("the description has expert {index} of `{list}` twice; {FIX}");
                }
                if let ChildKind::Fused { experts } = child.kind
                    && !(1..=Child::MOST_EXPERTS).contains(&experts)
                {
                    refuse!(
                        "the description gives `{}` {experts} experts; {FIX}",
                        child.name
                    );
                }
            }
            let mut indices = unit
                .tensors
                .iter()
                .filter_map(|it| Some((&it.key, it.child?)));
            if let Some((key, child)) = indices.find(|&(_, child)| child >= children.len()) {
                refuse!(
                    "the description gives `{key}` to child {child} of `{name}`, which has {} children; {FIX}",
                    children.len()
                );
            }
            let in_children = unit.weights().filter(|weight| weight.child.is_some());
            holders.extend(in_children.map(|weight| (&weight.key, (at, weight.child))));
        }
        for (at, unit) in self.units.iter().enumerate() {
            for weight in unit.weights() {
                if (holders.get(&weight.key)).is_some_and(|&holder| holder != (at, weight.child)) {
                    refuse!(
                        "the description shares `{}` between a child and something else, \
                         and a child can share no weight; {FIX}",
                        weight.key
                    );
                }
            }
        }
        Ok(())
    }
}
