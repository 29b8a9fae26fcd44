//! Follows which tensors may share memory, in a program that writes in place.
//!
//! Between two devices a bridge gives a copy, and on one it gives the tensor itself. So a write to either side is seen on
//! the other under some plans only. Each variable on the other side is marked, and an observer reports any use of it.

use super::methods::Invocation;
use super::{Event, Flow, Val, Viewpoint};
use crate::domain::{Buffer, Owner};
use crate::ids::{FnId, Src};
use crate::ir::{Receiver, Span};
use crate::program::Ty;

impl Flow<'_, '_> {
    pub(super) fn follows_buffers(&self) -> bool {
        self.program.writes_in_place
            && !self.proving()
            && matches!(self.task.viewpoint, Viewpoint::Methods(_))
    }

    /// The memory of a tensor that is made here.
    pub(super) fn new_buffers(&self, span: Span) -> Vec<Buffer> {
        Vec::from_iter(
            self.follows_buffers()
                .then(|| Buffer::new(self.locate(span), Owner::Method)),
        )
    }

    /// The memory of some tensors. If they are `moved` at a place, it is that of what arrives.
    pub(super) fn buffers_of(&self, sources: &[Src], moved: Option<Span>) -> Vec<Buffer> {
        let (bridge, mut all) = (moved.map(|span| self.locate(span)), Vec::new());
        for buffer in self.sources.buffers(sources) {
            let buffer = Buffer {
                bridge: bridge.or(buffer.bridge),
                ..buffer
            };
            if !all.contains(&buffer) {
                all.push(buffer);
            }
        }
        all
    }

    /// A result that may also be one of `inputs`, unchanged.
    pub(super) fn or_view(&mut self, result: &Val, inputs: &[Src]) -> Val {
        let buffers = self.buffers_of(inputs, None);
        result.map(
            false,
            &mut |leaf, _| match leaf.source().filter(|_| !buffers.is_empty()) {
                Some(source) => leaf.from(
                    self.sources
                        .vary(source, |view| view.buffers.extend(&buffers)),
                ),
                None => leaf.clone(),
            },
        )
    }

    pub(super) fn write_into(&mut self, source: Src, span: Span) {
        self.tell(Event::WritesInto(source), span);
        self.mark_missed(&self.buffers_of(&[source], None), &[], span);
    }

    /// Marks every variable, but those in the `spared` slots, that holds another copy of what is written.
    fn mark_missed(&mut self, written: &[Buffer], spared: &[usize], span: Span) {
        let write = self.own_location(span);
        let misses = |buffer: &Buffer| {
            buffer.missed.is_none()
                && written
                    .iter()
                    .any(|other| other.made == buffer.made && other.bridge != buffer.bridge)
        };
        for slot in
            (0..self.slots.len()).filter(|slot| !written.is_empty() && !spared.contains(slot))
        {
            self.slots[slot] = self.slots[slot].map(false, &mut |leaf, _| match leaf
                .source()
                .filter(|source| self.sources[*source].buffers.iter().any(misses))
            {
                Some(source) => leaf.from(self.sources.vary(source, |marked| {
                    marked
                        .buffers
                        .iter_mut()
                        .filter(|buffer| misses(buffer))
                        .for_each(|buffer| buffer.missed = Some(write));
                })),
                None => leaf.clone(),
            });
        }
    }

    /// A routed call is a bridge for its arguments. This gives the memory that its result may have from them.
    pub(super) fn buffers_through(
        &mut self,
        child: &Ty,
        targets: &[FnId],
        inputs: &[Src],
        call: &Invocation,
    ) -> Vec<Buffer> {
        if !self.follows_buffers() {
            return Vec::new();
        }
        let (program, summaries) = (self.program, self.task.summaries);
        let any = |test: fn(&super::Summary) -> bool| {
            targets
                .iter()
                .any(|function| summaries.get(function).is_none_or(test))
        };
        if any(|summary| summary.writes_arguments) {
            self.tell(Event::PassesForWriting(inputs), call.span);
            // State moves for good, so what is written into it is lost only to its other holders.
            for state in call.arguments {
                let Val::Borrow(places) = &state.value else {
                    continue;
                };
                let (sources, spared) = (
                    self.sources_of(&state.value),
                    Vec::from_iter(places.iter().map(|place| place.slot)),
                );
                self.mark_missed(
                    &self.buffers_of(&sources, Some(call.span)),
                    &spared,
                    call.span,
                );
            }
        }
        let is_changed = targets
            .iter()
            .any(|function| program.functions[*function].def.receiver == Receiver::Mutable);
        if (is_changed || program.facts(child).cells) && any(|summary| summary.keeps_arguments) {
            self.tell(Event::GivesAway(inputs), call.span);
        }
        let is_view = any(|summary| summary.returns_arguments)
            || targets.is_empty() && !matches!(child, Ty::Layer(_));
        let mut buffers = self.buffers_of(if is_view { inputs } else { &[] }, Some(call.span));
        buffers.extend(self.new_buffers(call.span));
        buffers
    }
}
