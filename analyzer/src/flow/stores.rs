//! Assignments, and what else changes a variable.

use super::{Arg, Event, Flow, Val};
use super::{Division, Viewpoint};
use crate::domain::Source;
use crate::domain::{Access, Key, Kind, Place};
use crate::domain::{Cause, Collection, Operation};
use crate::ir::Receiver;
use crate::ir::Span;
use crate::program::Ty;
use std::rc::Rc;

impl Flow<'_, '_> {
    /// Assigns through a borrow. Anything else is a temporary, or a reference that is not followed.
    pub(super) fn write(&mut self, target: &Val, value: Val, span: Span) {
        self.note_store(target, &value, span);
        if !matches!(target, Val::Borrow(_)) {
            self.scatter(target);
        }
        self.overwrite(target, value, span);
    }

    /// Checks a value that is about to be put into `target`, or into a list or a cell that is there.
    pub(super) fn note_store(&mut self, target: &Val, value: &Val, span: Span) {
        let sources = self.sources_of(value);
        if sources.is_empty() {
            return;
        }
        let root = target.map_places(|place| Place {
            slot: place.slot,
            path: Vec::new(),
        });
        let is_in_self = matches!(self.task.viewpoint, Viewpoint::Methods(_))
            && matches!(target, Val::Borrow(places) if places.iter().any(|place| place.slot == 0));
        let owners = if is_in_self {
            Vec::new()
        } else {
            self.sources_of(&root)
        };
        // A part of a field, such as what a guard holds, though not something that was only computed from one.
        let is_of_field = |source: &Source| {
            source.own_field.is_some() && source.field.is_some() && source.unplaced.is_none()
        };
        let is_in_field = owners
            .iter()
            .any(|owner| is_of_field(&self.sources[*owner]));
        let is_in_argument = owners
            .iter()
            .any(|owner| self.kind(*owner) == Kind::Argument);
        self.tell(
            Event::Stores {
                sources: &sources,
                is_kept: is_in_self || is_in_field || is_in_argument,
            },
            span,
        );
        if !matches!(self.task.viewpoint, Viewpoint::Methods(id) if self.task.placements[id] == Division::Split)
        {
            return;
        }
        if is_in_self || is_in_field {
            self.join_children(value, span);
        }
        // Nothing moves what is stored through a reference that a child, or unknown code, has handed out.
        let is_childs = |source: &Source| {
            source.uniform && is_of_field(source)
                || source.kind == Kind::Unknown && !source.inputs.is_empty()
        };
        if !matches!(target, Val::Borrow(_))
            && owners.iter().any(|owner| is_childs(&self.sources[*owner]))
        {
            self.join_child(
                "an assignment",
                &[Arg::new(value.clone(), span)],
                Arg::new(target.clone(), span),
                span,
            );
        }
    }

    /// Later methods take each whole child to be on one device, so one that is put into a model has to be.
    pub(super) fn join_children(&mut self, value: &Val, span: Span) {
        match value {
            Val::Object(_, source) if self.kind(*source) != Kind::Output => {}
            Val::Record(id, _) | Val::Object(Ty::Named(id, _), _)
                if self.task.placements[*id] == Division::Whole
                    && !self.program.is_layer_state(*id) =>
            {
                let name = format!("a new {}", self.program.types[*id].def.name);
                self.join(
                    Operation::new(&name, Cause::Unknown),
                    &[Arg::new(value.clone(), span)],
                    span,
                );
            }
            Val::Many(_, element) => {
                let element = self.pick_any(element);
                self.join_children(&element, span);
            }
            _ => value
                .parts()
                .iter()
                .for_each(|part| self.join_children(part, span)),
        }
    }

    /// Forgets the devices of `old` in every variable, after a write through a reference that is not tracked. Any
    /// variable that holds the same sources may be that reference.
    pub(super) fn scatter(&mut self, old: &Val) {
        let changed = self.sources_of(old);
        for slot in (0..self.slots.len()).filter(|_| !changed.is_empty()) {
            let scattered = self.slots[slot].map(false, &mut |leaf, many| match leaf.source() {
                Some(source)
                    if changed.contains(&source) && self.sources[source].kind != Kind::Child =>
                {
                    leaf.from(self.sources.apart(source, |new| {
                        (new.many, new.uniform, new.is_fixed, new.is_guess) =
                            (many, false, false, true)
                    }))
                }
                _ => leaf.clone(),
            });
            self.slots.set(slot, scattered);
        }
        self.other_changes += usize::from(
            changed
                .iter()
                .any(|source| self.sources.depends_on_plan(*source)),
        );
        let (sources, parts) = (&self.sources, &mut self.parts);
        parts.retain(|_, part| {
            !part.any(&|leaf| {
                leaf.source().is_some_and(|source| {
                    changed.contains(&source) && sources[source].kind != Kind::Child
                })
            })
        });
    }

    /// The numbers behind a mutable borrow can no longer be recognised, nor the position of an iterator.
    pub(super) fn forget_numbers(&mut self, borrow: &Val, span: Span) {
        let is_number = |part: &Val| matches!(part, Val::Integer(_) | Val::Scalar(_));
        let old = if matches!(borrow, Val::Borrow(_)) {
            self.read(borrow)
        } else {
            Val::Never
        };
        if let Val::Many(Collection::Iter { aligned: true }, item) = old {
            return self.overwrite(
                borrow,
                Val::Many(Collection::Iter { aligned: false }, item),
                span,
            );
        }
        if old.any(&is_number) && !self.is_building() {
            self.overwrite(borrow, old.without_numbers(), span);
        }
    }

    /// Stores into a field of a whole child, if that is the target. `#[shardable]` then moves the value to the child.
    pub(super) fn store_in_child(&mut self, target: &Val, value: &Val, span: Span) -> bool {
        let is_rewritten = matches!(self.task.viewpoint, Viewpoint::Methods(_))
            && self.frame.site.is_none()
            && self.program.functions[self.frame.function].def.receiver == Receiver::Mutable;
        let (Val::Borrow(places), true) = (target, is_rewritten) else {
            return false;
        };
        let [Place { slot: 0, path }] = &places[..] else {
            return false;
        };
        let is_in_whole = (1..path.len()).any(|steps| {
            let (slot, path) = (0, path[..steps].into());
            matches!(self.load(&Val::Borrow([Place { slot, path }].into())), Val::Object(ty, child)
                if self.kind(child) == Kind::Child && self.is_uniform(&ty, child))
        });
        let (sources, old) = (self.sources_of(value), self.sources_of(target));
        if !is_in_whole
            || sources.is_empty()
            || old.iter().any(|source| self.sources[*source].unrouted)
        {
            return false;
        }
        for event in [Event::Uses(&sources), Event::Calls(&sources), Event::Routes] {
            self.tell(event, span);
        }
        true
    }

    /// Changes what a borrow points to, without the checks and events of a real store.
    pub(super) fn overwrite(&mut self, target: &Val, value: Val, span: Span) {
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

    fn replaced(&mut self, old: &Val, path: &[Access], value: &Val, span: Span) -> Val {
        if matches!(old, Val::Borrow(_)) && !(path.is_empty() && matches!(value, Val::Borrow(_))) {
            let target = path
                .iter()
                .fold(old.clone(), |target, step| self.project(&target, *step));
            self.deeper(|flow| flow.overwrite(&target, value.clone(), span));
            return old.clone();
        }
        let Some((step, rest)) = path.split_first() else {
            return value.clone();
        };
        match (old, *step) {
            (Val::Record(_, parts) | Val::Tuple(parts), Access::Field(at)) if at < parts.len() => {
                let mut parts = parts.to_vec();
                parts[at] = self.replaced(&parts[at], rest, value, span);
                if let Val::Record(id, _) = old {
                    if rest.is_empty() && !self.program.types[*id].fields[at].any(&Ty::is_erased) {
                        parts[at] =
                            self.conform(&parts[at], &self.program.types[*id].fields[at], span);
                    }
                    let record = Val::Record(*id, parts.into());
                    self.dispose(&record, span);
                    record
                } else {
                    Val::Tuple(parts.into())
                }
            }
            (Val::Maybe(inner), Access::Inside) => {
                Val::maybe(self.replaced(inner, rest, value, span))
            }
            (Val::Many(kind, element), Access::Element(key)) => {
                // In a constructor, a layer's other fields still hold its position.
                let (one, value) = match self.is_building() {
                    true => (self.pick_counted(element), value.uncounted()),
                    false => {
                        // In a callee, a key names one element as it is read, and another as it is written.
                        let key = key
                            .filter(|_| self.position.is_none())
                            .unwrap_or_else(|| self.key(&Val::Plain));
                        (self.pick_from(false, element, key), value.clone())
                    }
                };
                let new = self.replaced(&one, rest, &value, span);
                if new == one {
                    old.clone()
                } else {
                    Val::Many(*kind, Rc::new(self.both(element, &new)))
                }
            }
            (_, Access::Slice) => {
                let new = self.replaced(old, rest, value, span);
                self.both(old, &new)
            }
            (_, Access::Inside) => self.replaced(old, rest, value, span),
            // A bound of a range.
            (Val::Many(Collection::Iter { .. }, item), _) if !self.carries(value) => {
                Val::iter(item.uncounted(), false)
            }
            _ if !self.carries(value) => old.clone(),
            (Val::Object(ty, child), _) if self.kind(*child) == Kind::Child => {
                let stored = [Arg::new(value.clone(), span)];
                if self.is_uniform(ty, *child) {
                    self.join_child("an assignment", &stored, Arg::new(old.clone(), span), span);
                    return old.clone();
                }
                // The place may be in a whole child of this one.
                if !rest.is_empty() {
                    let inner = self.project(old, *step);
                    self.replaced(&inner, rest, value, span);
                }
                // A whole child with no weights has no device to move stored values to, so its fields may end up apart.
                let earlier = self.parts.get(&(*child, Key::Stored)).cloned();
                let is_loose = matches!(ty, Ty::Named(id, _) if !self.program.is_layer_state(*id))
                    && self.placement(ty) == Division::Whole;
                if let Some(earlier) = earlier.filter(|_| is_loose) {
                    let operation = Operation::new("two fields of one whole child", Cause::Unknown);
                    self.join(
                        operation,
                        &[Arg::new(Val::pair(earlier, value.clone()), span)],
                        span,
                    );
                }
                self.forget_parts(|owner| owner == *child);
                self.parts.insert((*child, Key::Stored), value.clone());
                let is_guess =
                    (self.sources_of(value).iter()).any(|new| self.sources[*new].is_guess);
                self.sources[*child].is_guess |= is_guess;
                old.clone()
            }
            _ => match self.expand(old) {
                Some(record) => self.replaced(&record, path, value, span),
                None => self.unknown_part(&Val::pair(value.clone(), old.clone()), true),
            },
        }
    }
}
