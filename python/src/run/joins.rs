//! Notes a join where the operands of an operation may be on two devices.

use ruff_text_size::{TextRange, TextSize};
use shardable_analyzer::front_end::{Purpose, Source};
use shardable_analyzer::report::Location;

use super::arguments::Arguments;
use super::frame::Frame;
use super::outcome::Found;
use super::state::Run;
use crate::bridge;
use crate::value::{Operand, Value};

pub(super) fn range_of(location: Location) -> TextRange {
    TextRange::new(
        TextSize::new(location.start as u32),
        TextSize::new(location.end as u32),
    )
}

impl Run<'_> {
    /// The source of what is computed from `operands`, if they hold tensors. With no `purpose`, the code cannot be
    /// seen.
    ///
    /// After a join the result is where its bridge would put it, so that one mistake is one finding.
    pub(super) fn compute(
        &mut self,
        frame: &Frame,
        (name, purpose): (&str, Option<Purpose>),
        range: TextRange,
        operands: &[Operand],
    ) -> Option<Source> {
        let mut sources = Vec::new();
        operands
            .iter()
            .for_each(|operand| operand.value.sources(&mut sources));
        let latest = sources
            .iter()
            .copied()
            .max_by_key(|source| self.trace.rank(*source))?;
        self.use_weights(&sources);
        let unresolved = operands
            .iter()
            .filter(|it| matches!(it.value, Value::Unresolved));
        for expr in unresolved
            .filter_map(|it| it.expr)
            .filter(|_| purpose.is_some())
        {
            let module = frame.function.module;
            self.note_unseen(frame, module.location(expr), module.text(expr), true);
        }
        if sources
            .iter()
            .all(|source| self.trace.agree(*source, latest))
        {
            return Some(latest);
        }
        let module = frame.function.module;
        let here = module.location(&range);
        let variables = frame.variables.as_deref().unwrap_or_default();
        let bridged = bridge::plan(
            &self.trace,
            module,
            variables,
            operands,
            purpose == Some(Purpose::Write),
        );
        let target = bridged.as_ref().map_or(latest, |(target, _)| *target);
        let (node, method) = (&self.nodes[frame.owner.0], frame.owner.1);
        let class = node.class()?.written();
        let location = frame.site.unwrap_or(here);
        if let Some(built) = &mut self.built {
            built.met.push((location, sources));
        }
        let is_known = |found: &Found| {
            found.class == class && found.place() == here && found.join.location == location
        };
        if !self.outcome.joins.iter().any(is_known) {
            let mut located: Vec<(Location, Source)> = Vec::new();
            for operand in &bridge::spelt_out(operands) {
                let place = operand.expr.map_or(here, |expr| module.location(expr));
                for source in operand.value.all_sources() {
                    if located.len() < 3
                        && located
                            .iter()
                            .all(|(_, known)| !self.trace.agree(*known, source))
                    {
                        located.push((place, source));
                    }
                }
            }
            self.outcome.joins.push(Found {
                class,
                join: self.trace.join(
                    (name, purpose),
                    (method, location),
                    frame.site.map(|_| here),
                    &located,
                ),
                bridge: bridged
                    .filter(|_| purpose.is_some())
                    .map(|(_, bridge)| bridge),
                is_cut: node.device.is_none(),
                layer: None,
            });
        }
        Some(target)
    }

    pub(super) fn compute_all(
        &mut self,
        frame: &Frame,
        operation: (&str, Option<Purpose>),
        arguments: &Arguments,
        location: Location,
    ) -> Option<Source> {
        let operands: Vec<_> = arguments.all().cloned().collect();
        self.compute(frame, operation, range_of(location), &operands)
    }
}
