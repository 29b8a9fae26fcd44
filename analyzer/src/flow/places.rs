//! Variables and their parts, as things that can be borrowed and assigned.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

use super::source::{Key, Kind, Source};
use super::value::Val;
use super::{Arg, Flow};
use crate::ir::{Expr, ExprKind, Span};
use crate::program::{Collection, Ty};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Place {
    slot: usize,
    path: Vec<Step>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Step {
    /// A field by its number, or a member of an unknown value by the hash of its name.
    Field(usize),
    /// What an option holds.
    Inside,
    /// Some of a list's elements.
    Slice,
    /// An element; any, if there is no key.
    Element(Option<Key>),
}

/// How many references to references are followed.
const MAX_HOPS: usize = 8;

impl Place {
    pub fn slot(&self) -> usize {
        self.slot
    }

    /// The same place in any element.
    pub fn anywhere(&self) -> Self {
        let path = self.path.iter().map(|step| {
            if matches!(step, Step::Element(_)) {
                Step::Element(None)
            } else {
                *step
            }
        });
        Self {
            slot: self.slot,
            path: path.collect(),
        }
    }

    /// The same place, with its open element at some other position than the one that it is asked for.
    pub fn through_slice(&self) -> Self {
        let mut place = self.clone();
        if let Some(open) = place
            .path
            .iter()
            .rposition(|step| *step == Step::Element(None))
        {
            place.path.insert(open, Step::Slice);
        }
        place
    }

    /// The same place, with its last open element fixed.
    pub fn at(&self, key: Key) -> Self {
        let mut place = self.clone();
        if let Some(open) = place
            .path
            .iter_mut()
            .rfind(|step| **step == Step::Element(None))
        {
            *open = Step::Element(Some(key));
        }
        place
    }
}

impl<'p> Flow<'_, 'p> {
    /// Puts a value in a slot of its own, and borrows it.
    pub(super) fn lend(&mut self, value: Val) -> Val {
        self.slots.push(value);
        borrow(self.slots.len() - 1)
    }

    pub(super) fn slot(&self, local: u32) -> usize {
        self.frame.base + local as usize
    }

    /// A borrow of what `expr` names, or its value if it names no place.
    pub(super) fn place(&mut self, expr: &'p Expr) -> Val {
        match &expr.kind {
            ExprKind::Local(local) => match &self.slots[self.slot(*local)] {
                held @ Val::Borrow(_) => held.clone(),
                _ => borrow(self.slot(*local)),
            },
            ExprKind::Deref(inner) => self.place(inner),
            ExprKind::Field(base, name) => {
                let base = self.place(base);
                let step = self.step_to(&base, None, name);
                self.project(&base, step)
            }
            ExprKind::Index(operands) => {
                let list = self.place(&operands[0]);
                let index = self.eval(&operands[1]);
                self.index(&list, &index, expr.span)
            }
            _ => self.eval(expr),
        }
    }

    /// `list[index]`, as a place if `list` is one.
    pub(super) fn index(&mut self, list: &Val, index: &Val, span: Span) -> Val {
        let whole = self.load(list);
        if matches!(index, Val::Many(Collection::Iter { .. }, _)) && matches!(whole, Val::Many(..))
        {
            self.check_position(&whole, None, span);
            return self.project(list, Step::Slice);
        }
        let key = self.key(index);
        self.check_position(&whole, Some(key), span);
        self.project(list, Step::Element(Some(key)))
    }

    /// The step to a field of a value. `variant` is the name by which a pattern calls it.
    pub(super) fn step_to(&mut self, base: &Val, variant: Option<&str>, name: &str) -> Step {
        let known = match self.load(base) {
            Val::Tuple(_) => name.parse().ok(),
            Val::Record(id, _) | Val::Object(Ty::Named(id, _), _) => {
                let variant = self.program.types[id]
                    .def
                    .variants
                    .iter()
                    .position(|known| Some(&**known) == variant);
                self.program.field(id, variant.unwrap_or(0), name)
            }
            _ => None,
        };
        Step::Field(
            known
                .or_else(|| name.parse().ok().filter(|_| variant.is_none()))
                .unwrap_or_else(|| hash(variant, name)),
        )
    }

    /// Takes a step into a value, or extends a borrow by it.
    pub(super) fn project(&mut self, value: &Val, step: Step) -> Val {
        match (value, step) {
            (Val::Borrow(places), _) => Val::Borrow(
                places
                    .iter()
                    .map(|place| Place {
                        slot: place.slot,
                        path: [&place.path[..], &[step]].concat(),
                    })
                    .collect(),
            ),
            (Val::Never | Val::Lost, _) => value.clone(),
            (_, Step::Inside) => self.inside_of(value),
            (_, Step::Slice) => self.shift(value),
            (Val::Record(_, parts) | Val::Tuple(parts), Step::Field(at)) if at < parts.len() => {
                parts[at].clone()
            }
            (Val::Object(ty, source), Step::Field(at)) => self.field_of(ty, *source, at),
            (Val::Opaque(source), Step::Field(at)) => self.member_of(&Ty::Unknown, *source, at),
            (Val::Many(Collection::Cell, contents), _) => {
                let contents = self.pick_any(contents);
                self.project(&contents, step)
            }
            (Val::Many(_, element), Step::Element(key)) => match key {
                Some(key) => self.pick(element, key),
                None => self.pick_any(element),
            },
            (Val::Maybe(inner), _) => self.project(inner, step),
            (Val::Tensor(_) | Val::Device(_), _) => value.clone(),
            (_, Step::Element(Some(key))) if value.source().is_some() => {
                match self.parts.get(&(value.source().unwrap_or_default(), key)) {
                    Some(known) => known.clone(),
                    None => {
                        let element = self.unknown_part(value, false);
                        self.parts
                            .insert((value.source().unwrap_or_default(), key), element.clone());
                        element
                    }
                }
            }
            _ => self.unknown_part(value, false),
        }
    }

    /// Some part of a value whose shape does not tell which.
    pub(super) fn unknown_part(&mut self, value: &Val, many: bool) -> Val {
        match self.sources_of(value).first() {
            None if self.is_lost(value) => Val::Lost,
            None => Val::Plain,
            Some(&source) if self.sources[source].uniform && value.source().is_some() => {
                value.clone()
            }
            Some(&source) => {
                let part = self.opaque(Source {
                    many,
                    uniform: false,
                    ..self.sources[source].clone()
                });
                match part {
                    Val::Opaque(part) if self.kind(source) == Kind::Child => {
                        Val::Object(Ty::Unknown, part)
                    }
                    part => part,
                }
            }
        }
    }

    /// What an `Option` or a `Result` holds. A value that was not known to be one stands for itself.
    pub(super) fn inside_of(&mut self, value: &Val) -> Val {
        match value {
            Val::Maybe(inner) => (**inner).clone(),
            Val::Borrow(_) => self.project(value, Step::Inside),
            Val::Many(Collection::Iter { .. }, item) => self.pick_any(item),
            // A `collect` into a `Result`.
            Val::Many(Collection::List, element) => match &**element {
                Val::Maybe(inner) => Val::list((**inner).clone()),
                _ => value.clone(),
            },
            other => other.clone(),
        }
    }

    /// What a borrow points to, which may be another borrow.
    pub(super) fn read(&mut self, value: &Val) -> Val {
        self.read_within(value, MAX_HOPS)
    }

    fn read_within(&mut self, value: &Val, hops: usize) -> Val {
        let Val::Borrow(places) = value else {
            return value.clone();
        };
        let mut result = Val::Never;
        for place in places.iter() {
            let mut held = self.slots.get(place.slot).cloned().unwrap_or(Val::Never);
            for step in &place.path {
                let owner = self.load_within(&held, hops.saturating_sub(1));
                held = self.project(&owner, *step);
            }
            result = if places.len() == 1 {
                held
            } else {
                self.either(&result, &held)
            };
        }
        result
    }

    /// The value behind any borrows.
    pub(super) fn load(&mut self, value: &Val) -> Val {
        self.load_within(value, MAX_HOPS)
    }

    fn load_within(&mut self, value: &Val, hops: usize) -> Val {
        match value {
            Val::Borrow(_) if hops == 0 => {
                self.give_up();
                Val::Never
            }
            Val::Borrow(_) => {
                let held = self.read_within(value, hops);
                self.load_within(&held, hops - 1)
            }
            other => other.clone(),
        }
    }

    /// Assigns through a borrow. Anything else is a temporary, and nothing happens.
    pub(super) fn write(&mut self, target: &Val, value: Val, span: Span) {
        let Val::Borrow(places) = target else { return };
        for place in places.iter() {
            let Some(old) = self.slots.get(place.slot).cloned() else {
                continue;
            };
            let new = self.replaced(&old, &place.path, &value, span);
            let new = self.bounded(new);
            self.slots[place.slot] = if places.len() == 1 {
                new
            } else {
                self.both(&old, &new)
            };
        }
    }

    fn replaced(&mut self, old: &Val, path: &[Step], value: &Val, span: Span) -> Val {
        if matches!(old, Val::Borrow(_)) && !(path.is_empty() && matches!(value, Val::Borrow(_))) {
            let target = path
                .iter()
                .fold(old.clone(), |target, step| self.project(&target, *step));
            if self.descend() {
                self.write(&target, value.clone(), span);
            }
            self.depth -= 1;
            return old.clone();
        }
        let Some((step, rest)) = path.split_first() else {
            return value.clone();
        };
        match (old, *step) {
            (Val::Record(_, parts) | Val::Tuple(parts), Step::Field(at)) if at < parts.len() => {
                let mut parts = parts.to_vec();
                parts[at] = self.replaced(&parts[at], rest, value, span);
                if let Val::Record(id, _) = old {
                    Val::Record(*id, parts.into())
                } else {
                    Val::Tuple(parts.into())
                }
            }
            (Val::Maybe(inner), Step::Inside) => {
                Val::maybe(self.replaced(inner, rest, value, span))
            }
            (Val::Many(kind, element), Step::Element(_)) => {
                // In a constructor, a layer's other fields still hold its position.
                let (one, value) = match self.building {
                    Some(_) => (self.pick_counted(element), value.uncounted()),
                    None => (self.pick_any(element), value.clone()),
                };
                let new = self.replaced(&one, rest, &value, span);
                if new == one {
                    old.clone()
                } else {
                    Val::Many(*kind, Rc::new(self.both(element, &new)))
                }
            }
            (_, Step::Slice) => {
                let new = self.replaced(old, rest, value, span);
                self.both(old, &new)
            }
            (_, Step::Inside) => self.replaced(old, rest, value, span),
            (Val::Lost, _) => Val::Lost,
            _ if !self.carries(value) => old.clone(),
            (Val::Object(ty, source), _) if self.kind(*source) == Kind::Child => {
                if self.is_uniform(ty, *source) {
                    self.join_child(
                        "an assignment",
                        &[Arg {
                            value: value.clone(),
                            span,
                        }],
                        Arg {
                            value: old.clone(),
                            span,
                        },
                        span,
                    );
                }
                self.forget_parts(|owner| owner == *source);
                old.clone()
            }
            _ => match self.expand(old) {
                Some(record) => self.replaced(&record, path, value, span),
                None => self.unknown_part(value, true),
            },
        }
    }
}

fn borrow(slot: usize) -> Val {
    Val::Borrow(Rc::new([Place {
        slot,
        path: Vec::new(),
    }]))
}

/// Stands for the name of a member whose number is not known.
pub(super) fn hash(variant: Option<&str>, name: &str) -> usize {
    let mut hasher = DefaultHasher::new();
    (variant, name).hash(&mut hasher);
    hasher.finish() as usize
}
