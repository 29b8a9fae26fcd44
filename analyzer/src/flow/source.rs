//! Where a tensor's device comes from.

use std::collections::HashSet;
use std::rc::Rc;

use super::Flow;
use crate::ir::Span;
use crate::program::{FnId, TypeId};
use crate::report::{Location, Origin, OriginKind};

pub(super) type Src = usize;

/// The source of everything on `Device::Cpu`.
pub(super) const HOST: Src = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Host,
    Argument,
    /// A field of `self`, before it is told apart into the next four.
    Own,
    Parameter,
    Stored,
    StoredDevice,
    Child,
    /// A tensor of a child, read without calling it.
    Weight,
    Output,
    /// One of its inputs, or each of them if it is `many`.
    Merge,
    Bridged,
    Unknown,
    /// Inside a child: state that it was given.
    State,
    /// Inside a child: a shared argument, which may be a copy.
    Lent,
    /// Not a device: the identity of a number.
    Scalar,
}

#[derive(Clone)]
pub(super) struct Source {
    pub kind: Kind,
    pub label: Rc<str>,
    pub location: Location,
    /// The source whose device it shares. Two tensors may meet only if this is equal.
    pub device: Src,
    /// The newest source that its device depends on, to tell what varies within a loop.
    pub born: Src,
    /// It stands for the elements of a collection, each on a device of its own.
    pub many: bool,
    /// Every tensor inside its value is on its device.
    pub uniform: bool,
    /// Its elements are no longer at the positions that they have in their stack.
    pub shifted: bool,
    /// Calls of it move nothing: it is in a skipped field, or behind a trait object.
    pub skipped: bool,
    /// It is in a field marked `follow`.
    pub follows: bool,
    /// It is computed from a child's output.
    pub projected: bool,
    /// Its position in the list that it was taken from.
    pub position: Option<Key>,
    /// The innermost field that holds it.
    pub field: Option<(TypeId, usize)>,
    /// The field of `self` that it is under.
    pub own_field: Option<usize>,
    /// What its value was computed from.
    pub inputs: Vec<Src>,
}

/// Names a part of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Key {
    Integer(i64),
    Scalar(Src),
    Field(TypeId, usize),
    /// A member of an unknown value, by the hash of its name.
    Member(usize),
    Accessor(FnId),
}

impl Source {
    pub fn new(kind: Kind, label: Rc<str>, location: Location) -> Self {
        Self {
            kind,
            label,
            location,
            device: HOST,
            born: HOST,
            many: false,
            uniform: false,
            shifted: false,
            skipped: false,
            follows: false,
            projected: false,
            position: None,
            field: None,
            own_field: None,
            inputs: Vec::new(),
        }
    }
}

impl Flow<'_, '_> {
    /// Adds a source with a device of its own.
    pub(super) fn add(&mut self, source: Source) -> Src {
        let id = self.sources.len();
        self.sources.push(Source {
            device: id,
            born: id,
            ..source
        });
        id
    }

    pub(super) fn source(&mut self, kind: Kind, label: Rc<str>, span: Span) -> Src {
        self.add(Source::new(kind, label, self.locate(span)))
    }

    /// Adds a source on the device of `other`.
    pub(super) fn alias(&mut self, source: Source, other: Src) -> Src {
        let Source { device, born, .. } = self.sources[other];
        self.sources.push(Source {
            device,
            born,
            ..source
        });
        self.sources.len() - 1
    }

    /// The same child, reached in a way whose calls move nothing.
    pub(super) fn unrouted(&mut self, child: Src) -> Src {
        let source = Source {
            skipped: true,
            ..self.sources[child].clone()
        };
        self.alias(source, child)
    }

    /// `source`, moved to the device of `other`.
    pub(super) fn rebase(&mut self, source: Src, other: Src) -> Src {
        let (old, new) = (&self.sources[source], &self.sources[other]);
        if old.kind == new.kind
            || new.kind == Kind::Merge && !matches!(old.kind, Kind::Child | Kind::Weight)
        {
            return other;
        }
        self.alias(
            Source {
                position: new.position,
                uniform: old.uniform && new.uniform,
                ..old.clone()
            },
            other,
        )
    }

    pub(super) fn device(&self, source: Src) -> Src {
        self.sources[source].device
    }

    pub(super) fn kind(&self, source: Src) -> Kind {
        self.sources[source].kind
    }

    pub(super) fn is_many(&self, source: Src) -> bool {
        self.sources[self.device(source)].many
    }

    /// Whether `later` was computed from a value on the device of `earlier`.
    pub(super) fn descends(&self, later: Src, earlier: Src) -> bool {
        let mut wanted = vec![self.device(earlier)];
        if self.kind(earlier) == Kind::Merge {
            wanted.extend(
                self.sources[earlier]
                    .inputs
                    .iter()
                    .map(|input| self.device(*input)),
            );
        }
        let mut seen = HashSet::new();
        let mut pending = self.sources[later].inputs.clone();
        while let Some(source) = pending.pop().filter(|_| seen.len() < 256) {
            if wanted.contains(&self.device(source)) {
                return true;
            }
            if seen.insert(source) {
                pending.extend(&self.sources[source].inputs);
            }
        }
        false
    }

    pub(super) fn origin(&self, source: Src) -> Origin {
        let source = &self.sources[source];
        let kind = match source.kind {
            Kind::Host => OriginKind::Host,
            Kind::Argument | Kind::State | Kind::Lent => OriginKind::Argument,
            Kind::Parameter => OriginKind::Parameter,
            Kind::Own | Kind::Stored => OriginKind::State,
            Kind::StoredDevice => OriginKind::Device,
            Kind::Child => OriginKind::Child,
            Kind::Weight => OriginKind::Weight,
            Kind::Output => OriginKind::Output,
            Kind::Bridged => OriginKind::Bridge,
            Kind::Merge | Kind::Unknown | Kind::Scalar => OriginKind::Unknown,
        };
        Origin {
            kind,
            name: source.label.to_string(),
            location: source.location,
            field: source.own_field,
        }
    }

    /// What the sources stand for, with merged values taken apart.
    pub(super) fn origins(&self, sources: &[Src]) -> Vec<Origin> {
        let mut origins = Vec::new();
        let mut seen = HashSet::new();
        let mut pending: Vec<_> = sources.iter().rev().copied().collect();
        while let Some(source) = pending.pop().filter(|_| origins.len() < 4) {
            if !seen.insert(source) {
                continue;
            }
            if self.kind(source) == Kind::Merge {
                pending.extend(self.sources[source].inputs.iter().rev());
            } else if !origins.contains(&self.origin(source)) {
                origins.push(self.origin(source));
            }
        }
        origins
    }
}
