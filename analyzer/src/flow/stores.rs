//! Assignments, and what else changes a variable.

use std::rc::Rc;

use super::start::THIS;
use super::{Division, Event, Flow, Val};
use crate::domain::{Access, Collection, Key, Kind, Language, Source};
use crate::ids::Src;
use crate::ir::{Expr, ExprKind, Span};
use crate::program::Ty;

impl<'p> Flow<'_, 'p> {
    pub(super) fn assign(&mut self, target: &'p Expr, value: Val, span: Span) {
        let has_rest = |all: &[Expr]| {
            all.iter()
                .any(|part| matches!(part.kind, ExprKind::Range { .. }))
        };
        match &target.kind {
            ExprKind::Local(local) => {
                let (slot, function) = (self.stack.slot(*local), self.stack.frame.function);
                let is_erased = self.program.functions[function].def.erased.contains(local);
                // A variable keeps its type.
                self.state.slots[slot] = match (self.state.slots[slot].clone(), &value) {
                    (Val::Tensor(_), Val::Opaque(_)) => self.conform(&value, &Ty::Tensor, span),
                    (old, _) => self.coerced(&value, &old, is_erased, span),
                };
            }
            ExprKind::Tuple(_)
            | ExprKind::List(_)
            | ExprKind::Call(..)
            | ExprKind::Struct { .. } => {
                for (at, part) in target.parts().into_iter().enumerate() {
                    let value = match &target.kind {
                        ExprKind::Tuple(all) if !has_rest(all) => {
                            self.state.project(&value, Access::Field(at))
                        }
                        ExprKind::Call(..) if at == 0 => continue,
                        _ => self.state.unknown_part(&value, false),
                    };
                    self.assign(part, value, span);
                }
            }
            _ => {
                let (place, function) = (self.place(target), self.stack.frame.function);
                let routed = &self.program.functions[function].def.routed_stores;
                if !(routed.contains(&span) && self.store_in_child(&place, &value, span)) {
                    self.write(&place, value, span);
                }
            }
        }
    }

    /// Assigns through a borrow. Anything else is a temporary, or a reference that is not followed.
    pub(super) fn write(&mut self, target: &Val, value: Val, span: Span) {
        self.note_store(target, &value, span);
        if !matches!(target, Val::Borrow(_)) {
            self.state.scatter(target);
        }
        self.overwrite(target, value, span);
    }

    /// Checks a value that is about to be put into `target`, or into a list or a cell that is there.
    pub(super) fn note_store(&mut self, target: &Val, value: &Val, span: Span) {
        let (sources, subject) = (&self.state.sources_of(value), self.task.subject());
        if sources.is_empty() {
            return;
        }
        let root = target.map_places(|place| place.prefix(0));
        // A part of a field, such as what a guard holds, though not something that was only computed from one.
        let is_of_field =
            |own: &Source| own.own_field.is_some() && own.field.is_some() && own.unplaced.is_none();
        let is_in_self =
            matches!(target, Val::Borrow(places) if places.iter().any(|place| place.slot == THIS));
        let is_in_field = is_in_self && subject.is_some() || self.state.has(&root, is_of_field);
        let is_kept = is_in_field || self.state.has(&root, |own| own.kind == Kind::Argument);
        self.tell(Event::Stores { sources, is_kept }, span);
        if subject.is_none_or(|id| self.task.placements[id] != Division::Split) {
            return;
        }
        if is_in_field {
            self.join_children(value, span);
        }
        // Nothing moves what is stored through a reference that a child, or unknown code, has handed out.
        let is_childs = |own: &Source| {
            own.uniform && is_of_field(own) || own.kind == Kind::Unknown && !own.inputs.is_empty()
        };
        if !matches!(target, Val::Borrow(_)) && self.state.has(&root, is_childs) {
            self.join_child("an assignment", &[value.at(span)], target.at(span), span);
        }
    }

    /// Later methods take each whole child to be on one device, so one that is put into a model has to be.
    pub(super) fn join_children(&mut self, value: &Val, span: Span) {
        match value {
            Val::Object(_, source) if self.state[*source].kind != Kind::Output => {}
            Val::Record(id, _) | Val::Object(Ty::Named(id, _), _)
                if self.task.placements[*id] == Division::Whole
                    && !self.program.is_layer_state(*id) =>
            {
                let name = format!("a new {}", self.program.types[*id].def.name);
                self.join_unknown(&name, &[value.at(span)], span);
            }
            Val::Many(_, element) => {
                let element = self.state.pick_any(element);
                self.join_children(&element, span);
            }
            _ => (value.parts().iter()).for_each(|part| self.join_children(part, span)),
        }
    }

    /// The numbers behind a mutable borrow can no longer be recognised, nor the position of an iterator.
    pub(super) fn forget_numbers(&mut self, borrow: &Val, span: Span) {
        let Val::Borrow(_) = borrow else { return };
        let new = match self.state.read(borrow) {
            Val::Many(Collection::Iter { aligned: true }, item) => {
                Val::iter((*item).clone(), false)
            }
            old if old.any(&|part| part.key().is_some()) && !self.is_building() => {
                old.without_numbers()
            }
            _ => return,
        };
        self.overwrite(borrow, new, span);
    }

    /// Stores into a field of a whole child, if that is the target. `#[shardable]` then moves the value to the child.
    pub(super) fn store_in_child(&mut self, target: &Val, value: &Val, span: Span) -> bool {
        let def = self.program.functions[self.stack.frame.function].def;
        let place = match target {
            Val::Borrow(places)
                if let [only] = &places[..]
                    && only.slot == THIS =>
            {
                only
            }
            _ => return false,
        };
        let is_in_whole = (1..place.path.len()).any(|steps| {
            let owner = self.state.load(&Val::Borrow([place.prefix(steps)].into()));
            (self.state.child(&owner)).is_some_and(|(ty, child)| self.state.is_uniform(ty, child))
        });
        let sources = self.state.sources_of(value);
        let is_moved = is_in_whole
            && self.is_rewritten()
            && def.changes_self()
            && !sources.is_empty()
            && !self.state.has(target, |old| old.unrouted);
        let events = [Event::Uses(&sources), Event::Calls(&sources), Event::Routes];
        for event in events.into_iter().filter(|_| is_moved) {
            self.tell(event, span);
        }
        is_moved
    }

    /// Changes what a borrow points to, without the checks and events of a real store.
    pub(super) fn overwrite(&mut self, target: &Val, value: Val, span: Span) {
        let Val::Borrow(places) = target else { return };
        for place in places.iter() {
            let Some(old) = self.state.slots.get(place.slot).cloned() else {
                continue;
            };
            let new = self.replaced(&old, &place.path, &value, span);
            self.state.slots[place.slot] = match (self.state.bounded(new), places.len()) {
                (new, 1) => new,
                (new, _) => self.state.both(&old, &new),
            };
        }
    }

    fn replaced(&mut self, old: &Val, path: &[Access], value: &Val, span: Span) -> Val {
        if matches!(old, Val::Borrow(_)) && !(path.is_empty() && matches!(value, Val::Borrow(_))) {
            let target = (path.iter()).fold(old.clone(), |at, step| self.state.project(&at, *step));
            self.deeper(|flow| flow.overwrite(&target, value.clone(), span));
            return old.clone();
        }
        let Some((step, rest)) = path.split_first() else {
            return self.coerced(value, old, false, span);
        };
        match (old, *step) {
            (Val::Record(_, parts) | Val::Tuple(parts), Access::Field(at)) if at < parts.len() => {
                let mut parts = parts.to_vec();
                parts[at] = self.replaced(&parts[at], rest, value, span);
                let Val::Record(id, _) = old else {
                    return Val::Tuple(parts.into());
                };
                let ty = &self.program.types[*id].fields[at];
                if rest.is_empty() && !ty.any(&Ty::is_erased) {
                    parts[at] = self.conform(&parts[at], ty, span);
                }
                let record = Val::Record(*id, parts.into());
                self.dispose(&record, span);
                record
            }
            (Val::Maybe(inner), Access::Inside) => {
                Val::maybe(self.replaced(inner, rest, value, span))
            }
            (Val::Many(kind, element), Access::Element(key)) => {
                // In a callee the key is dropped, so the write counts for any element.
                let key = key.filter(|_| self.state.position.is_none());
                let key = key.unwrap_or_else(|| self.state.key(&Val::Plain));
                // In a constructor, a layer's other fields still hold its position.
                let (one, value) = match self.is_building() {
                    true => (self.state.pick_counted(element), value.uncounted()),
                    false => (self.state.pick(element, key, false), value.clone()),
                };
                match self.replaced(&one, rest, &value, span) {
                    new if new == one => old.clone(),
                    new => Val::Many(*kind, Rc::new(self.state.both(element, &new))),
                }
            }
            (_, Access::Slice) => {
                let new = self.replaced(old, rest, value, span);
                self.state.both(old, &new)
            }
            (_, Access::Inside) => self.replaced(old, rest, value, span),
            // A bound of a range.
            (Val::Many(Collection::Iter { .. }, item), _) if !self.state.carries(value) => {
                Val::iter(item.uncounted(), false)
            }
            _ if !self.state.carries(value) => old.clone(),
            _ if let Some((ty, child)) = self.state.child(old) => {
                if self.state.is_uniform(ty, child) {
                    self.join_child("an assignment", &[value.at(span)], old.at(span), span);
                    return old.clone();
                }
                // The place may be in a whole child of this one.
                let inner = self.state.project(old, *step);
                self.replaced(&inner, rest, value, span);
                self.store_apart(ty, child, value, span);
                old.clone()
            }
            _ if let Some(record) = self.state.expand(old) => {
                self.replaced(&record, path, value, span)
            }
            _ => (self.state).unknown_part(&Val::pair(value.clone(), old.clone()), true),
        }
    }

    /// Stores into a child that has no one device to move the value to. If it is whole, its fields have to agree.
    fn store_apart(&mut self, ty: &Ty, child: Src, value: &Val, span: Span) {
        let earlier = self.state.recall(child, Key::Stored, |_| Val::Never);
        let is_whole = matches!(ty, Ty::Named(id, _) if !self.program.is_layer_state(*id))
            && self.task.placement(ty) == Division::Whole;
        if is_whole && earlier != Val::Never {
            let both = Val::pair(earlier, value.clone()).at(span);
            self.join_unknown("two fields of one whole child", &[both], span);
        }
        self.state.forget_parts(|_, owner, _| owner == child);
        self.state.recall(child, Key::Stored, |_| value.clone());
        self.state[child].is_guess |= self.state.has(value, |new| new.is_guess);
    }
}
