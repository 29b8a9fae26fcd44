//! Skips repeated evaluations of a large helper when they could show nothing new.
//!
//! A call of a helper is one finding, however many joins are under it, so after the first join only side effects
//! matter. Without this, a dispatcher of attention kernels would be evaluated in full on each of the many paths to it.

use std::rc::Rc;

use super::{Arg, Event, Flow, Site, Val, Viewpoint};
use crate::domain::{HOST, Kind, Source};
use crate::ids::{FnId, Src};
use crate::ir::Span;

/// How many steps a helper must have taken. A smaller one is evaluated again, which is more exact.
const MIN_STEPS: usize = 300;

/// A run of a large helper that had no side effect.
pub(super) struct PureRun {
    /// Its arguments, less their sources and numbers. With others, such as `Some` for `None`, other code may run.
    shapes: Vec<Val>,
    /// The sources of its result.
    result: Vec<Src>,
}

impl Flow<'_, '_> {
    /// Runs a helper, unless it only computed on such arguments before, and this call site already has a join.
    pub(super) fn enter_helper(
        &mut self,
        function: FnId,
        arguments: &[Arg],
        site: Rc<Site>,
        span: Span,
    ) -> Val {
        let values: Vec<_> = arguments
            .iter()
            .map(|argument| argument.value.clone())
            .collect();
        let is_live = |part: &Val| matches!(part, Val::Borrow(_) | Val::Callable(_));
        if matches!(self.task.viewpoint, Viewpoint::Building | Viewpoint::Caller)
            || values.iter().any(|value| value.any(&is_live))
        {
            return self.enter(function, values, Some(site));
        }
        // When a callee is evaluated, only the uses of its arguments matter, so there is no join to wait for.
        let is_settled = site.has_join.get() || matches!(self.task.viewpoint, Viewpoint::Callee(_));
        let shape = |value: &Val| {
            value
                .without_numbers()
                .map(false, &mut |leaf, _| leaf.from(HOST))
        };
        let shapes: Vec<_> = values.iter().map(shape).collect();
        let mut runs = self.pure_runs.get(&function).into_iter().flatten();
        let earlier = runs.rfind(|run| run.shapes == shapes);
        if is_settled && let Some(earlier) = earlier.map(|run| run.result.clone()) {
            let inputs = self.sources_in(arguments);
            if inputs
                .iter()
                .all(|input| self.sources[*input].unplaced.is_none())
            {
                return self.result_again(function, inputs, &earlier, span);
            }
        }
        let (steps, effects, uses) = (self.steps, self.effects, self.placed_uses);
        let value = self.enter(function, values, Some(site));
        if self.steps > steps + MIN_STEPS && self.effects == effects && self.placed_uses > uses {
            let result = self.sources_of(&value);
            self.pure_runs
                .entry(function)
                .or_default()
                .push(PureRun { shapes, result });
        }
        value
    }

    /// The result of a skipped helper. It may be on any device, and has the facts of `inputs` and of `earlier`.
    fn result_again(
        &mut self,
        function: FnId,
        inputs: Vec<Src>,
        earlier: &[Src],
        span: Span,
    ) -> Val {
        self.tell(Event::Uses(&inputs), span);
        let label = Rc::from(&*self.program.functions[function].def.name);
        let result = self.sources.add(Source {
            // It may be an argument that is handed back.
            kind: inputs
                .iter()
                .find(|input| self.sources[**input].is_given())
                .map_or(Kind::Unknown, |input| self.kind(*input)),
            projected: inputs.iter().any(|input| self.sources[*input].projected),
            inputs: inputs.clone(),
            ..Source::new(Kind::Unknown, label, self.locate(span))
        });
        for part in inputs.iter().chain(earlier) {
            self.sources.widen(result, *part);
        }
        self.instance(&self.program.signature(function).output, result)
    }
}
