//! Combines the values of two paths through the code.

use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use super::{Collection, Kind, Place, Source, Sources, Value};
use crate::ids::Src;

/// How deep two values are compared before they count as unknown.
const MAX_NESTING: usize = 12;

/// What a merge needs to ask of the front end.
pub(crate) trait Language {
    type Ty: Clone + PartialEq;

    fn sources(&mut self) -> &mut Sources;

    /// The value behind any borrows.
    fn load(&mut self, value: &Value<Self::Ty>) -> Value<Self::Ty>;

    /// An object as a record, if its fields are known.
    fn expand(&mut self, value: &Value<Self::Ty>) -> Option<Value<Self::Ty>>;

    /// The source of every tensor and device in a value.
    fn sources_of(&mut self, value: &Value<Self::Ty>) -> Vec<Src>;

    /// The type of a value that has one of two.
    fn common(one: &Self::Ty, other: &Self::Ty) -> Self::Ty;

    /// Whether a value of one of two types is converted to the other, which hides it from routed calls.
    fn hides(_one: &Self::Ty, _other: &Self::Ty) -> bool {
        false
    }

    /// The merge has had to drop code that may yet run, so nothing can be proven any more.
    fn give_up(&mut self);
}

/// One merge. Values that shared a device on both paths still do after it.
#[derive(Default)]
pub(crate) struct Merger {
    pairs: HashMap<(Src, Src), Src>,
    /// Both values stay, as elements of one collection.
    spreads: bool,
    /// At the head of a loop: the sources that its earlier turns merged, which stand for any device already.
    pub carried: HashSet<Src>,
    /// The carried sources that this merge has kept.
    kept: HashSet<Src>,
    /// Whether this merge added facts to a carried source in place. Comparing the values would not show that change.
    pub has_widened: bool,
}

impl Merger {
    /// For the elements of a collection that holds both values.
    pub fn spreading() -> Self {
        Self {
            spreads: true,
            ..Self::default()
        }
    }

    /// The merger for the next turn of a loop.
    pub fn next_turn(mut self) -> Self {
        self.carried.extend(self.pairs.into_values());
        Self {
            carried: self.carried,
            ..Self::default()
        }
    }

    pub fn merge<L: Language>(
        &mut self,
        language: &mut L,
        one: &Value<L::Ty>,
        other: &Value<L::Ty>,
    ) -> Value<L::Ty> {
        self.values(language, [one, other], 0)
    }

    fn values<L: Language>(
        &mut self,
        language: &mut L,
        [one, other]: [&Value<L::Ty>; 2],
        depth: usize,
    ) -> Value<L::Ty> {
        use Value as V;
        let mut inner = |language: &mut L, one: &V<L::Ty>, other: &V<L::Ty>| {
            self.values(language, [one, other], depth + 1)
        };
        match (one, other) {
            (V::Never, only) | (only, V::Never) => only.clone(),
            (V::Blank, plain) | (plain, V::Blank) if plain.is_scalar() => V::Blank,
            _ if one.is_scalar() && other.is_scalar() && one != other => V::Plain,
            (plain, only) | (only, plain) if plain.is_scalar() => only.clone(),
            _ if depth > MAX_NESTING => self.blur(language, one, other),
            (V::Tensor(a), V::Tensor(b))
            | (V::Device(a), V::Device(b))
            | (V::Opaque(a), V::Opaque(b) | V::Tensor(b) | V::Device(b)) => {
                one.with_source(self.sources(language.sources(), *a, *b))
            }
            (V::Tensor(a) | V::Device(a), V::Opaque(b)) => {
                V::Opaque(self.sources(language.sources(), *a, *b))
            }
            (V::Object(ty, a), V::Object(other_ty, b)) => {
                let is_hidden = L::hides(ty, other_ty);
                let (ty, sources) = (L::common(ty, other_ty), language.sources());
                let mut source = self.sources(sources, *a, *b);
                if !sources[source].unrouted && (is_hidden || sources[*b].unrouted) {
                    source = sources.unrouted(source);
                }
                V::Object(ty, source)
            }
            (V::Record(id, a), V::Record(other_id, b)) if id == other_id => {
                let fields = a.iter().zip(b.iter());
                V::Record(*id, fields.map(|(a, b)| inner(language, a, b)).collect())
            }
            (V::Record(..), V::Object(..)) if let Some(other) = language.expand(other) => {
                inner(language, one, &other)
            }
            (V::Object(..), V::Record(..)) if let Some(one) = language.expand(one) => {
                inner(language, &one, other)
            }
            (V::Tuple(a), V::Tuple(b)) if a.len() == b.len() => {
                let members = a.iter().zip(b.iter());
                V::Tuple(members.map(|(a, b)| inner(language, a, b)).collect())
            }
            (V::Borrow(a), V::Borrow(b)) if a == b => one.clone(),
            (V::Borrow(a), V::Borrow(b)) => {
                V::Borrow(union(a.iter().chain(b.iter()).map(Place::anywhere)))
            }
            // One path has a borrow, and the other a temporary with no tensor. A write through the merged borrow may
            // miss the place, so it must add to the old value and not replace it. A write does that when a borrow has
            // several places, so a lone place is listed twice.
            (V::Borrow(places), empty) | (empty, V::Borrow(places))
                if !empty.any(&|part| {
                    part.source().is_some() || matches!(part, V::Borrow(_) | V::Callable(_))
                }) =>
            {
                V::Borrow(match &places[..] {
                    [only] => [only.anywhere(), only.anywhere()].into(),
                    _ => places.clone(),
                })
            }
            (V::Borrow(_), _) | (_, V::Borrow(_)) => {
                let (one, other) = (language.load(one), language.load(other));
                inner(language, &one, &other)
            }
            (V::Maybe(a), V::Maybe(b)) => V::maybe(inner(language, a, b)),
            // The other value was not known to be an option, so it is merged with the contents of this one.
            (V::Maybe(a), bare) => V::maybe(inner(language, a, bare)),
            (bare, V::Maybe(b)) => V::maybe(inner(language, bare, b)),
            (V::Many(kind, a), V::Many(other_kind, b)) => {
                let kind = match kind {
                    Collection::Iter { .. } if kind != other_kind => {
                        Collection::Iter { aligned: false }
                    }
                    kind => *kind,
                };
                V::Many(kind, Rc::new(inner(language, a, b)))
            }
            (V::Callable(a), V::Callable(b)) => {
                V::Callable(union(a.iter().chain(b.iter()).copied()))
            }
            _ => self.blur(language, one, other),
        }
    }

    /// Two values of different shapes, as one about which little is known.
    fn blur<L: Language>(
        &mut self,
        language: &mut L,
        one: &Value<L::Ty>,
        other: &Value<L::Ty>,
    ) -> Value<L::Ty> {
        if one.has_callable() || other.has_callable() {
            language.give_up();
        }
        let mut inputs = language.sources_of(one);
        inputs.extend(language.sources_of(other));
        let (Some(&first), sources) = (inputs.first(), language.sources()) else {
            return Value::Plain;
        };
        let is_blurred = *one == Value::Opaque(first);
        let is_carried = self.carried.contains(&sources.device(first));
        let blurred = match sources.agree(&inputs) && !is_carried {
            true if is_blurred && sources[first].uniform => first,
            true => sources.vary(first, |source| source.uniform = true),
            false if is_blurred && is_carried && sources.is_many(first) => first,
            false => {
                let blurred = sources.apart(first, |source| {
                    (source.kind, source.many, source.uniform) = (Kind::Merge, true, false);
                    (source.inputs, source.is_guess) = (inputs.clone(), true);
                });
                self.carried.insert(blurred);
                blurred
            }
        };
        for input in inputs {
            self.has_widened |= sources.widen(blurred, input) && blurred == first;
        }
        Value::Opaque(blurred)
    }

    pub fn sources(&mut self, sources: &mut Sources, one: Src, other: Src) -> Src {
        let pair = (sources.device(one), sources.device(other));
        let is_carried = self.carried.contains(&pair.0);
        let many = self.spreads || sources.is_many(one) || sources.is_many(other);
        let merged = match self.pairs.get(&pair) {
            _ if pair.0 == pair.1 && !is_carried => pair.0,
            Some(merged) => *merged,
            None if is_carried && many == sources.is_many(one) && self.kept.insert(pair.0) => {
                sources[pair.0].inputs.push(other);
                self.pairs.insert(pair, pair.0);
                pair.0
            }
            None => {
                let merged = sources.add(either(&sources[one], &sources[other], many));
                sources[merged].inputs = vec![one, other];
                sources.widen(merged, one);
                sources.widen(merged, other);
                self.pairs.insert(pair, merged);
                merged
            }
        };
        let kept = match merged == pair.0 {
            true if sources[other].is_given() && !sources[one].is_given() => {
                sources.alias(sources[other].clone(), one)
            }
            true if sources[one].uniform && !sources[other].uniform => {
                sources.vary(one, |source| source.uniform = false)
            }
            true => one,
            false => sources.rebase(one, merged),
        };
        // Only a carried source is widened in place. Any other may also name a value outside this merge.
        let kept = match is_carried || sources.covers(kept, other) {
            true => kept,
            false => sources.vary(kept, |_| {}),
        };
        self.has_widened |= sources.widen(kept, other) && is_carried;
        kept
    }
}

/// A new source that stands for `one` or `other`. If either is a child, a child's weight or a callee's argument, the
/// new source keeps that kind, since the lints look for those kinds.
fn either(one: &Source, other: &Source, many: bool) -> Source {
    let marked = [one, other]
        .into_iter()
        .find(|source| source.is_of_child() || source.is_given());
    Source {
        kind: marked.map_or(Kind::Merge, |source| source.kind),
        many,
        listed: one.listed || other.listed,
        uniform: one.uniform && other.uniform,
        shifted: true,
        unrouted: one.unrouted || other.unrouted,
        projected: one.projected || other.projected,
        position: one.position.filter(|_| one.position == other.position),
        ..marked.unwrap_or(other).clone()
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
