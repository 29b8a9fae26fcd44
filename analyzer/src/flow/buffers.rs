//! Follows which tensors may share memory, in a program that writes in place.

use std::collections::HashSet;

use super::methods::Invocation;
use super::{Event, Flow, Summary, Val, Viewpoint};
use crate::domain::{Buffer, Kind, Owner};
use crate::ids::{FnId, Src};
use crate::ir::Span;
use crate::program::Ty;

impl Flow<'_, '_> {
    pub(super) fn follows_buffers(&self) -> bool {
        self.program.writes_in_place
            && !self.proving()
            && matches!(self.task.viewpoint, Viewpoint::Methods(_))
    }

    /// The memory of a tensor that is made here.
    pub(super) fn new_buffers(&self, span: Span) -> Vec<Buffer> {
        Vec::from_iter(self.follows_buffers().then(|| Buffer {
            made: self.locate(span),
            owner: Owner::Method,
        }))
    }

    pub(super) fn buffers_of(&self, sources: &[Src]) -> Vec<Buffer> {
        let mut all: Vec<_> = self.sources.buffers(sources).collect();
        all.sort();
        all.dedup();
        all
    }

    /// The memory that a bridge to `target` may copy. Where a merged value was there already, it copies none.
    pub(super) fn buffers_away_from(&self, sources: &[Src], target: Src) -> Vec<Buffer> {
        let (mut away, mut seen, mut pending) = (Vec::new(), HashSet::new(), sources.to_vec());
        let is_there = |source: Src| {
            self.sources.agree(&[source, target])
                && self.kind(self.sources.device(target)) != Kind::Merge
        };
        while let Some(source) = pending.pop() {
            if !seen.insert(source) || is_there(source) {
                continue;
            }
            let is_merged = self.kind(source) == Kind::Merge;
            let inputs = if is_merged {
                &self.sources[source].inputs[..]
            } else {
                &[]
            };
            let inherited = self.buffers_of(inputs);
            away.extend(
                self.sources[source]
                    .buffers
                    .iter()
                    .filter(|buffer| !inherited.contains(buffer)),
            );
            pending.extend(inputs);
        }
        let held = self.buffers_of(sources);
        away.retain(|buffer| held.contains(buffer));
        away
    }

    /// A result that may also be one of `inputs`, unchanged.
    pub(super) fn or_view(&mut self, result: &Val, inputs: &[Src]) -> Val {
        let buffers = self.buffers_of(inputs);
        self.with_buffers(result, &buffers)
    }

    pub(super) fn with_buffers(&mut self, value: &Val, buffers: &[Buffer]) -> Val {
        value.map(
            false,
            &mut |leaf, _| match leaf.source().filter(|_| !buffers.is_empty()) {
                Some(source) => {
                    leaf.from(self.sources.vary(source, |view| view.add_buffers(buffers)))
                }
                None => leaf.clone(),
            },
        )
    }

    /// Tells what a call of a child does to memory, and gives the memory that its result may have.
    pub(super) fn buffers_through(
        &mut self,
        (ty, child): (&Ty, Src),
        targets: &[FnId],
        inputs: &[Src],
        call: &Invocation,
    ) -> Vec<Buffer> {
        if !self.follows_buffers() {
            return Vec::new();
        }
        let (span, summaries, given) = (call.span, self.task.summaries, self.buffers_of(inputs));
        let is_unseen = targets.is_empty() && !matches!(ty, Ty::Layer(layer) if layer.is_known());
        let any = |test: fn(&Summary) -> bool| {
            targets
                .iter()
                .any(|function| summaries.get(function).is_none_or(test))
        };
        let own = [Buffer {
            made: self.sources[child].location,
            owner: Owner::Field,
        }];
        let has_callback = call
            .arguments
            .iter()
            .any(|argument| argument.value.has_callable());
        let shows_arguments = is_unseen || has_callback || any(|summary| summary.returns_arguments);
        // State is moved permanently, so other variables that share its memory will not see later writes.
        for state in call.arguments {
            let shared = self.held_elsewhere(&state.value);
            self.tell(
                Event::Copies {
                    buffers: &shared,
                    is_kept: false,
                },
                span,
            );
        }
        if any(|summary| summary.writes_arguments) {
            self.tell(Event::Overwrites(&given), span);
        }
        if any(|summary| summary.writes_fields) {
            self.tell(Event::Overwrites(&own), span);
        }
        let is_kept = any(|summary| summary.keeps_arguments);
        if is_kept || shows_arguments {
            // Assume that a streaming layer passes on only the part of a buffer that it does not keep.
            let mut copied = given.clone();
            copied.retain(|buffer| buffer.owner != Owner::Shared);
            self.tell(
                Event::Copies {
                    buffers: &copied,
                    is_kept,
                },
                span,
            );
        }
        let mut buffers = self.new_buffers(span);
        buffers.extend(given.iter().filter(|_| shows_arguments));
        buffers.extend(own.iter().filter(|_| any(|summary| summary.returns_fields)));
        buffers.extend(any(|summary| summary.returns_stored).then_some(Buffer {
            owner: Owner::Shared,
            ..own[0]
        }));
        buffers.sort();
        buffers.dedup();
        buffers
    }

    /// The memory behind a mutable borrow that another variable holds too.
    fn held_elsewhere(&mut self, borrow: &Val) -> Vec<Buffer> {
        let Val::Borrow(places) = borrow else {
            return Vec::new();
        };
        let mut held = Vec::new();
        for (_, value) in self
            .slots
            .iter()
            .enumerate()
            .filter(|(slot, _)| places.iter().all(|place| place.slot != *slot))
        {
            value.each(&mut |part| held.extend(part.source()));
        }
        let (sources, held) = (self.sources_of(borrow), self.buffers_of(&held));
        self.buffers_of(&sources)
            .into_iter()
            .filter(|buffer| held.contains(buffer))
            .collect()
    }
}
