//! Where do values meet that may be on different devices?

use std::collections::BTreeMap;

use crate::domain::{Cause, group_attention};
use crate::flow::{At, Event, Observer, Scene, Viewpoint};
use crate::program::{FnId, Ty};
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
        let (program, sources) = (scene.program, scene.sources);
        let method =
            || (scene.own.function).map_or("", |function| &program.functions[function].def.name);
        match *event {
            Event::Agrees(operation) => {
                self.multiplies_activations |= operation.purpose == Purpose::Attention
            }
            Event::Meets {
                operation,
                sources: met,
                operands,
                target,
                within,
            } => {
                let is_wanted = match scene.viewpoint {
                    // What a caller does with outputs is its own concern, unless the code is written as a part of the
                    // model.
                    Viewpoint::Caller => {
                        let is_models = |function| {
                            let target = program.target(function);
                            target
                                .candidates()
                                .iter()
                                .any(|id| program.types[*id].def.is_split())
                                || program.is_method(function)
                                    && matches!(target, Ty::Bounded(_) | Ty::Unknown)
                        };
                        let is_own = scene
                            .own
                            .function
                            .into_iter()
                            .chain(scene.here(()).function)
                            .any(is_models);
                        operation.cause != Cause::Unknown
                            && met
                                .iter()
                                .map(|source| &sources[*source])
                                .any(|source| source.is_of_child() || is_own && source.projected)
                    }
                    _ => true,
                };
                if is_wanted {
                    let mut join = Join {
                        kind: sources.classify(operation, met),
                        location: scene.own.location,
                        operator: scene.operator,
                        method: method().into(),
                        operation: operation.name.trim_matches('`').into(),
                        inner: scene.inner.as_ref().map(|inner| inner.location),
                        operands: operands.to_vec(),
                        target,
                        purpose: operation.purpose,
                        within: None,
                        is_guess: self.are_guesses
                            || self.may_have_left
                            || operation.cause != Cause::Operation
                            || met.iter().any(|source| sources[*source].is_guess),
                    };
                    let At {
                        function, location, ..
                    } = scene.here(());
                    join.within = function.zip(within).map(|(function, (operands, target))| {
                        Box::new((
                            function,
                            Join {
                                location,
                                inner: None,
                                operands: operands.to_vec(),
                                target,
                                ..join.clone()
                            },
                        ))
                    });
                    self.add(scene.at(join));
                }
            }
            Event::GivesUp => self
                .found
                .push(scene.at(Join::too_large(method(), scene.own.location))),
            Event::MayLeave => self.may_have_left = true,
            Event::Returns { .. } => {
                group_attention(
                    &mut self.found[self.first..]
                        .iter_mut()
                        .map(|join| &mut join.what)
                        .collect::<Vec<_>>(),
                );
                (self.first, self.may_have_left) = (self.found.len(), false);
            }
            _ => {}
        }
    }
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
