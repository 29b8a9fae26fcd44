//! Where do values meet that may be on different devices?

use std::collections::BTreeMap;

use crate::domain::{Cause, group_attention};
use crate::flow::{At, Event, Observer, Scene, Viewpoint};
use crate::ids::{FnId, Src};
use crate::program::Ty;
use crate::report::{Join, Location, Purpose};

#[derive(Default)]
pub(crate) struct Joins {
    pub found: Vec<At<Join>>,
    /// Whether values of one device are multiplied together, as in attention on one fused projection.
    pub multiplies_activations: bool,
    /// Whether the joins from now on may not happen at all.
    pub are_guesses: bool,
    /// The same, from a macro that may leave the function to the end of the running method.
    may_have_left: bool,
    /// The first join of the function that is being evaluated.
    first: usize,
    /// Where in `found` the join of each place is, while the methods are evaluated.
    places: BTreeMap<(Option<FnId>, Location), usize>,
}

impl Observer for Joins {
    fn see(&mut self, event: &Event, scene: &Scene) {
        let functions = &scene.program.functions;
        let method = scene.own.function.map_or("", |id| &functions[id].def.name);
        match *event {
            Event::Agrees(operation) => {
                self.multiplies_activations |= operation.purpose == Purpose::Attention
            }
            Event::Meets {
                operation,
                sources,
                own,
                within,
            } if is_wanted(scene, operation.cause, sources) => {
                let is_guess = sources.iter().any(|source| scene.sources[*source].is_guess);
                let mut join = Join {
                    kind: scene.sources.classify(operation, sources),
                    operator: scene.operator,
                    method: method.into(),
                    purpose: operation.purpose,
                    is_guess: is_guess
                        || self.are_guesses
                        || self.may_have_left
                        || operation.cause != Cause::Operation,
                    ..Join::unseen(operation.name.trim_matches('`'), scene.own.location)
                };
                let here = scene.here(());
                if let Some((function, within)) = here.function.zip(within) {
                    let mut inner = join.clone();
                    (inner.location, (inner.operands, inner.target)) =
                        (here.location, within.clone());
                    join.within = Some(Box::new((function, inner)));
                }
                (join.operands, join.target) = own.clone();
                join.inner = scene.inner.as_ref().map(|inner| inner.location);
                self.add(scene.at(join));
            }
            Event::GivesUp => {
                let reason = format!("`{method}` is too large or too deeply nested to follow");
                let join = Join::unseen(&reason, scene.own.location);
                self.found.push(scene.at(join));
            }
            Event::MayLeave => self.may_have_left = true,
            Event::Returns { .. } => {
                let own = self.found[self.first..].iter_mut();
                group_attention(&mut Vec::from_iter(own.map(|join| &mut join.what)));
                (self.first, self.may_have_left) = (self.found.len(), false);
            }
            _ => {}
        }
    }
}

/// What a caller does with outputs is its own concern, unless the code is written as a part of the model.
fn is_wanted(scene: &Scene, cause: Cause, met: &[Src]) -> bool {
    let program = scene.program;
    let is_models = |function| {
        program.is_of(function, |owner| owner.def.is_split())
            || program.is_method(function)
                && matches!(program.target(function), Ty::Bounded(_) | Ty::Unknown)
    };
    let is_own = [scene.own.function, scene.here(()).function]
        .into_iter()
        .flatten()
        .any(is_models);
    let mut met = met.iter().map(|source| &scene.sources[*source]);
    !matches!(scene.viewpoint, Viewpoint::Caller)
        || cause != Cause::Unknown
            && met.any(|source| source.is_of_child() || is_own && source.projected)
}

impl Joins {
    /// A later turn of a loop knows more origins, and a helper may hold several joins.
    fn add(&mut self, join: At<Join>) {
        let at = *self
            .places
            .entry((join.function, join.location))
            .or_insert(self.found.len());
        match self.found.get_mut(at).map(|known| &mut known.what) {
            Some(known) => {
                let within = join.what.within.clone().or(known.within.take());
                if known.inner == join.what.inner {
                    *known = Join {
                        kind: known.kind,
                        ..join.what
                    };
                } else if join.what.kind < known.kind {
                    *known = join.what;
                }
                known.within = within;
            }
            None => self.found.push(join),
        }
    }
}
