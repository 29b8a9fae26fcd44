//! What the domain asks of Rust: the tensors in a value, and the type of a merged one.

use std::rc::Rc;

use super::{Flow, Val};
use crate::domain::{Kind, Language, Merger, Source, Sources};
use crate::ids::Src;
use crate::ir::Span;
use crate::program::Ty;

/// How deep a value is searched for tensors.
const MAX_NESTING: usize = 8;

impl Language for Flow<'_, '_> {
    type Ty = Ty;

    fn sources(&mut self) -> &mut Sources {
        &mut self.sources
    }

    fn load(&mut self, value: &Val) -> Val {
        Flow::load(self, value)
    }

    fn expand(&mut self, value: &Val) -> Option<Val> {
        Flow::expand(self, value)
    }

    fn sources_of(&mut self, value: &Val) -> Vec<Src> {
        Flow::sources_of(self, value)
    }

    fn common(one: &Ty, other: &Ty) -> Ty {
        if one == other {
            return one.clone();
        }
        let (mut ones, others) = (one.candidates(), other.candidates());
        if ones.is_empty() || others.is_empty() {
            return Ty::Bounded(Rc::default());
        }
        ones.extend(others);
        ones.sort();
        ones.dedup();
        if let [only] = ones[..] {
            Ty::Named(only, [].into())
        } else {
            Ty::Twins(ones.into())
        }
    }

    fn hides(one: &Ty, other: &Ty) -> bool {
        one != other && (one.is_unbounded() || other.is_unbounded())
    }

    fn give_up(&mut self) {
        Flow::give_up(self);
    }
}

impl Flow<'_, '_> {
    /// One value or the other.
    pub(super) fn either(&mut self, one: &Val, other: &Val) -> Val {
        Merger::default().merge(self, one, other)
    }

    /// The elements of a collection that holds both.
    pub(super) fn both(&mut self, one: &Val, other: &Val) -> Val {
        Merger::spreading().merge(self, one, other)
    }

    pub(super) fn source(&mut self, kind: Kind, label: Rc<str>, span: Span) -> Src {
        self.sources
            .add(Source::new(kind, label, self.locate(span)))
    }

    pub(super) fn kind(&self, source: Src) -> Kind {
        self.sources[source].kind
    }

    /// A value about which nothing is known.
    pub(super) fn opaque(&mut self, source: Source) -> Val {
        let is_guess = true;
        Val::Opaque(self.sources.add(Source { is_guess, ..source }))
    }

    /// The same, for one that has nothing to do with any other.
    pub(super) fn unknown(&mut self, label: &str, span: Span) -> Val {
        self.opaque(Source::new(Kind::Unknown, label.into(), self.locate(span)))
    }

    /// The source of every tensor and device in a value.
    pub(super) fn sources_of(&mut self, value: &Val) -> Vec<Src> {
        let mut found = Vec::new();
        self.gather(value, 0, &mut found);
        found
    }

    pub(super) fn sources_in(&mut self, operands: &[super::Arg]) -> Vec<Src> {
        (operands
            .iter()
            .flat_map(|operand| self.sources_of(&operand.value)))
        .collect()
    }

    fn gather(&mut self, value: &Val, depth: usize, found: &mut Vec<Src>) {
        match value {
            Val::Object(ty, _) if !self.program.facts(ty).holds_any() => {}
            Val::Object(ty @ Ty::Named(id, _), source)
                if self.kind(*source) != Kind::Child && !self.is_uniform(ty, *source) =>
            {
                if depth > MAX_NESTING || found.len() > 16 {
                    return found.push(self.sources.apart(*source, |rest| rest.many = true));
                }
                for field in 0..self.program.types[*id].fields.len() {
                    let field = self.field_of(ty, *source, field);
                    self.gather(&field, depth + 1, found);
                }
            }
            Val::Borrow(_) if depth > MAX_NESTING => self.give_up(),
            Val::Borrow(_) => {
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

    /// Like `sources_of`, plus a source that agrees with no other for each object that may span several devices.
    pub(super) fn sources_inside(&mut self, value: &Val) -> Vec<Src> {
        let mut found = self.sources_of(value);
        self.load(value).each(&mut |part| {
            if let Val::Object(ty, source) = part
                && (!matches!(ty, Ty::Named(..)) || self.kind(*source) == Kind::Child)
                && !matches!(ty, Ty::Layer(_))
                && self.program.facts(ty).holds_any()
                && !self.is_uniform(ty, *source)
            {
                found.push(self.sources.apart(*source, |parts| parts.many = true));
            }
        });
        found
    }

    /// Whether a value may hold a tensor or a device.
    pub(super) fn carries(&mut self, value: &Val) -> bool {
        !value.is_scalar() && !self.sources_of(value).is_empty()
    }

    /// Whether any operand may hold a tensor, a device or a closure.
    pub(super) fn is_given_any(&mut self, operands: &[super::Arg]) -> bool {
        (operands.iter())
            .any(|operand| self.carries(&operand.value) || self.load(&operand.value).has_callable())
    }
}
