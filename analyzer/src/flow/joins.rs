//! Finds, classifies and records joins.

use super::source::{Kind, Source, Src};
use super::value::Val;
use super::{Arg, At, Flow};
use crate::foreign;
use crate::ir::Span;
use crate::report::{Join, JoinKind, Location, Operand, Shape};

/// Why the operands have to be on one device.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cause {
    Operation,
    /// The code cannot be seen.
    Unknown,
    /// They go to a child, and nothing moves them.
    Unrouted,
}

impl Flow<'_, '_> {
    pub(super) fn is_one_device(&self, sources: &[Src]) -> bool {
        sources
            .iter()
            .all(|source| self.device(*source) == self.device(sources[0]) && !self.is_many(*source))
    }

    /// Notes that the data of these tensors is needed, which for a child's weight takes a bridge.
    pub(super) fn note_use(&mut self, sources: &[Src]) {
        if self.inside.is_none() && self.task.subject.is_some() {
            let function = self.at(Span::default(), ()).function;
            let weights = sources
                .iter()
                .filter(|source| self.sources[**source].kind == Kind::Weight);
            self.read_weights
                .extend(weights.map(|weight| (*weight, function)));
        }
    }

    /// Arguments reach a child with nothing to move them.
    pub(super) fn join_child(
        &mut self,
        operation: &str,
        arguments: &[Arg],
        child: Arg,
        span: Span,
    ) -> Option<Src> {
        self.join(
            Cause::Unrouted,
            operation,
            &[&[child], arguments].concat(),
            span,
        )
    }

    /// Brings the operands together, and gives the source of the result.
    ///
    /// After a join the result is where a bridge would put it, so one mistake is one finding.
    pub(super) fn join(
        &mut self,
        cause: Cause,
        operation: &str,
        operands: &[Arg],
        span: Span,
    ) -> Option<Src> {
        let mut sources = Vec::new();
        for operand in operands.iter().filter(|operand| !operand.value.is_scalar()) {
            sources.extend(self.sources_of(&operand.value));
        }
        self.note_use(&sources);
        if self.is_one_device(&sources) {
            self.seen.multiplies_activations |= foreign::is_attention(operation);
            let plain = sources
                .iter()
                .copied()
                .filter(|source| !matches!(self.kind(*source), Kind::Weight | Kind::Child));
            return plain
                .max_by_key(|source| (self.sources[*source].projected, *source))
                .or(sources.first().copied());
        }
        let target = sources
            .iter()
            .copied()
            .max_by_key(|source| self.rank(*source))?;
        let involves_model = sources
            .iter()
            .any(|source| matches!(self.kind(*source), Kind::Weight | Kind::Child));
        let is_wanted = match self.task.subject {
            Some(_) => cause == Cause::Operation || !self.proving(),
            None => involves_model && cause != Cause::Unknown,
        };
        if is_wanted && self.live && self.inside.is_none() {
            let kind = self.classify(cause, operation, &sources);
            self.record_join(kind, operation, operands, span);
            self.settled
                .extend(sources.iter().map(|source| self.sources[*source].device));
        }
        let projected = sources.iter().any(|source| self.sources[*source].projected);
        let mut result = Source {
            projected,
            many: false,
            ..self.sources[target].clone()
        };
        match result.kind {
            Kind::Merge => {}
            Kind::Output | Kind::Argument | Kind::Unknown => result.inputs = sources,
            _ => {
                (result.kind, result.inputs, result.location) =
                    (Kind::Bridged, sources, self.at(span, ()).location)
            }
        }
        Some(if self.is_many(target) {
            self.add(result)
        } else {
            self.alias(result, target)
        })
    }

    /// The operand of highest rank stays where it is: a weight, or else the latest value.
    fn rank(&self, source: Src) -> (u8, bool, Src) {
        let rank = match self.kind(source) {
            Kind::Child | Kind::Weight => 4,
            Kind::Parameter => 3,
            _ if self.sources[source].projected => 2,
            Kind::Host | Kind::StoredDevice | Kind::Stored => 0,
            _ => 1,
        };
        (rank, !self.is_many(source), self.sources[source].born)
    }

    fn classify(&self, cause: Cause, operation: &str, sources: &[Src]) -> JoinKind {
        let any = |kinds: &[Kind]| {
            sources
                .iter()
                .any(|source| kinds.contains(&self.kind(*source)))
        };
        let projected = sources
            .iter()
            .filter(|source| self.sources[**source].projected)
            .count();
        let feeds = |earlier: &Src| {
            sources.iter().any(|later| {
                self.sources[*later].projected
                    && self.device(*later) != self.device(*earlier)
                    && self.descends(*later, *earlier)
            })
        };
        match cause {
            Cause::Unrouted => JoinKind::Unrouted,
            _ if any(&[Kind::Weight, Kind::Parameter]) => JoinKind::Parameter,
            _ if foreign::is_attention(operation)
                && (projected > 1
                    || projected == 1 && any(&[Kind::Argument]) && !sources.iter().any(feeds)) =>
            {
                JoinKind::Attention
            }
            Cause::Unknown => JoinKind::Unknown,
            _ if sources.iter().take(8).any(feeds)
                || foreign::is_sum(operation) && projected > 0 && any(&[Kind::Argument]) =>
            {
                JoinKind::Residual
            }
            _ => JoinKind::Gate,
        }
    }

    fn record_join(&mut self, kind: JoinKind, operation: &str, operands: &[Arg], span: Span) {
        let At {
            function, location, ..
        } = self.at(span, ());
        let site = self.frame.site.clone();
        let mut described: Vec<(Operand, _)> = Vec::new();
        for operand in site.as_ref().map_or(operands, |site| &site.operands) {
            let sources = self.sources_of(&operand.value);
            let Some(rank) = sources.iter().map(|source| self.rank(*source)).max() else {
                continue;
            };
            let location = Location::new(location.file, operand.span);
            let device = self
                .is_one_device(&sources)
                .then(|| self.device(sources[0]));
            let is_untyped = matches!(operand.value, Val::Opaque(_));
            let shows_device = matches!(self.load(&operand.value), Val::Object(ty, _) if self.placement(&ty) == super::Placement::Whole && self.program.facts(&ty).holding == crate::program::Holding::Surely);
            described.push((
                Operand {
                    location,
                    shape: self.shape(&operand.value),
                    origins: self.origins(&sources),
                    device,
                    is_untyped,
                    shows_device,
                },
                rank,
            ));
        }
        let join = Join {
            kind,
            location,
            operator: site.as_ref().map_or(span.focus, |site| site.focus) as usize,
            method: function
                .map(|function| self.program.functions[function].def.name.to_string())
                .unwrap_or_default(),
            operation: operation.trim_matches('`').to_owned(),
            inner: site.map(|_| self.locate(span)),
            target: (0..described.len())
                .max_by_key(|at| described[*at].1)
                .unwrap_or(0),
            operands: described.into_iter().map(|(operand, _)| operand).collect(),
        };
        // A later turn of a loop knows more origins, and a helper may hold several joins.
        match self
            .seen
            .joins
            .iter_mut()
            .rfind(|known| known.function == function && known.location == location)
        {
            Some(known) if kind < known.what.kind && known.what.inner != join.inner => {
                known.what = join
            }
            Some(known) if known.what.inner == join.inner => {
                known.what = Join {
                    kind: known.what.kind,
                    ..join
                }
            }
            Some(_) => {}
            None => self.seen.joins.push(At {
                function,
                location,
                what: join,
            }),
        }
    }

    fn shape(&mut self, value: &Val) -> Shape {
        let mut is_tensor = |value: &Val| matches!(self.load(value), Val::Tensor(_));
        match value {
            _ if is_tensor(value) => Shape::Tensor,
            Val::Maybe(inner) if is_tensor(inner) => Shape::Wrapped,
            Val::Many(crate::program::Collection::List, element) if is_tensor(element) => {
                Shape::List
            }
            Val::Device(_) => Shape::Device,
            Val::Object(_, source) if self.kind(*source) == Kind::Child => Shape::Child,
            _ => Shape::Other,
        }
    }
}

/// Counts the meetings that lead up to an attention product (masks, caches, rotations) as part of it.
pub(super) fn group_attention(joins: &mut [At<Join>]) {
    let is_attention = |join: &At<Join>| join.what.kind == JoinKind::Attention;
    let (Some(first), Some(last)) = (
        joins.iter().position(is_attention),
        joins.iter().rposition(is_attention),
    ) else {
        return;
    };
    for (at, join) in joins[..last].iter_mut().enumerate() {
        let is_part = match join.what.kind {
            JoinKind::Gate => true,
            JoinKind::Residual => at > first || !foreign::is_sum(&join.what.operation),
            _ => false,
        };
        if is_part {
            join.what.kind = JoinKind::Attention;
        }
    }
}
