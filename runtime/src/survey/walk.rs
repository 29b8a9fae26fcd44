//! Tells which unit a walk is in. A unit is an outermost whole value, or a tensor of a split one.

use std::fmt::Write;

use crate::call::registry::Position;
use crate::visit::{Node, Role};

/// One step into a value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum PathSegment {
    /// Into a split type, by its full name.
    Owner(&'static str),
    Field(&'static str),
    Item(Position),
    Key(String),
    /// Into a cell or a whole type, which has no name.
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
    /// The nodes entered inside the current unit, its own type first.
    inner: Vec<PathSegment>,
    whole: &'static str,
    /// Where in `inner` the outermost field that is declared `apart` is.
    apart_at: Option<usize>,
    /// Where the type of the child in that field is, and its name.
    child_type: Option<(usize, &'static str)>,
}

impl Cursor {
    pub fn enter(&mut self, node: Node<'_>) {
        let step = match node {
            Node::Type(name, role) => return self.enter_type(name, role),
            Node::Field(name)
            | Node::Follow(Some(name))
            | Node::FollowReads(name)
            | Node::Stay(name)
            | Node::Apart(name) => PathSegment::Field(name),
            Node::Item { index, len } => PathSegment::Item(Position { index, len }),
            Node::Entry(key) => PathSegment::Key(format!("{key:?}").replace('"', "")),
            Node::Follow(None) | Node::Cell(_) => PathSegment::Hidden,
        };
        if self.inner.is_empty() {
            return self.steps.push(step);
        }
        if matches!(node, Node::Apart(_)) {
            self.apart_at.get_or_insert(self.inner.len());
        }
        self.inner.push(step);
    }

    fn enter_type(&mut self, name: &'static str, role: Role) {
        if self.inner.is_empty() {
            if role == Role::Split {
                return self.steps.push(PathSegment::Owner(name));
            }
            self.whole = name;
        }
        if self.apart_at.is_some() {
            self.child_type.get_or_insert((self.inner.len(), name));
        }
        self.inner.push(PathSegment::Hidden);
    }

    pub fn leave(&mut self) {
        if self.inner.pop().is_none() {
            self.steps.pop();
        }
        self.apart_at.take_if(|at| *at == self.inner.len());
        self.child_type.take_if(|(at, _)| *at == self.inner.len());
    }

    /// The full name of the whole type that the walk is inside.
    pub fn whole(&self) -> Option<&'static str> {
        (!self.inner.is_empty()).then_some(self.whole)
    }

    /// The named fields from the current unit to the current place.
    pub fn inner_fields(&self) -> Vec<&'static str> {
        self.inner
            .iter()
            .filter_map(PathSegment::field_name)
            .collect()
    }

    /// The steps from the current unit to the child that is declared `apart`, if the walk is in one. Each element of a
    /// list is a child.
    pub fn child_steps(&self) -> Option<&[PathSegment]> {
        self.apart_at?;
        Some(&self.inner[..self.child_type.map_or(self.inner.len(), |(at, _)| at)])
    }

    /// The dotted path of that child in the model.
    pub fn child_path(&self) -> Option<String> {
        Some(dotted(&[&self.steps, self.child_steps()?].concat()))
    }

    /// The full name of that child's type; none for a bare tensor, or before the walk has entered the type.
    pub fn child_type(&self) -> Option<&'static str> {
        self.child_type.map(|(_, name)| name)
    }
}
