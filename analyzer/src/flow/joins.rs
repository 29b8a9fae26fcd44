//! Brings operands together, and describes those that may be apart.

use super::{Arg, Division, Event, Flow, Val};
use crate::domain::{Cause, Collection, Kind, Operation};
use crate::ids::{FileId, Src};
use crate::ir::Span;
use crate::library::Layer;
use crate::program::{Holding, Ty};
use crate::report::{Location, Operand, Purpose, Shape};

impl Flow<'_, '_> {
    /// Arguments reach a child with nothing to move them.
    pub(super) fn join_child(
        &mut self,
        name: &str,
        arguments: &[Arg],
        child: Arg,
        span: Span,
    ) -> Option<Src> {
        self.join(
            Operation::new(name, Cause::Unrouted),
            &[&[child], arguments].concat(),
            span,
        )
    }

    /// Needs the operands on one device, and gives the source of the result.
    pub(super) fn join(
        &mut self,
        operation: Operation,
        operands: &[Arg],
        span: Span,
    ) -> Option<Src> {
        let mut sources = Vec::new();
        for operand in operands.iter().filter(|operand| !operand.value.is_scalar()) {
            let value = if operation.cause == Cause::Operation {
                self.opened(&operand.value)
            } else {
                operand.value.clone()
            };
            sources.extend(self.sources_of(&value));
        }
        self.tell(Event::Uses(&sources), span);
        // Neither a view nor a device reads any values, and nor does a write read its target.
        let is_data = |operand: &Arg| !matches!(operand.value, Val::Device(_));
        if operands.iter().any(is_data) && !crate::library::is_view(operation.name) {
            let skipped = usize::from(operation.purpose == Purpose::Write).min(sources.len());
            self.note_read(&sources[skipped..], span);
        }
        if self.sources.agree(&sources) {
            self.tell(Event::Agrees(operation), span);
        } else if self.live
            && sources
                .iter()
                .any(|source| self.sources.depends_on_plan(*source))
        {
            let site = self.frame.site.clone();
            let is_first = site
                .as_ref()
                .is_some_and(|site| !site.has_join.replace(true));
            let within = (is_first && operation.cause == Cause::Operation)
                .then(|| self.describe(operands, self.frame.file));
            let (operands_there, target) = match &site {
                // A helper that is given no tensor has found these itself.
                Some(site) if self.sources_in(&site.operands).is_empty() => {
                    let (mut found, target) = self.describe(operands, self.frame.file);
                    for operand in &mut found {
                        operand.location = site.location;
                    }
                    (found, target)
                }
                Some(site) => self.describe(&site.operands, site.location.file_id()),
                None => self.describe(operands, self.frame.file),
            };
            self.tell(
                Event::Meets {
                    operation,
                    sources: &sources,
                    operands: &operands_there,
                    target,
                    within: within
                        .as_ref()
                        .map(|(operands, target)| (&operands[..], *target)),
                },
                span,
            );
        }
        self.sources.result(&sources, self.own_location(span))
    }

    /// A lazy cell stands for its contents.
    pub(super) fn opened(&mut self, value: &Val) -> Val {
        match value {
            Val::Many(Collection::Cell, contents) => {
                let key = self.key(&Val::Plain);
                self.pick_from(false, contents, key)
            }
            other => other.clone(),
        }
    }

    /// The operands, which are written in `file`, and the one that should stay where it is.
    fn describe(&mut self, operands: &[Arg], file: FileId) -> (Vec<Operand>, usize) {
        let (mut described, mut ranks) = (Vec::new(), Vec::new());
        for operand in operands {
            let sources = self.sources_of(&operand.value);
            let Some(rank) = sources
                .iter()
                .map(|source| self.sources.rank(*source))
                .max()
            else {
                continue;
            };
            let shows_device = matches!(self.load(&operand.value), Val::Object(ty, child)
                if !self.sources[child].unrouted && self.placement(&ty) == Division::Whole
                    && self.program.facts(&ty).holding == Holding::Surely);
            ranks.push(rank);
            described.push(Operand {
                location: Location::new(file, operand.span),
                shape: self.shape(&operand.value),
                origins: self.sources.origins(&sources),
                device: self
                    .sources
                    .agree(&sources)
                    .then(|| self.sources.device(sources[0])),
                is_untyped: matches!(operand.value, Val::Opaque(_)),
                shows_device,
                is_opaque: matches!(
                    self.load(&operand.value),
                    Val::Object(Ty::Layer(Layer::Opaque), _)
                ),
            });
        }
        (
            described,
            (0..ranks.len()).max_by_key(|at| ranks[*at]).unwrap_or(0),
        )
    }

    fn shape(&mut self, value: &Val) -> Shape {
        let mut is_tensor = |value: &Val| matches!(self.load(value), Val::Tensor(_));
        match value {
            _ if is_tensor(value) => Shape::Tensor,
            Val::Maybe(inner) if is_tensor(inner) => Shape::Wrapped,
            Val::Many(Collection::List, element) if is_tensor(element) => Shape::List,
            Val::Device(_) => Shape::Device,
            Val::Object(_, source) if self.kind(*source) == Kind::Child => Shape::Child,
            Val::Object(Ty::Layer(Layer::Weighted), _) => Shape::Child,
            _ => Shape::Other,
        }
    }
}
