//! Looks inside a child for what it does to the state that it is given.
//!
//! The runtime moves only the callee's own element of a per-layer list, and lends copies of other
//! tensors. That is right only if the callee touches no other element, and writes into no copy.

use std::rc::Rc;

use super::methods::Invocation;
use super::source::{Key, Kind, Source, Src};
use super::tensors::layer_output;
use super::value::Val;
use super::{At, Flow, Hazard};
use crate::ir::{self, Span};
use crate::program::{Collection, FnId, Ty, TypeId};

pub(super) struct Inside {
    /// The call that led here.
    call: At<()>,
    /// Whether the callee is in a list.
    is_listed: bool,
    /// Its position there, if the caller's code shows it.
    position: Option<Key>,
    /// Its position, as its own fields give it.
    stored: Src,
}

impl Flow<'_, '_> {
    /// Runs a child's method on marked arguments, reporting nothing but hazards.
    pub(super) fn probe(&mut self, child: &Val, targets: &[FnId], call: &Invocation) {
        let site = self.at(call.span, ());
        let Some(source) = child.source().filter(|_| {
            self.task.checks_state && self.probed.insert((site.function, site.location))
        }) else {
            return;
        };
        let stored = self.scalar();
        let Source {
            position,
            ref label,
            ..
        } = self.sources[source];
        self.inside = Some(Inside {
            call: site,
            is_listed: label.contains("[_]"),
            position,
            stored,
        });
        let (slots, steps, in_place) = (
            self.slots.clone(),
            self.steps,
            self.program.files.iter().any(|file| file.mutates_in_place),
        );
        for &function in targets {
            let written = &self.program.functions[function].def.parameters;
            let types = &self.program.signature(function).parameters;
            let is_state = |at: usize| {
                written[at].ty.any(&|ty| matches!(ty, ir::Type::Mutable(_)))
                    || self.program.facts(&types[at]).cells
            };
            let kinds: Vec<_> = (0..types.len())
                .map(|at| {
                    if is_state(at) {
                        Kind::State
                    } else {
                        Kind::Lent
                    }
                })
                .collect();
            if !types.iter().zip(&kinds).any(|(ty, kind)| {
                self.program.facts(ty).holds_any() && (in_place || *kind == Kind::State)
            }) {
                continue;
            }
            let mut arguments = vec![child.clone()];
            let marked = self
                .parameters(function, |at| kinds[at])
                .into_iter()
                .zip(call.arguments);
            arguments.extend(marked.map(|(marked, given)| {
                if given.value.is_scalar() {
                    given.value.clone()
                } else {
                    marked
                }
            }));
            let site = self.site(call.arguments, call.span);
            self.enter(function, arguments, Some(site));
        }
        if self.steps < super::MAX_STEPS {
            self.steps = steps;
        }
        self.slots = slots;
        self.inside = None;
    }

    /// A call of a child's own children, which is followed only if it is given marked tensors.
    pub(super) fn call_inside(&mut self, this: &Val, targets: &[FnId], call: &Invocation) -> Val {
        let given: Vec<_> = call
            .arguments
            .iter()
            .flat_map(|argument| self.sources_of(&argument.value))
            .collect();
        let is_marked = given
            .iter()
            .any(|source| matches!(self.kind(*source), Kind::State | Kind::Lent));
        if is_marked && !targets.is_empty() {
            return self.call_any(targets, &call.operands(this), call.span);
        }
        for argument in call.arguments {
            let held = self.load(&argument.value);
            self.check_position(&held, None, call.span);
        }
        let output = targets.first().map_or_else(
            || layer_output(call.name),
            |function| self.program.signature(*function).output.clone(),
        );
        let source = self.source(Kind::Output, Rc::from(call.name), call.span);
        self.instance(&output, source)
    }

    pub(super) fn is_own_position(&self, key: Key) -> bool {
        self.inside
            .as_ref()
            .is_some_and(|inside| inside.position == Some(key) || key == Key::Scalar(inside.stored))
    }

    /// The callee's position, if this field of it or of one of its children holds that.
    pub(super) fn stored_position(&self, field: (TypeId, usize), owner: Src) -> Option<Val> {
        let inside = self.inside.as_ref()?;
        (self.kind(owner) == Kind::Child && self.task.positions.contains(&field))
            .then_some(Val::Scalar(inside.stored))
    }

    /// Notes a use of a list's element at `key`, or of all its elements.
    pub(super) fn check_position(&mut self, list: &Val, key: Option<Key>, span: Span) {
        if !self.inside.as_ref().is_some_and(|inside| inside.is_listed)
            || key.is_some_and(|key| self.is_own_position(key))
        {
            return;
        }
        if key.is_some() && !matches!(list, Val::Many(Collection::List, _))
            || matches!(list, Val::Many(Collection::Map, _))
        {
            return;
        }
        let mut sources = Vec::new();
        match list {
            // The list is named by its own field, not by one of its elements'.
            Val::Many(..) => drop(list.map(false, &mut |leaf, _| {
                sources.extend(leaf.source().filter(|_| self.carries(leaf)));
                Val::Never
            })),
            other => sources = self.sources_of(other),
        }
        for source in sources {
            let field = self.sources[source]
                .field
                .map(|(owner, at)| &self.program.types[owner].fields[at]);
            let is_list = field.is_none_or(|ty| {
                ty.any(&|ty| matches!(ty, Ty::Many(Collection::List, _) | Ty::Parameter(..)))
            });
            if is_list && self.kind(source) == Kind::State && self.is_many(source) {
                self.hazard(source, false, span);
            }
        }
    }

    /// Notes that a tensor's storage is written.
    pub(super) fn check_in_place(&mut self, source: Src, span: Span) {
        if matches!(self.kind(source), Kind::State | Kind::Lent) {
            self.hazard(source, true, span);
        }
    }

    /// The source of what `operation` computes from `source`. Inside a child, that is no longer the marked tensor.
    pub(super) fn computed(&mut self, operation: &str, source: Src) -> Src {
        if !matches!(self.kind(source), Kind::State | Kind::Lent)
            || crate::foreign::is_view(operation)
        {
            return source;
        }
        self.alias(
            Source {
                kind: Kind::Output,
                ..self.sources[source].clone()
            },
            source,
        )
    }

    fn hazard(&mut self, source: Src, in_place: bool, span: Span) {
        let Some(Inside { call, .. }) = &self.inside else {
            return;
        };
        let source = &self.sources[source];
        let field = source.field.filter(|_| source.kind == Kind::State);
        let what = Hazard {
            field,
            label: source.label.trim_end_matches("[_]").into(),
            in_place,
            inner: self.locate(span),
        };
        let is_known = |known: &At<Hazard>| {
            known.what.field == field
                && (field.is_some()
                    || known.location == call.location && known.what.label == what.label)
        };
        if !source.follows && !self.seen.hazards.iter().any(is_known) {
            self.seen.hazards.push(At {
                function: call.function,
                location: call.location,
                what,
            });
        }
    }
}
