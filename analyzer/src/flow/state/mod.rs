//! All that is known of values at one point: the variables, the sources, and the parts that were taken of those.

mod instances;
mod parts;
mod slots;

use std::cell::Cell;
use std::ops::{Deref, DerefMut, Range};
use std::rc::Rc;

use foldhash::HashMap;

pub(super) use self::{parts::hash, slots::Slots};
use super::limits::{Budget, MAX_NESTING, MAX_NODES};
use super::{Arg, Task, Val};
use crate::domain::{Key, Kind, Language, Merger, Source, Sources};
use crate::ids::Src;
use crate::program::{Program, Ty};
use crate::report::Location;

pub(super) struct State<'a, 'p> {
    program: &'a Program<'p>,
    task: Task<'a, 'p>,
    sources: Sources,
    /// The locals of every running function.
    pub slots: Slots,
    pub budget: Budget,
    /// The parts already taken from a source, so that taking one twice gives one device.
    parts: HashMap<(Src, Key), Val>,
    /// Counts the times that parts were forgotten, so that a loop can tell whether it has settled.
    changes: usize,
    /// The number that stands for a callee's position in its stack.
    pub position: Option<Src>,
}

impl Deref for State<'_, '_> {
    type Target = Sources;

    fn deref(&self) -> &Sources {
        &self.sources
    }
}

impl DerefMut for State<'_, '_> {
    fn deref_mut(&mut self) -> &mut Sources {
        &mut self.sources
    }
}

impl Language for State<'_, '_> {
    type Ty = Ty;

    fn sources(&mut self) -> &mut Sources {
        &mut self.sources
    }

    fn load(&mut self, value: &Val) -> Val {
        self.load_within(value, MAX_NESTING)
    }

    fn expand(&mut self, value: &Val) -> Option<Val> {
        let Val::Object(ty @ Ty::Named(id, _), source) = value else {
            return None;
        };
        let fields = 0..self.program.types[*id].fields.len();
        let fields = fields.map(|at| self.field_of(ty, *source, at));
        Some(Val::Record(*id, fields.collect()))
    }

    fn sources_of(&mut self, value: &Val) -> Vec<Src> {
        let mut found = Vec::new();
        self.gather(value, 0, &mut found);
        found
    }

    fn common(one: &Ty, other: &Ty) -> Ty {
        let (ones, others) = (one.candidates(), other.candidates());
        let mut all = [&ones[..], &others].concat();
        all.sort();
        all.dedup();
        match all[..] {
            _ if one == other => one.clone(),
            _ if ones.is_empty() || others.is_empty() => Ty::Bounded(Rc::default()),
            [only] => Ty::Named(only, [].into()),
            _ => Ty::Twins(all.into()),
        }
    }

    fn hides(one: &Ty, other: &Ty) -> bool {
        one != other && (one.is_unbounded() || other.is_unbounded())
    }

    fn give_up(&mut self) {
        self.budget.end_if(true);
    }
}

impl<'a, 'p> State<'a, 'p> {
    pub fn new(task: Task<'a, 'p>) -> Self {
        Self {
            program: task.program,
            task,
            sources: Sources::default(),
            slots: Slots::default(),
            budget: Budget::default(),
            parts: HashMap::default(),
            changes: 0,
            position: None,
        }
    }

    /// One value or the other.
    pub fn either(&mut self, one: &Val, other: &Val) -> Val {
        Merger::default().merge(self, one, other)
    }

    /// The elements of a collection that holds both.
    pub fn both(&mut self, one: &Val, other: &Val) -> Val {
        Merger::spreading().merge(self, one, other)
    }

    /// The type and the source of a value that is a child.
    pub fn child<'v>(&self, value: &'v Val) -> Option<(&'v Ty, Src)> {
        match value {
            Val::Object(ty, source) if self[*source].kind == Kind::Child => Some((ty, *source)),
            _ => None,
        }
    }

    pub fn sources_in(&mut self, operands: &[Arg]) -> Vec<Src> {
        let values = operands.iter().map(|operand| &operand.value);
        values.flat_map(|value| self.sources_of(value)).collect()
    }

    fn gather(&mut self, value: &Val, depth: usize, found: &mut Vec<Src>) {
        match value {
            Val::Object(ty, _) if !self.program.facts(ty).holds_any() => {}
            Val::Object(ty @ Ty::Named(id, _), source)
                if self.child(value).is_none() && !self.is_uniform(ty, *source) =>
            {
                if depth > MAX_NESTING || found.len() > 16 {
                    return found.push(self.apart(*source, |rest| rest.many = true));
                }
                for field in 0..self.program.types[*id].fields.len() {
                    let field = self.field_of(ty, *source, field);
                    self.gather(&field, depth + 1, found);
                }
            }
            Val::Borrow(_) if self.budget.end_if(depth > MAX_NESTING) => {}
            Val::Borrow(_) => {
                let target = self.load(value);
                self.gather(&target, depth + 1, found);
            }
            _ => {
                found.extend(value.source().filter(|source| !found.contains(source)));
                (value.parts().iter()).for_each(|part| self.gather(part, depth, found));
            }
        }
    }

    /// Like `sources_of`, plus a source that agrees with no other for each object that may span several devices.
    pub fn sources_inside(&mut self, value: &Val) -> Vec<Src> {
        let mut found = self.sources_of(value);
        self.load(value).each(&mut |part| {
            if let Val::Object(ty, source) = part
                && (!matches!(ty, Ty::Named(..)) || self.child(part).is_some())
                && !matches!(ty, Ty::Layer(_))
                && self.program.facts(ty).holds_any()
                && !self.is_uniform(ty, *source)
            {
                found.push(self.apart(*source, |parts| parts.many = true));
            }
        });
        found
    }

    /// Whether a source in a value passes a test.
    pub fn has(&mut self, value: &Val, test: impl Fn(&Source) -> bool) -> bool {
        let sources = self.sources_of(value);
        sources.iter().any(|source| test(&self[*source]))
    }

    /// Whether a value may hold a tensor or a device.
    pub fn carries(&mut self, value: &Val) -> bool {
        !value.is_scalar() && self.has(value, |_| true)
    }

    /// Whether any operand may hold a tensor, a device or a closure.
    pub fn is_given_any(&mut self, operands: &[Arg]) -> bool {
        let mut values = operands.iter().map(|operand| &operand.value);
        values.any(|value| self.carries(value) || self.load(value).has_callable())
    }

    /// Gives up on a value that has doubled its way to a size that no real code has.
    pub fn bounded(&mut self, value: Val) -> Val {
        let nodes = Cell::new(0);
        let is_large = value.any(&|_| nodes.replace(nodes.get() + 1) > MAX_NODES);
        self.budget.spend(nodes.get() / 16);
        if self.budget.end_if(is_large) {
            Val::Never
        } else {
            value
        }
    }

    /// Replaces the borrows of slots that are about to go by what they hold.
    pub fn release(&mut self, value: &Val, slots: Range<usize>) -> Val {
        value.map(|leaf, listed| match leaf {
            Val::Borrow(places) if places.iter().any(|place| slots.contains(&place.slot)) => {
                let (floor, held) = (self.next(), self.load(leaf));
                if listed {
                    self.generalise(&held.uncounted(), floor)
                } else {
                    held
                }
            }
            _ => leaf.clone(),
        })
    }

    /// A copy of a source, after code that is not followed may have moved its tensors anywhere.
    fn moved(&mut self, source: Src, many: bool) -> Src {
        self.apart(source, |new| {
            (new.many, new.uniform, new.is_fixed, new.is_guess) = (many, false, false, true)
        })
    }

    /// A value of the same shape, whose tensors may be anywhere. It is `listed` if it stands for many.
    pub fn disturbed(&mut self, value: &Val, listed: bool, location: Location) -> Val {
        value.map(|leaf, is_element| {
            let many = listed || is_element;
            match (leaf, leaf.source()) {
                (Val::Object(ty, _), _) if !self.program.facts(ty).holds_any() => leaf.clone(),
                _ if self
                    .child(leaf)
                    .is_some_and(|(ty, child)| self.is_uniform(ty, child)) =>
                {
                    leaf.clone()
                }
                (_, Some(old)) => leaf.with_source(self.moved(old, many)),
                (Val::Never | Val::Blank, _) => {
                    let new = Source::new(Kind::Unknown, "changed state".into(), location);
                    Val::Opaque(self.add(Source { many, ..new }))
                }
                _ => leaf.without_numbers(),
            }
        })
    }

    /// Forgets the devices of `old` in every variable, after a write through a reference that is not tracked. Any
    /// variable that holds the same sources may be that reference.
    pub fn scatter(&mut self, old: &Val) {
        let mut changed = self.sources_of(old);
        self.changes += usize::from(changed.iter().any(|source| !self[*source].is_fixed));
        changed.retain(|source| self[*source].kind != Kind::Child);
        let is_changed = |leaf: &Val| leaf.source().filter(|source| changed.contains(source));
        for slot in (0..self.slots.len()).filter(|_| !changed.is_empty()) {
            let scattered = self.slots[slot].clone().map(|leaf, many| {
                is_changed(leaf).map_or(leaf.clone(), |old| leaf.with_source(self.moved(old, many)))
            });
            self.slots.set(slot, scattered);
        }
        (self.parts).retain(|_, part| !part.any(&|leaf| is_changed(leaf).is_some()));
    }
}
