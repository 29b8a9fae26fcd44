//! Abstract values.

use std::rc::Rc;

use super::Flow;
use super::places::Place;
use super::source::{Kind, Source, Src};
use crate::program::{Collection, Ty, TypeId};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Val {
    /// No value: the inside of `None` or of an empty list.
    Never,
    /// Holds no tensor.
    Plain,
    Integer(i64),
    /// A number that can be recognised when it is seen again.
    Scalar(Src),
    /// Among an iterator's items: the item's position.
    Counter,
    /// In a macro: out of sight, and so left for the lint.
    Lost,
    Tensor(Src),
    Device(Src),
    /// Of an unknown type, which may hold tensors.
    Opaque(Src),
    /// A struct, an enum or a layer, whose fields are worked out when they are read.
    Object(Ty, Src),
    /// A struct or an enum, with the fields of every variant.
    Record(TypeId, Rc<[Val]>),
    Maybe(Rc<Val>),
    Many(Collection, Rc<Val>),
    Tuple(Rc<[Val]>),
    /// A mutable reference to one of these.
    Borrow(Rc<[Place]>),
    /// One of these closures or functions.
    Callable(Rc<[usize]>),
}

/// How deep a value is searched for tensors.
const MAX_NESTING: usize = 8;

impl Val {
    pub fn maybe(inner: Val) -> Self {
        Self::Maybe(Rc::new(inner))
    }

    pub fn list(element: Val) -> Self {
        Self::Many(Collection::List, Rc::new(element))
    }

    pub fn iter(item: Val, aligned: bool) -> Self {
        Self::Many(Collection::Iter { aligned }, Rc::new(item))
    }

    pub fn pair(first: Val, second: Val) -> Self {
        Self::Tuple(Rc::new([first, second]))
    }

    pub fn is_scalar(&self) -> bool {
        matches!(
            self,
            Self::Plain | Self::Integer(_) | Self::Scalar(_) | Self::Counter
        )
    }

    pub fn parts(&self) -> &[Val] {
        match self {
            Self::Record(_, parts) | Self::Tuple(parts) => parts,
            Self::Maybe(inner) | Self::Many(_, inner) => std::slice::from_ref(inner),
            _ => &[],
        }
    }

    pub fn any(&self, test: &impl Fn(&Val) -> bool) -> bool {
        test(self) || self.parts().iter().any(|part| part.any(test))
    }

    /// Replaces each innermost value. `change` is also told whether the value is in a collection.
    pub fn map(&self, listed: bool, change: &mut impl FnMut(&Val, bool) -> Val) -> Val {
        match self {
            Self::Record(id, fields) => Self::Record(
                *id,
                fields
                    .iter()
                    .map(|field| field.map(listed, change))
                    .collect(),
            ),
            Self::Tuple(members) => Self::Tuple(
                members
                    .iter()
                    .map(|member| member.map(listed, change))
                    .collect(),
            ),
            Self::Maybe(inner) => Self::maybe(inner.map(listed, change)),
            Self::Many(kind, element) => Self::Many(*kind, Rc::new(element.map(true, change))),
            leaf => change(leaf, listed),
        }
    }

    /// The source of an innermost value.
    pub fn source(&self) -> Option<Src> {
        match self {
            Self::Tensor(source)
            | Self::Device(source)
            | Self::Opaque(source)
            | Self::Object(_, source) => Some(*source),
            _ => None,
        }
    }

    /// The same innermost value, from another source.
    pub fn from(&self, source: Src) -> Val {
        match self {
            Self::Tensor(_) => Self::Tensor(source),
            Self::Device(_) => Self::Device(source),
            Self::Opaque(_) => Self::Opaque(source),
            Self::Object(ty, _) => Self::Object(ty.clone(), source),
            other => other.clone(),
        }
    }

    /// Forgets which of an iterator's numbers are positions.
    pub fn uncounted(&self) -> Val {
        self.map(false, &mut |leaf, _| {
            if *leaf == Val::Counter {
                Val::Plain
            } else {
                leaf.clone()
            }
        })
    }
}

impl Flow<'_, '_> {
    /// The source of every tensor and device in a value.
    pub(super) fn sources_of(&mut self, value: &Val) -> Vec<Src> {
        let mut found = Vec::new();
        self.gather(value, 0, &mut found);
        found
    }

    fn gather(&mut self, value: &Val, depth: usize, found: &mut Vec<Src>) {
        match value {
            Val::Object(ty, _) if !self.program.facts(ty).holds_any() => {}
            Val::Object(ty @ Ty::Named(id, _), source)
                if self.kind(*source) != Kind::Child && !self.is_uniform(ty, *source) =>
            {
                if depth > MAX_NESTING || found.len() > 16 {
                    let rest = Source {
                        many: true,
                        ..self.sources[*source].clone()
                    };
                    return found.push(self.add(rest));
                }
                for field in 0..self.program.types[*id].fields.len() {
                    let field = self.field_of(ty, *source, field);
                    self.gather(&field, depth + 1, found);
                }
            }
            Val::Borrow(_) if depth <= MAX_NESTING => {
                let target = self.load(value);
                self.gather(&target, depth + 1, found);
            }
            _ => {
                found.extend(value.source().filter(|source| !found.contains(source)));
                value
                    .parts()
                    .iter()
                    .for_each(|part| self.gather(part, depth, found));
            }
        }
    }

    /// Whether a value may hold a tensor or a device.
    pub(super) fn carries(&mut self, value: &Val) -> bool {
        self.is_lost(value) || !self.sources_of(value).is_empty()
    }

    pub(super) fn is_lost(&mut self, value: &Val) -> bool {
        self.proving() && self.load(value).any(&|part| matches!(part, Val::Lost))
    }

    /// A value about which nothing is known.
    pub(super) fn opaque(&mut self, source: Source) -> Val {
        if self.proving() {
            Val::Lost
        } else {
            Val::Opaque(self.add(source))
        }
    }

    /// Gives each source that `select` accepts a new device, described by `change`. Sources that shared one still do.
    pub(super) fn renew(
        &mut self,
        value: &Val,
        select: impl Fn(&Source) -> bool,
        change: impl Fn(&mut Source, bool),
    ) -> Val {
        let mut renewed: Vec<((Src, bool), Src)> = Vec::new();
        value.map(false, &mut |leaf, listed| {
            let Some(old) = leaf
                .source()
                .filter(|old| select(&self.sources[self.device(*old)]))
            else {
                return leaf.clone();
            };
            let key = (self.device(old), listed);
            leaf.from(match renewed.iter().find(|(known, _)| *known == key) {
                Some((_, new)) => self.rebase(old, *new),
                None => {
                    let mut source = Source {
                        many: self.is_many(old),
                        ..self.sources[old].clone()
                    };
                    change(&mut source, listed);
                    let new = self.add(source);
                    renewed.push((key, new));
                    new
                }
            })
        })
    }

    /// The elements of a collection, in another order.
    pub(super) fn shift(&mut self, value: &Val) -> Val {
        self.renew(
            &value.uncounted(),
            |source| source.many,
            |source, _| source.shifted = true,
        )
    }

    /// What one turn of a loop made, standing for all turns. `floor` is the loop's first source.
    pub(super) fn generalise(&mut self, value: &Val, floor: Src) -> Val {
        let value = self.renew(
            value,
            |source| source.born >= floor,
            |source, _| (source.many, source.shifted) = (true, true),
        );
        value.map(false, &mut |leaf, _| match leaf {
            Val::Borrow(places) => Val::Borrow(places.iter().map(Place::anywhere).collect()),
            Val::Counter if self.building.is_some() => Val::Counter,
            leaf if leaf.is_scalar() => Val::Plain,
            leaf => leaf.clone(),
        })
    }
}
