//! Combines the values of two paths through the code.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use super::Flow;
use super::source::{Kind, Source, Src};
use super::value::Val;
use crate::program::{Collection, Ty};

/// How deep two values are compared before they count as unknown.
const MAX_NESTING: usize = 12;

/// One merge. Values that shared a device on both paths still do after it.
#[derive(Default)]
pub(super) struct Merger {
    pairs: HashMap<(Src, Src), Src>,
    /// Both values stay, as elements of one collection.
    spreads: bool,
    /// At the head of a loop: the sources that its earlier turns merged, which stand for any device already.
    pub carried: HashSet<Src>,
    /// The carried sources that this merge has kept.
    kept: HashSet<Src>,
}

impl Merger {
    /// The merger for the next turn of a loop.
    pub fn next_turn(self) -> Self {
        Self {
            carried: self
                .carried
                .into_iter()
                .chain(self.pairs.into_values())
                .collect(),
            ..Self::default()
        }
    }
}

impl Flow<'_, '_> {
    /// One value or the other.
    pub(super) fn either(&mut self, one: &Val, other: &Val) -> Val {
        self.merge(one, other, &mut Merger::default(), 0)
    }

    /// The elements of a collection that holds both.
    pub(super) fn both(&mut self, one: &Val, other: &Val) -> Val {
        self.merge(
            one,
            other,
            &mut Merger {
                spreads: true,
                ..Merger::default()
            },
            0,
        )
    }

    pub(super) fn merge(
        &mut self,
        one: &Val,
        other: &Val,
        merger: &mut Merger,
        depth: usize,
    ) -> Val {
        let mut inner =
            |flow: &mut Self, one: &Val, other: &Val| flow.merge(one, other, merger, depth + 1);
        match (one, other) {
            (Val::Lost, _) | (_, Val::Lost) => Val::Lost,
            (Val::Never, only) | (only, Val::Never) => only.clone(),
            _ if one.is_scalar() && other.is_scalar() => {
                if one == other {
                    one.clone()
                } else {
                    Val::Plain
                }
            }
            (plain, only) | (only, plain) if plain.is_scalar() => only.clone(),
            _ if depth > MAX_NESTING => self.blur(one, other, merger),
            (Val::Tensor(a), Val::Tensor(b))
            | (Val::Device(a), Val::Device(b))
            | (Val::Opaque(a), Val::Opaque(b) | Val::Tensor(b) | Val::Device(b)) => {
                one.from(self.merge_sources(*a, *b, merger))
            }
            (Val::Tensor(a) | Val::Device(a), Val::Opaque(b)) => {
                Val::Opaque(self.merge_sources(*a, *b, merger))
            }
            (Val::Object(ty, a), Val::Object(other_ty, b)) => {
                let mut source = self.merge_sources(*a, *b, merger);
                // Only a trait object can be of two types.
                if !self.sources[source].skipped
                    && (self.sources[*b].skipped || ty != other_ty && !matches!(ty, Ty::Twins(_)))
                {
                    source = self.unrouted(source);
                }
                Val::Object(common(ty, other_ty), source)
            }
            (Val::Record(id, a), Val::Record(other_id, b)) if id == other_id => Val::Record(
                *id,
                a.iter()
                    .zip(b.iter())
                    .map(|(a, b)| inner(self, a, b))
                    .collect(),
            ),
            (Val::Record(..), Val::Object(Ty::Named(..), _))
            | (Val::Object(Ty::Named(..), _), Val::Record(..)) => {
                let [one, other] =
                    [one, other].map(|value| self.expand(value).unwrap_or_else(|| value.clone()));
                inner(self, &one, &other)
            }
            (Val::Tuple(a), Val::Tuple(b)) if a.len() == b.len() => Val::Tuple(
                a.iter()
                    .zip(b.iter())
                    .map(|(a, b)| inner(self, a, b))
                    .collect(),
            ),
            (Val::Maybe(a), Val::Maybe(b)) => Val::maybe(inner(self, a, b)),
            (Val::Maybe(a), bare) => {
                let bare = self.inside_of(bare);
                Val::maybe(inner(self, a, &bare))
            }
            (bare, Val::Maybe(b)) => {
                let bare = self.inside_of(bare);
                Val::maybe(inner(self, &bare, b))
            }
            (Val::Many(kind, a), Val::Many(other_kind, b)) => {
                let kind = if kind != other_kind && matches!(kind, Collection::Iter { .. }) {
                    Collection::Iter { aligned: false }
                } else {
                    *kind
                };
                Val::Many(kind, Rc::new(inner(self, a, b)))
            }
            (Val::Borrow(a), Val::Borrow(b)) if a == b => one.clone(),
            (Val::Borrow(a), Val::Borrow(b)) => Val::Borrow(union(
                a.iter().chain(b.iter()).map(super::places::Place::anywhere),
            )),
            (Val::Borrow(_), _) | (_, Val::Borrow(_)) => {
                let (one, other) = (self.load(one), self.load(other));
                inner(self, &one, &other)
            }
            (Val::Callable(a), Val::Callable(b)) => {
                Val::Callable(union(a.iter().chain(b.iter()).copied()))
            }
            _ => self.blur(one, other, merger),
        }
    }

    /// Two values of different shapes, as one about which little is known.
    fn blur(&mut self, one: &Val, other: &Val, merger: &mut Merger) -> Val {
        let mut sources = self.sources_of(one);
        sources.extend(self.sources_of(other));
        match sources.first() {
            None => Val::Plain,
            Some(first)
                if *one == Val::Opaque(*first)
                    && merger.carried.contains(first)
                    && self.is_many(*first) =>
            {
                one.clone()
            }
            Some(&first) => {
                let blurred = self.opaque(Source {
                    kind: Kind::Merge,
                    many: true,
                    uniform: false,
                    inputs: sources,
                    ..self.sources[first].clone()
                });
                merger.carried.extend(blurred.source());
                blurred
            }
        }
    }

    fn merge_sources(&mut self, one: Src, other: Src, merger: &mut Merger) -> Src {
        let pair = (self.device(one), self.device(other));
        let is_carried = merger.carried.contains(&pair.0);
        if pair.0 == pair.1 && !is_carried {
            return one;
        }
        let many = merger.spreads || self.is_many(one) || self.is_many(other);
        let merged = match merger.pairs.get(&pair) {
            Some(merged) => *merged,
            None if is_carried && many == self.is_many(one) && merger.kept.insert(pair.0) => {
                self.sources[pair.0].inputs.push(other);
                pair.0
            }
            None => {
                let (a, b) = (&self.sources[one], &self.sources[other]);
                // What marks a source out for a check survives the merge.
                let marked = [a, b].into_iter().find(|source| {
                    matches!(
                        source.kind,
                        Kind::Child | Kind::Weight | Kind::State | Kind::Lent
                    )
                });
                let source = Source {
                    kind: marked.map_or(Kind::Merge, |source| source.kind),
                    many,
                    uniform: a.uniform && b.uniform,
                    shifted: true,
                    skipped: a.skipped || b.skipped,
                    projected: a.projected || b.projected,
                    position: a.position.filter(|_| a.position == b.position),
                    inputs: vec![one, other],
                    ..marked.unwrap_or(b).clone()
                };
                self.add(source)
            }
        };
        merger.pairs.insert(pair, merged);
        if merged == pair.0 {
            one
        } else {
            self.rebase(one, merged)
        }
    }
}

/// The type of a value that is one of two objects.
fn common(one: &Ty, other: &Ty) -> Ty {
    let (ones, others) = (one.candidates(), other.candidates());
    match one == other {
        true => one.clone(),
        false if ones.is_empty() || others.is_empty() => Ty::Bounded(Rc::new([])),
        false => Ty::Twins(union(ones.into_iter().chain(others))),
    }
}

fn union<T: PartialEq>(items: impl Iterator<Item = T>) -> Rc<[T]> {
    let mut distinct = Vec::new();
    for item in items {
        if !distinct.contains(&item) {
            distinct.push(item);
        }
    }
    distinct.into()
}
