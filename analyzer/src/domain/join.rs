//! What happens when sources meet: whether that is a join, of which kind, and where its result is.

use super::{Kind, Source, Sources};
use crate::ids::Src;
use crate::report::{Join, JoinKind, Location, Purpose};

/// Why the operands have to be on one device.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Cause {
    /// The tensor library computes with them.
    Operation,
    /// The code cannot be seen.
    Unknown,
    /// They go to a child, and nothing moves them.
    Unrouted,
}

#[derive(Clone, Copy)]
pub(crate) struct Operation<'n> {
    /// For messages.
    pub name: &'n str,
    pub cause: Cause,
    pub purpose: Purpose,
}

impl<'n> Operation<'n> {
    pub fn new(name: &'n str, cause: Cause) -> Self {
        let purpose = Purpose::Other;
        Self {
            name,
            cause,
            purpose,
        }
    }

    pub fn computing(name: &'n str, purpose: Purpose) -> Self {
        let cause = Cause::Operation;
        Self {
            name,
            cause,
            purpose,
        }
    }
}

impl Sources {
    /// The source of what is computed from `operands` at `location`.
    ///
    /// After a join the result is where a bridge would put it, so that one mistake is one finding.
    pub fn result(&mut self, operands: &[Src], location: Location) -> Option<Src> {
        if self.agree(operands) {
            let values = operands
                .iter()
                .filter(|source| !self[**source].is_of_child());
            let latest = values.max_by_key(|source| (self[**source].projected, **source));
            return latest.or(operands.first()).copied();
        }
        let target = *operands.iter().max_by_key(|source| self.rank(**source))?;
        let mut result = Source {
            projected: operands.iter().any(|source| self[*source].projected),
            is_guess: operands.iter().any(|source| self[*source].is_guess),
            many: false,
            is_fixed: operands.iter().all(|source| self[*source].is_fixed),
            ..self[target].clone()
        };
        match result.kind {
            Kind::Merge => {}
            Kind::Output | Kind::Argument | Kind::Unknown => result.inputs = operands.into(),
            _ => {
                (result.kind, result.location) = (Kind::Bridged, location);
                result.inputs = operands.into();
            }
        }
        Some(match self.is_many(target) {
            true => self.add(result),
            false => self.alias(result, target),
        })
    }

    /// The operand of highest rank stays where it is: a weight, or else the latest value.
    pub fn rank(&self, source: Src) -> (u8, bool, Src) {
        let rank = match self[source].kind {
            Kind::Child | Kind::Weight => 4,
            Kind::Parameter => 3,
            _ if self[source].projected => 2,
            Kind::Host | Kind::StoredDevice | Kind::Stored => 0,
            _ => 1,
        };
        (rank, !self.is_many(source), self[source].newest)
    }

    pub fn classify(&self, operation: Operation, operands: &[Src]) -> JoinKind {
        let any =
            |kinds: &[Kind]| (operands.iter()).any(|source| kinds.contains(&self[*source].kind));
        let projected = operands.iter().filter(|source| self[**source].projected);
        let feeds = |earlier: &Src| {
            projected.clone().any(|later| {
                self.device(*later) != self.device(*earlier) && self.descends(*later, *earlier)
            })
        };
        let projected = projected.clone().count();
        let meets_argument = projected > 0 && any(&[Kind::Argument]);
        match operation.cause {
            Cause::Unrouted => JoinKind::Unrouted,
            _ if any(&[Kind::Weight, Kind::Parameter]) => JoinKind::Parameter,
            _ if operation.purpose == Purpose::Attention
                && (projected > 1 || meets_argument && !operands.iter().any(feeds)) =>
            {
                JoinKind::Attention
            }
            Cause::Unknown => JoinKind::Unknown,
            _ if operands.iter().take(8).any(feeds) => JoinKind::Residual,
            _ if operation.purpose == Purpose::Sum && meets_argument => JoinKind::Residual,
            _ => JoinKind::Gate,
        }
    }
}

/// Counts the meetings that lead up to an attention product (masks, caches, rotations) as part of it.
pub(crate) fn group_attention(joins: &mut [&mut Join]) {
    let is_attention = |join: &&mut Join| join.kind == JoinKind::Attention;
    let (Some(first), Some(last)) = (
        joins.iter().position(is_attention),
        joins.iter().rposition(is_attention),
    ) else {
        return;
    };
    for (at, join) in joins[..last].iter_mut().enumerate() {
        let is_part = match join.kind {
            JoinKind::Gate => true,
            JoinKind::Residual => at > first || join.purpose != Purpose::Sum,
            _ => false,
        };
        if is_part {
            join.kind = JoinKind::Attention;
        }
    }
}
