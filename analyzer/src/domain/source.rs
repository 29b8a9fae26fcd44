//! Where a tensor's device comes from.

use std::collections::HashSet;
use std::ops::{Index, IndexMut};
use std::rc::Rc;

use index_vec::IndexVec;

use super::Key;
use crate::ids::{Src, TypeId};
use crate::report::{Location, Origin, OriginKind};

/// The source of everything on the CPU.
pub(crate) const HOST: Src = Src::from_raw_unchecked(0);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Host,
    Argument,
    /// A field of `self`, before it is classed as one of the next four kinds.
    Field,
    Parameter,
    Stored,
    StoredDevice,
    Child,
    /// A tensor of a child, read without calling it.
    Weight,
    Output,
    /// The result of a merge. It stands for one of its inputs, or for all of them if it is `many`.
    Merge,
    Bridged,
    Unknown,
    /// Inside a child: state that it was given.
    State,
    /// Inside a child: a shared argument, which may be a copy.
    Shared,
    /// Not a device: the identity of a number.
    Scalar,
}

/// While a layer is evaluated: which layer's part of the state a tensor is in. Each part stays on its layer's device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Layers {
    /// It is in no list, or it is this layer's own element.
    This,
    /// It stands for every element of this list.
    All(Src),
    /// It is in another layer's element of this list.
    Other(Src),
}

#[derive(Clone, Debug)]
pub(crate) struct Source {
    pub kind: Kind,
    /// Its name in messages. No decision depends on it.
    pub label: Rc<str>,
    pub location: Location,
    /// The source whose device it shares. Two tensors may meet only if this is equal.
    pub device: Src,
    /// The newest source that it depends on, to tell what varies within a loop.
    pub newest: Src,
    /// It stands for the elements of a collection, each on a device of its own.
    pub many: bool,
    /// It is, or is inside, an element of a collection.
    pub listed: bool,
    /// Every tensor inside its value is on its device.
    pub uniform: bool,
    /// Its elements are no longer at the positions that they have in their stack.
    pub shifted: bool,
    /// Calls of it move nothing: it is in a skipped field, or behind a trait object.
    pub unrouted: bool,
    /// It is in a field marked `follow`.
    pub follows: bool,
    /// It is computed from a child's output.
    pub projected: bool,
    /// No plan moves it: it is on the host, or comes from unknown code that was given nothing of the model's.
    pub is_fixed: bool,
    /// It depends on code or on a type that could not be seen. With those in sight, it might agree with more.
    pub is_guess: bool,
    /// The global or the skipped field that its device may come from. No plan places those.
    pub unplaced: Option<Src>,
    /// Its position in the list that it was taken from.
    pub position: Option<Key>,
    /// The innermost field that holds it.
    pub field: Option<(TypeId, usize)>,
    /// The field of `self` that it is under.
    pub own_field: Option<usize>,
    /// What its value was computed from.
    pub inputs: Vec<Src>,
    /// The value holds only the tensor library's own types, even where the analysis does not know its shape.
    pub familiar: bool,
    pub layers: Layers,
}

impl Source {
    pub fn new(kind: Kind, label: Rc<str>, location: Location) -> Self {
        Self {
            kind,
            label,
            location,
            device: HOST,
            newest: HOST,
            many: false,
            listed: false,
            uniform: false,
            shifted: false,
            unrouted: false,
            follows: false,
            projected: false,
            is_fixed: false,
            is_guess: kind == Kind::Unknown,
            unplaced: None,
            position: None,
            field: None,
            own_field: None,
            inputs: Vec::new(),
            familiar: false,
            layers: Layers::This,
        }
    }

    /// Whether it is an argument of the child that is being looked into.
    pub fn is_given(&self) -> bool {
        matches!(self.kind, Kind::State | Kind::Shared)
    }

    /// Whether it is a child, or a weight of one.
    pub fn is_of_child(&self) -> bool {
        matches!(self.kind, Kind::Child | Kind::Weight)
    }
}

/// The sources of one evaluation.
pub(crate) struct Sources(IndexVec<Src, Source>);

impl Default for Sources {
    fn default() -> Self {
        let host = Source {
            is_fixed: true,
            ..Source::new(Kind::Host, "the host".into(), Location::default())
        };
        Self(vec![host].into())
    }
}

impl Index<Src> for Sources {
    type Output = Source;

    fn index(&self, source: Src) -> &Source {
        &self.0[source]
    }
}

impl IndexMut<Src> for Sources {
    fn index_mut(&mut self, source: Src) -> &mut Source {
        &mut self.0[source]
    }
}

impl Sources {
    /// The number that the next source will get.
    pub fn next(&self) -> Src {
        self.0.next_idx()
    }

    /// Adds a source with a device of its own.
    pub fn add(&mut self, source: Source) -> Src {
        let id = self.next();
        self.0.push(Source {
            device: id,
            newest: id,
            ..source
        })
    }

    /// Adds a source on the device of `other`.
    pub fn alias(&mut self, source: Source, other: Src) -> Src {
        let Source { device, newest, .. } = self[other];
        debug_assert_eq!(self[device].device, device, "aliases do not chain");
        self.0.push(Source {
            device,
            newest,
            unplaced: self[other].unplaced,
            is_fixed: self[other].is_fixed,
            is_guess: source.is_guess || self[other].is_guess,
            ..source
        })
    }

    /// Adds a changed copy of `source`, on the same device.
    pub fn vary(&mut self, source: Src, change: impl FnOnce(&mut Source)) -> Src {
        let mut changed = self[source].clone();
        change(&mut changed);
        self.alias(changed, source)
    }

    /// `source`, with all the tensors of its value on the device of `other`.
    pub fn gathered_at(&mut self, source: Src, other: Src) -> Src {
        let mut moved = self[source].clone();
        moved.uniform = true;
        self.alias(moved, other)
    }

    /// `source`, where routed calls do not see it.
    pub fn unrouted(&mut self, source: Src) -> Src {
        self.vary(source, |hidden| hidden.unrouted = true)
    }

    /// Adds a changed copy of `source`, on a device of its own.
    pub fn apart(&mut self, source: Src, change: impl FnOnce(&mut Source)) -> Src {
        let mut changed = self[source].clone();
        change(&mut changed);
        self.add(changed)
    }

    /// `source`, moved to the device of `other`.
    pub fn rebase(&mut self, source: Src, other: Src) -> Src {
        let (old, new) = (&self[source], &self[other]);
        let is_alike = old.kind == new.kind || new.kind == Kind::Merge && !old.is_of_child();
        if is_alike && old.unrouted <= new.unrouted && old.uniform >= new.uniform {
            self.widen(other, source);
            return other;
        }
        let moved = Source {
            position: new.position,
            uniform: old.uniform && new.uniform,
            ..old.clone()
        };
        self.alias(moved, other)
    }

    /// Whether `source` already has each fact of `other` that the lints look for, such as "comes from a global".
    pub fn covers(&self, source: Src, other: Src) -> bool {
        let (source, other) = (&self[source], &self[other]);
        source.unplaced.is_some() >= other.unplaced.is_some()
            && source.layers >= other.layers
            && source.familiar <= other.familiar
            && source.is_fixed <= other.is_fixed
            && source.is_guess >= other.is_guess
    }

    /// Adds the facts of `other` to `source`, so that it `covers` `other`. Returns whether `source` changed.
    pub fn widen(&mut self, source: Src, other: Src) -> bool {
        if self.covers(source, other) {
            return false;
        }
        let (other, source) = (self[other].clone(), &mut self[source]);
        source.unplaced = source.unplaced.or(other.unplaced);
        source.layers = source.layers.max(other.layers);
        source.familiar &= other.familiar;
        source.is_fixed &= other.is_fixed;
        source.is_guess |= other.is_guess;
        true
    }

    pub fn device(&self, source: Src) -> Src {
        self[source].device
    }

    /// Whether no plan moves any of them.
    pub fn are_fixed(&self, sources: &[Src]) -> bool {
        sources.iter().all(|source| self[*source].is_fixed)
    }

    pub fn is_many(&self, source: Src) -> bool {
        self[self.device(source)].many
    }

    /// Whether the sources are sure to be on one device.
    pub fn agree(&self, sources: &[Src]) -> bool {
        (sources.iter())
            .all(|source| self.device(*source) == self.device(sources[0]) && !self.is_many(*source))
    }

    /// Whether `later` was computed from a value on the device of `earlier`.
    pub fn descends(&self, later: Src, earlier: Src) -> bool {
        let mut wanted = vec![self.device(earlier)];
        if self[earlier].kind == Kind::Merge {
            wanted.extend(self[earlier].inputs.iter().map(|input| self.device(*input)));
        }
        let mut seen = HashSet::new();
        let mut pending = self[later].inputs.clone();
        while let Some(source) = pending.pop().filter(|_| seen.len() < 256) {
            if wanted.contains(&self.device(source)) {
                return true;
            }
            if seen.insert(source) {
                pending.extend(&self[source].inputs);
            }
        }
        false
    }

    pub fn origin(&self, source: Src) -> Origin {
        let source = &self[source];
        let kind = match source.kind {
            Kind::Host => OriginKind::Host,
            Kind::Argument | Kind::State | Kind::Shared => OriginKind::Argument,
            Kind::Parameter => OriginKind::Parameter,
            Kind::Field | Kind::Stored => OriginKind::State,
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
            is_element: source.listed,
        }
    }

    /// What the sources stand for, with merged values taken apart.
    pub fn origins(&self, sources: &[Src]) -> Vec<Origin> {
        let mut origins = Vec::new();
        let mut seen = HashSet::new();
        let mut pending: Vec<_> = sources.iter().rev().copied().collect();
        while let Some(source) = pending.pop().filter(|_| origins.len() < 4) {
            if !seen.insert(source) {
                continue;
            }
            if self[source].kind == Kind::Merge {
                pending.extend(self[source].inputs.iter().rev());
            } else if !origins.contains(&self.origin(source)) {
                origins.push(self.origin(source));
            }
        }
        origins
    }
}
