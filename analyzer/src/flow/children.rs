//! Calls of a child, summarised by its signature and its placement.

use std::rc::Rc;

use super::methods::Invocation;
use super::tensors::output_type;
use super::{Arg, Division, Event, Flow, Val, Viewpoint};
use crate::domain::{HOST, Key, Kind, Operation, Source};
use crate::ids::{FnId, Src};
use crate::ir::Receiver;
use crate::library::{self, Effect};
use crate::program::{Holding, Ty};
use crate::report::Purpose;
use crate::routing::Route;

impl Flow<'_, '_> {
    /// The functions that a call of `name` on a value of this type may run.
    pub(super) fn targets(&self, ty: &Ty, name: &str) -> Vec<FnId> {
        let mut targets: Vec<_> = self
            .program
            .implementors(ty)
            .into_iter()
            .flat_map(|id| self.program.methods(id, name))
            .collect();
        if let Ty::Bounded(bounds) = ty {
            let unseen = bounds
                .traits
                .iter()
                .map(|id| &self.program.traits[*id])
                .filter(|info| info.is_open || info.implementors.is_empty());
            targets.extend(unseen.flat_map(|info| self.program.named(&info.functions, name)));
        }
        targets.retain(|function| self.program.functions[*function].def.receiver != Receiver::None);
        targets
    }

    /// `row` is the table's, for a child whose method is candle's.
    pub(super) fn call_child(
        &mut self,
        ty: &Ty,
        child: Src,
        targets: &[FnId],
        row: Option<Effect>,
        call: &Invocation,
    ) -> Val {
        let (this, span) = (Val::Object(ty.clone(), child), call.span);
        let facts = self.program.facts(ty);
        let is_split = self.placement(ty) == Division::Split && !self.sources[child].uniform;
        let extensions = if targets.is_empty() && row.is_none() {
            self.extensions(&this, call)
        } else {
            Vec::new()
        };
        let inputs = self.sources_in(call.arguments);
        let is_callee = matches!(self.task.viewpoint, Viewpoint::Callee(_));
        let is_marked = inputs.iter().any(|source| self.sources[*source].is_given());
        let followed = match (is_callee && is_marked, is_split) {
            (true, _) => [targets, &extensions].concat(),
            // Nothing moves the arguments of a split child, and a blanket impl is no part of it.
            (false, true) => extensions.clone(),
            (false, false) => Vec::new(),
        };
        if !followed.is_empty() {
            return self.call_own(&followed, &this, call);
        }
        if !is_callee
            && !targets.is_empty()
            && ty
                .candidates()
                .iter()
                .any(|id| self.program.is_layer_state(*id))
        {
            return self.call_layer_state(&this, targets, call);
        }
        self.tell(Event::Uses(&inputs), span);
        let declared = targets
            .first()
            .or(extensions.first())
            .map(|function| self.program.signature(*function));
        let output = match (
            declared,
            row.or_else(|| library::method(library::Receiver::Module, call.name)),
        ) {
            (Some(signature), _) => signature.output.clone(),
            (None, Some(Effect::Runs(output) | Effect::Shows(output))) => output_type(output),
            (None, Some(_)) => Ty::Plain,
            (None, None) => Ty::Unknown,
        };
        if is_callee {
            let source = self.source(Kind::Output, Rc::from(call.name), span);
            return self.instance(&output, source);
        }

        let is_routed = !self.sources[child].unrouted
            && matches!(call.route, Some(Route::Call | Route::ApplyEither));
        let is_analysed = !is_split || !targets.is_empty();
        let stays: Vec<_> = (0..call.arguments.len())
            .map(|at| {
                !is_analysed
                    || !is_split
                        && (!is_routed || self.is_unmovable(call, at, targets, row.is_some()))
            })
            .collect();
        let staying: Vec<_> = call
            .arguments
            .iter()
            .enumerate()
            .filter(|(at, _)| stays[*at])
            .map(|(_, argument)| argument.clone())
            .collect();
        if staying.iter().any(|argument| self.carries(&argument.value)) {
            self.join_child(
                call.name,
                &staying,
                Arg::new(this, call.receiver.span),
                span,
            );
        }
        if is_routed && staying.is_empty() {
            self.carry_writes();
            self.tell(Event::Calls(&inputs), span);
        }
        if is_routed {
            let arguments: Vec<_> = call
                .arguments
                .iter()
                .enumerate()
                .map(|(at, argument)| self.sent(argument, stays[at], call.unpacked.contains(&at)))
                .collect();
            self.tell(
                Event::Sends {
                    is_split,
                    ty,
                    child,
                    targets: &[targets, &extensions].concat(),
                    arguments: &arguments,
                },
                span,
            );
        }
        let defs = || {
            targets
                .iter()
                .map(|function| self.program.functions[*function].def)
        };
        let is_changed = defs().any(|def| def.receiver == Receiver::Mutable);
        if call.arguments.is_empty()
            && !self.program.facts(&output).holds_any()
            && defs().any(|def| !def.kind_tests.is_empty())
        {
            self.tell(Event::TestsKind, span);
        }
        if is_split
            && (is_changed || facts.cells)
            && matches!(self.task.viewpoint, Viewpoint::Methods(_))
        {
            // It may keep a layer that it is given.
            let is_layer = |part: &Val| matches!(part, Val::Record(id, _) if self.program.types[*id].facts.weights);
            let layers: Vec<_> = call
                .arguments
                .iter()
                .filter(|argument| argument.value.any(&is_layer))
                .collect();
            layers
                .into_iter()
                .for_each(|layer| self.join_children(&layer.value, layer.span));
        }
        if is_changed {
            self.other_changes += 1;
            self.parts.retain(|(owner, key), _| match key {
                Key::Output => true,
                // An accessor of any other child may lead into this one.
                Key::Accessor(_) => self.sources[*owner].uniform && *owner != child,
                // It may be the same element of a list as one that was named in another way.
                _ if is_split && self.sources[child].listed => {
                    !self.sources[*owner].listed
                        || self.sources[*owner].own_field != self.sources[child].own_field
                        || self.sources[*owner].many
                }
                _ => *owner != child,
            });
        }
        if inputs.is_empty()
            && extensions.is_empty()
            && let Some(part) = self.accessed(ty, child, targets, &output, call)
        {
            return part;
        }
        if is_routed && (!inputs.is_empty() || self.program.facts(&output).tensors) {
            self.tell(Event::Routes, span);
        }
        let held = self.program.facts(&output);
        let home = (self.returned_to(targets, &inputs))
            .filter(|_| is_split && !(held.stays || held.caches || held.cells));
        let mut result = self.output_of((ty, child), targets, inputs, row.is_some(), call);
        self.show_results(targets, result, call);
        targets
            .iter()
            .take(1)
            .for_each(|function| self.scatter_unfollowed(*function, call.arguments));
        self.disturb(
            call.arguments,
            declared.map_or(&[], |signature| &signature.parameters),
            span,
        );
        self.after_lending(call.arguments);
        if let Some(home) = home {
            let back = Source {
                uniform: true,
                ..self.sources[result].clone()
            };
            result = self.sources.alias(back, home);
        }
        self.instance(&output, result)
    }

    /// The input whose GPU a caller gets the result on. The results of inputs from the host stay where they are.
    fn returned_to(&self, targets: &[FnId], inputs: &[Src]) -> Option<Src> {
        let is_outermost = matches!(self.task.viewpoint, Viewpoint::Caller)
            && !targets.is_empty()
            && targets.iter().all(|id| self.program.has_attribute(*id))
            && !self.program.mentions("results_in_place");
        let first = inputs
            .first()
            .filter(|first| self.sources.device(**first) != HOST);
        first
            .copied()
            .filter(|_| is_outermost && self.sources.agree(inputs))
    }

    /// Steps into a method of per-layer state. The state is spread over devices, so a routed call moves the arguments
    /// to the device of an unknown one of its tensors.
    fn call_layer_state(&mut self, this: &Val, targets: &[FnId], call: &Invocation) -> Val {
        let mut arguments = call.arguments.to_vec();
        if call.route == Some(Route::Call) {
            let first = self.source(Kind::Stored, "its first tensor".into(), call.span);
            for argument in &mut arguments {
                argument.value = argument.value.map(false, &mut |leaf, _| {
                    leaf.source().map_or(leaf.clone(), |source| {
                        leaf.from(self.sources.rebase(source, first))
                    })
                });
            }
        }
        self.call_own(
            targets,
            this,
            &Invocation {
                arguments: &arguments,
                ..call.clone()
            },
        )
    }

    /// The source of a call's result. All the results of one whole child are on one device.
    fn output_of(
        &mut self,
        (ty, child): (&Ty, Src),
        targets: &[FnId],
        inputs: Vec<Src>,
        familiar: bool,
        call: &Invocation,
    ) -> Src {
        let is_whole = self.program.facts(ty).holding == Holding::Surely
            && (self.sources[child].uniform || self.placement(ty) == Division::Whole);
        let is_gathered = self.placement(ty) == Division::Split
            && !targets.is_empty()
            && targets.iter().all(|id| self.task.gathered.contains(id));
        let source = Source {
            kind: Kind::Output,
            location: self.own_location(call.span),
            inputs,
            uniform: is_whole || is_gathered,
            familiar,
            is_guess: self.sources[child].is_guess
                || !(self.program.facts(ty).is_model && (is_whole || is_gathered)),
            projected: true,
            many: false,
            field: None,
            ..self.sources[child].clone()
        };
        // A child that shows no device computes where its first argument is.
        if !is_whole || self.sources.is_many(child) || !self.program.is_never_empty(ty, 0) {
            return self.sources.add(source);
        }
        // The results' device gets a source apart from the weights', so that reading a weight still needs a bridge.
        let key = (self.sources.device(child), Key::Output);
        let device = self
            .parts
            .get(&key)
            .and_then(Val::source)
            .unwrap_or_else(|| {
                let device = self.sources.add(source.clone());
                self.sources[device].newest = self.sources[key.0].newest;
                self.parts.insert(key, Val::Tensor(device));
                device
            });
        let result = self.sources.alias(source, device);
        self.sources[result].newest = result;
        result
    }

    /// The child calls a closure with its own tensors, and goes on with what that returns.
    fn show_results(&mut self, targets: &[FnId], result: Src, call: &Invocation) {
        for (at, argument) in call.arguments.iter().enumerate() {
            let closure = self.load(&argument.value);
            if !closure.has_callable() {
                continue;
            }
            let parameters = targets
                .first()
                .and_then(|function| self.program.callback(*function, at))
                .unwrap_or_default();
            let mutable: Vec<_> = (0..parameters.len())
                .filter(|at| parameters[*at].1)
                .collect();
            let types: Vec<_> = parameters.into_iter().map(|(ty, _)| ty).collect();
            // It may also write through what it is given.
            let (slots, arity) = (
                self.slots.len(),
                self.callbacks(&closure)
                    .iter()
                    .map(|(_, count)| *count)
                    .max()
                    .unwrap_or(0),
            );
            let given: Vec<_> = (0..arity)
                .map(|at| self.instance(types.get(at).unwrap_or(&Ty::Unknown), result))
                .collect();
            let borrows: Vec<_> = given.iter().map(|value| self.lend(value.clone())).collect();
            let returned = self.call_back_with(&closure, argument.span, |_, at| {
                if mutable.contains(&at) {
                    borrows[at].clone()
                } else {
                    given[at].clone()
                }
            });
            let written: Vec<_> = self.slots.iter().skip(slots).cloned().collect();
            self.slots.resize(slots);
            let returned = match mutable.is_empty() {
                true => returned,
                false => Val::Tuple(written.into_iter().chain([returned]).collect()),
            };
            let operands = [
                Arg::new(returned, argument.span),
                Arg::new(Val::Tensor(result), call.receiver.span),
            ];
            self.join(
                Operation::computing(call.name, Purpose::Other),
                &operands,
                call.span,
            );
        }
    }
}
