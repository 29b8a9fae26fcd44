//! Brings operands together, and describes those that may be apart.

use super::start::{DRAWN, UNCARRIED};
use super::{Arg, Event, Flow, Val};
use crate::domain::{Cause, Collection, Language, Operation};
use crate::ids::{FileId, Src};
use crate::ir::Span;
use crate::library::{self, Layer};
use crate::program::Ty;
use crate::report::{Location, Operand, Purpose, Shape};

impl Flow<'_, '_> {
    /// Arguments reach a child with nothing to move them.
    pub(super) fn join_child(
        &mut self,
        name: &str,
        given: &[Arg],
        child: Arg,
        span: Span,
    ) -> Option<Src> {
        let operands = [&[child], given].concat();
        self.join(Operation::new(name, Cause::Unrouted), &operands, span)
    }

    /// They go into code that cannot be seen.
    pub(super) fn join_unknown(&mut self, name: &str, given: &[Arg], span: Span) -> Option<Src> {
        self.join(Operation::new(name, Cause::Unknown), given, span)
    }

    /// They go into an operation of candle that has no particular purpose.
    pub(super) fn join_in(&mut self, name: &str, given: &[Arg], span: Span) -> Option<Src> {
        self.join(Operation::new(name, Cause::Operation), given, span)
    }

    /// Needs the operands on one device, and gives the source of the result.
    pub(super) fn join(&mut self, operation: Operation, given: &[Arg], span: Span) -> Option<Src> {
        let (sources, computes) = (&mut Vec::new(), operation.cause == Cause::Operation);
        for Arg { value, .. } in given.iter().filter(|given| !given.value.is_scalar()) {
            let opened = computes.then(|| self.state.opened(value));
            sources.extend(self.state.sources_of(opened.as_ref().unwrap_or(value)));
        }
        self.tell(Event::Uses(sources), span);
        // Neither a view nor a device reads any values, and nor does a write read its target.
        let mut read = (sources.iter()).skip(usize::from(operation.purpose == Purpose::Write));
        if let Some(written) = self.state.slots[UNCARRIED].source()
            && !library::is_view(operation.name)
            && !(given.iter()).all(|given| matches!(given.value, Val::Device(_)))
            && read.any(|read| !self.state.agree(&[written, *read]))
        {
            self.tell(Event::ReadsStale, span);
        }
        if self.state.agree(sources) {
            self.tell(Event::Agrees(operation), span);
        } else if self.jumps.live && !self.state.are_fixed(sources) {
            let (mut own, mut within) = (self.describe(given, self.stack.frame.file), None);
            if let Some(site) = self.stack.frame.site.clone() {
                within = (!site.has_join.replace(true) && computes).then(|| own.clone());
                match self.describe(&site.operands, site.at.location.file_id()) {
                    there if !there.0.is_empty() => own = there,
                    // A helper that is given no tensor has found these itself.
                    _ => (own.0.iter_mut()).for_each(|found| found.location = site.at.location),
                }
            }
            self.tell(
                Event::Meets {
                    operation,
                    sources,
                    own: &own,
                    within: within.as_ref(),
                },
                span,
            );
        }
        self.state.result(sources, self.stack.own_location(span))
    }

    pub(super) fn note_write(&mut self, written: Src, span: Span) {
        self.tell(Event::WritesInto(written), span);
        let earlier = self.state.slots[UNCARRIED].clone();
        self.state.slots[UNCARRIED] = self.state.both(&earlier, &Val::Tensor(written));
    }

    pub(super) fn note_draw(&mut self, sources: &[Src], span: Span) {
        self.tell(Event::Draws(sources), span);
        for &source in sources {
            let earlier = self.state.slots[DRAWN].clone();
            if (earlier.source()).is_some_and(|earlier| !self.state.agree(&[earlier, source])) {
                self.tell(Event::DrawsAgain, span);
            }
            self.state.slots[DRAWN] = self.state.both(&earlier, &Val::Device(source));
        }
        // `#[shardable]` sets the seeds after each draw that is written in a method which it changes.
        let def = self.program.functions[self.stack.frame.function].def;
        if self.has_attribute() && def.has_routes {
            self.state.slots.set(DRAWN, Val::Never);
        }
    }

    /// The runtime carries writes to copies, and sets new seeds.
    pub(super) fn catch_up(&mut self) {
        self.state.slots.set(UNCARRIED, Val::Never);
        self.state.slots.set(DRAWN, Val::Never);
    }

    /// The operands, which are written in `file`, and the one that should stay where it is.
    fn describe(&mut self, operands: &[Arg], file: FileId) -> (Vec<Operand>, usize) {
        let (mut described, mut ranks) = (Vec::new(), Vec::new());
        for Arg { value, span } in operands {
            let (sources, held) = (self.state.sources_of(value), self.state.load(value));
            let Some(rank) = sources.iter().map(|source| self.state.rank(*source)).max() else {
                continue;
            };
            ranks.push(rank);
            described.push(Operand {
                location: Location::new(file, *span),
                shape: self.shape(value),
                origins: self.state.origins(&sources),
                device: (self.state.agree(&sources)).then(|| self.state.device(sources[0])),
                is_untyped: matches!(value, Val::Opaque(_)),
                shows_device: self.shows_device(&held),
                is_opaque: matches!(held, Val::Object(Ty::Layer(Layer::Opaque), _)),
            });
        }
        let target = (0..ranks.len()).max_by_key(|at| ranks[*at]);
        (described, target.unwrap_or(0))
    }

    fn shape(&mut self, value: &Val) -> Shape {
        let mut is_tensor = |value: &Val| matches!(self.state.load(value), Val::Tensor(_));
        match value {
            _ if is_tensor(value) => Shape::Tensor,
            Val::Maybe(inner) if is_tensor(inner) => Shape::Wrapped,
            Val::Many(Collection::List, element) if is_tensor(element) => Shape::List,
            Val::Device(_) => Shape::Device,
            Val::Object(Ty::Layer(Layer::Weighted), _) => Shape::Child,
            _ if self.state.child(value).is_some() => Shape::Child,
            _ => Shape::Other,
        }
    }
}
