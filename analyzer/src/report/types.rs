//! Verdicts on types.

use super::{Join, Location};
use crate::attrs::Declaration;

/// What a type's code permits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It must stay on one device.
    NoSplit,
    /// It may be cut, once each of its joins is bridged.
    Split,
}

impl Verdict {
    /// A type that leads to a stack is split. Any other has to be whole if it has joins.
    pub(crate) fn of(joins: &[Join], has_stack: bool) -> Self {
        if has_stack || joins.is_empty() {
            Self::Split
        } else {
            Self::NoSplit
        }
    }

    /// Its stable name.
    pub fn name(self) -> &'static str {
        match self {
            Self::NoSplit => "no_split",
            Self::Split => "split",
        }
    }
}

/// A struct or an enum.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Type {
    /// Its name.
    pub name: String,
    /// Where its name is.
    pub location: Location,
    /// Whether it derives or implements `Shardable`.
    pub is_shardable: bool,
    /// Whether it holds tensors or a device, or may.
    pub holds_tensors: bool,
    /// Whether it has a verdict to speak of: it holds or handles tensors, and is reported on or under a type that is.
    pub is_analysed: bool,
    /// Whether those include weights, and not only state or tables.
    pub has_weights: bool,
    /// The declarations that it has.
    pub declared: Vec<(Declaration, Location)>,
    /// The declarations that it should have; none if being whole by default is right.
    ///
    /// It is `split` only where that is needed: on the owners of an outermost stack, and their ancestors.
    pub inferred: Vec<Declaration>,
    /// What its code permits.
    pub verdict: Verdict,
    /// Its unbridged joins, were each of its fields on a device of its own.
    pub joins: Vec<Join>,
    /// The field that is, or leads to, an outermost stack.
    pub stack: Option<usize>,
    /// Its fields; for an enum, those of every variant.
    pub fields: Vec<Field>,
    /// Its impls.
    pub impls: Vec<Impl>,
}

/// A field.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Field {
    /// Its name, or its position.
    pub name: String,
    /// From the first token after its attributes to the end of its type.
    pub location: Location,
    /// Its type.
    pub type_location: Location,
    /// The analysed types that its type names, and the implementors of the traits that it names.
    pub types: Vec<usize>,
    /// Whether it is marked `skip`.
    pub skip: bool,
    /// Whether it can be declared `apart`. Only inference works this out.
    pub allows_apart: bool,
    /// Whether it holds experts: a fused weight, or a list in which the data chooses the layers that run. Only
    /// inference works this out.
    pub is_experts: bool,
}

/// An impl.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Impl {
    /// From the first token after its attributes to the end of its type.
    pub head: Location,
    /// Whether it has `#[shardable]`.
    pub is_shardable: bool,
    /// Whether it needs that when its type is `split`.
    pub calls_children: bool,
}

/// A model: a weighted type that no other is built around.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Root {
    /// The type.
    pub ty: usize,
    /// The outermost types under it that must be whole, or are declared so.
    pub no_split_modules: Vec<usize>,
    /// The types under it, itself included, that may be cut and have joins to bridge.
    pub bridged: Vec<usize>,
    /// For a PyTorch model, how its own list fares.
    pub list: Option<ListCheck>,
}

/// How a model's `_no_split_modules` compares with its code. Each join comes with the position of its type.
#[derive(Clone, Debug)]
pub struct ListCheck {
    /// The names that the class declares or inherits.
    pub declared: Option<Vec<String>>,
    /// The joins that are left when those classes, and the ones that the model's children list, are kept whole.
    pub exposed: Vec<(usize, Join)>,
    /// The joins that are left under the inferred list.
    pub bridges: Vec<(usize, Join)>,
}

impl Root {
    /// The joins to bridge, each with its type.
    pub fn bridges<'a>(&'a self, types: &'a [Type]) -> Vec<(&'a Type, &'a Join)> {
        let all_of = |id: &usize| {
            types[*id]
                .joins
                .iter()
                .map(|join| (&types[*id], join))
                .collect::<Vec<_>>()
        };
        match &self.list {
            Some(list) => list
                .bridges
                .iter()
                .map(|(id, join)| (&types[*id], join))
                .collect(),
            None => self.bridged.iter().flat_map(all_of).collect(),
        }
    }
}
