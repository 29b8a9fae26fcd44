//! Tells which unit a walk is in. A unit is an outermost whole value, or a tensor of a split one.

use std::fmt::Write;

use crate::call::registry::Position;
use crate::visit::{Node, Role};

/// One step from the root, through split types and containers only.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum PathSegment {
    /// Into a split type, by its full name.
    Owner(&'static str),
    Field(&'static str),
    Item(Position),
    Key(String),
    /// Into a cell, which has no name.
    Hidden,
}

impl PathSegment {
    /// The name by which `#[shardable]` knows this step: it sees only named fields.
    pub fn field_name(&self) -> Option<&'static str> {
        match self {
            Self::Field(name) if !name.starts_with(|first: char| first.is_ascii_digit()) => {
                Some(name)
            }
            _ => None,
        }
    }
}

/// The steps as a dotted path, such as `layers.3`.
pub(crate) fn dotted(steps: &[PathSegment]) -> String {
    let mut path = String::new();
    for step in steps {
        let dot = if path.is_empty() { "" } else { "." };
        // Writing to a string cannot fail.
        let _ = match step {
            PathSegment::Field(name) => write!(path, "{dot}{name}"),
            PathSegment::Item(position) => write!(path, "{dot}{}", position.index),
            PathSegment::Key(key) => write!(path, "{dot}{key}"),
            PathSegment::Owner(_) | PathSegment::Hidden => Ok(()),
        };
    }
    path
}

/// The part of a visitor that tracks its place.
#[derive(Default)]
pub(crate) struct Cursor {
    /// The steps to the current unit, or to the current place if that is outside any.
    pub steps: Vec<PathSegment>,
    /// The nodes entered inside the current unit, its own type first, each with its name if it is a named field.
    inner: Vec<Option<&'static str>>,
    whole: &'static str,
}

impl Cursor {
    pub fn enter(&mut self, node: Node<'_>) {
        let step = match node {
            Node::Type(name, Role::Split) => PathSegment::Owner(name),
            Node::Type(name, _) => {
                if self.inner.is_empty() {
                    self.whole = name;
                }
                return self.inner.push(None);
            }
            Node::Field(name)
            | Node::Follow(Some(name))
            | Node::FollowReads(name)
            | Node::Stay(name)
            | Node::Apart(name) => PathSegment::Field(name),
            Node::Item { index, len } => PathSegment::Item(Position { index, len }),
            Node::Entry(key) if self.inner.is_empty() => {
                PathSegment::Key(format!("{key:?}").replace('"', ""))
            }
            Node::Entry(_) | Node::Follow(None) | Node::Cell(_) => PathSegment::Hidden,
        };
        if self.inner.is_empty() {
            self.steps.push(step);
        } else {
            self.inner.push(step.field_name());
        }
    }

    pub fn leave(&mut self) {
        if self.inner.pop().is_none() {
            self.steps.pop();
        }
    }

    /// The full name of the whole type that the walk is inside.
    pub fn whole(&self) -> Option<&'static str> {
        (!self.inner.is_empty()).then_some(self.whole)
    }

    /// The named fields from the current unit to the current place.
    pub fn inner_fields(&self) -> Vec<&'static str> {
        self.inner.iter().flatten().copied().collect()
    }
}
