//! Calls of a child, summarised by its signature and its placement.

use super::methods::Invocation;
use super::tensors::output_type;
use super::{Arg, Division, Event, Flow, Val, Viewpoint};
use crate::domain::{HOST, Key, Kind, Language, Source};
use crate::ids::{FnId, Src};
use crate::library::{self, Effect};
use crate::program::{Holding, Ty};
use crate::routing::Route;

/// The child that is called.
#[derive(Clone, Copy)]
pub(super) struct Child<'c> {
    pub ty: &'c Ty,
    pub source: Src,
    /// The methods of its own that may run.
    pub targets: &'c [FnId],
    /// The table's row, if its method is candle's.
    pub row: Option<Effect>,
}

impl Flow<'_, '_> {
    pub(super) fn call_child(&mut self, child: Child, call: &Invocation) -> Val {
        let (program, span) = (self.program, call.span);
        let (ty, source, targets, row) = (child.ty, child.source, child.targets, child.row);
        let this = Val::Object(ty.clone(), source);
        let inputs = self.state.sources_in(call.arguments);
        let is_split = self.task.placement(ty) == Division::Split && !self.state[source].uniform;
        let is_callee = matches!(self.task.viewpoint, Viewpoint::Callee(_));
        let extensions = match (targets, row) {
            ([], None) => self.extensions(&this, call),
            _ => Vec::new(),
        };
        let all = &[targets, &extensions].concat();
        let is_given = is_callee && inputs.iter().any(|input| self.state[*input].is_given());
        // Nothing moves the arguments of a split child, and a blanket impl is no part of it.
        if is_given && !all.is_empty() || is_split && !extensions.is_empty() {
            return self.call_own(all, &this, call);
        }
        let is_layer_state = || ty.candidates().iter().any(|id| program.is_layer_state(*id));
        if !is_callee && !targets.is_empty() && is_layer_state() {
            return self.call_layer_state(&this, targets, call);
        }
        self.tell(Event::Uses(&inputs), span);
        let declared = all.first().map(|function| program.signature(*function));
        let row = row.or_else(|| library::method(library::Receiver::Module, call.name));
        let output = match (declared, row) {
            // The caller of a trait's method knows no more of the result's type than the trait says.
            _ if let Some(output) = program.erased_output(ty, call.name) => output.clone(),
            (Some(signature), _) => signature.output.clone(),
            (None, Some(Effect::Runs(output) | Effect::Shows(output))) => output_type(output),
            (None, Some(_)) => Ty::Plain,
            (None, None) => Ty::Unknown,
        };
        if is_callee {
            let source = self.source(Kind::Output, call.name, span);
            return self.state.instance(&output, source);
        }
        let is_routed = !self.state[source].unrouted
            && matches!(call.route, Some(Route::Call | Route::ApplyEither));
        let types = declared.map_or(&[][..], |signature| &signature.parameters);
        let is_plain = |at| (types.get(at)).is_some_and(|ty: &Ty| !program.facts(ty).holds_any());
        let stays = (0..call.arguments.len()).map(|at| match is_split {
            _ if is_plain(at) => false,
            true => targets.is_empty(),
            false => !is_routed || self.is_unmovable(child, call, at),
        });
        let stays: Vec<_> = stays.collect();
        let staying = (call.arguments.iter().zip(&stays)).filter(|(_, stays)| **stays);
        let staying: Vec<_> = staying.map(|(argument, _)| argument.clone()).collect();
        if staying.iter().any(|given| self.state.carries(&given.value)) {
            self.join_child(call.name, &staying, this.at(call.receiver.span), span);
        }
        if is_routed {
            if staying.is_empty() {
                self.catch_up();
                self.tell(Event::Calls(&inputs), span);
            }
            let sent = |(at, given)| self.sent(given, stays[at], call.unpacked.contains(&at));
            let arguments = &Vec::from_iter(call.arguments.iter().enumerate().map(sent));
            self.tell(
                Event::Sends {
                    is_split,
                    ty,
                    child: source,
                    targets: all,
                    arguments,
                    output: &output,
                },
                span,
            );
        }
        let gives = program.facts(&output);
        let mut defs = targets.iter().map(|id| program.functions[*id].def);
        if call.arguments.is_empty()
            && !gives.holds_any()
            && defs.any(|def| !def.kind_tests.is_empty())
        {
            self.tell(Event::TestsKind, span);
        }
        self.note_changes(child, is_split, call);
        if inputs.is_empty()
            && extensions.is_empty()
            && let Some(part) = self.accessed(child, &output, call)
        {
            return part;
        }
        if is_routed && (!inputs.is_empty() || gives.tensors) {
            self.tell(Event::Routes, span);
        }
        let home = self.returned_to(targets, &inputs);
        let mut result = self.output_of(child, inputs, call);
        self.show_results(result, call);
        (targets.first()).inspect(|function| self.scatter_unfollowed(**function, call.arguments));
        self.disturb(call.arguments, types, span);
        self.after_lending(call.arguments);
        if let Some(home) =
            home.filter(|_| is_split && !(gives.stays || gives.caches || gives.cells))
        {
            result = self.state.gathered_at(result, home);
        }
        self.state.instance(&output, result)
    }

    /// Allows for a method that changes its child.
    fn note_changes(&mut self, child: Child, is_split: bool, call: &Invocation) {
        let program = self.program;
        let is_mutable = |id: &FnId| program.functions[*id].def.changes_self();
        let is_changed = child.targets.iter().any(is_mutable);
        if is_split
            && (is_changed || program.facts(child.ty).cells)
            && self.task.subject().is_some()
        {
            // It may keep a layer that it is given.
            let is_layer =
                |part: &Val| matches!(part, Val::Record(id, _) if program.types[*id].facts.weights);
            for layer in call
                .arguments
                .iter()
                .filter(|given| given.value.any(&is_layer))
            {
                self.join_children(&layer.value, layer.span);
            }
        }
        if is_changed {
            self.state.forget_parts(|sources, owner, key| {
                let (other, changed) = (&sources[owner], &sources[child.source]);
                match key {
                    Key::Output => false,
                    // An accessor of any other child may lead into this one.
                    Key::Accessor(_) | Key::Result(_) => !other.uniform || owner == child.source,
                    // It may be the same element of a list as one that was named in another way.
                    _ if is_split && changed.listed => {
                        other.listed && other.own_field == changed.own_field && !other.many
                    }
                    _ => owner == child.source,
                }
            });
        }
    }

    /// The input to whose GPU the runtime returns the result of an outermost call. There is none if the inputs are on
    /// the host.
    fn returned_to(&self, targets: &[FnId], inputs: &[Src]) -> Option<Src> {
        let is_outermost = matches!(self.task.viewpoint, Viewpoint::Caller)
            && !targets.is_empty()
            && targets.iter().all(|id| self.program.has_attribute(*id))
            && !self.program.mentions("results_in_place");
        let first = *inputs.first()?;
        (is_outermost && self.state.device(first) != HOST && self.state.agree(inputs))
            .then_some(first)
    }

    /// Steps into a method of per-layer state. The state is spread over devices, so a routed call moves the arguments
    /// to the device of an unknown one of its tensors.
    fn call_layer_state(&mut self, this: &Val, targets: &[FnId], call: &Invocation) -> Val {
        let (mut arguments, mut call) = (call.arguments.to_vec(), call.clone());
        let first = self.source(Kind::Stored, "its first tensor", call.span);
        for Arg { value, .. } in arguments
            .iter_mut()
            .filter(|_| call.route == Some(Route::Call))
        {
            *value = value.map_sources(|source| self.state.rebase(source, first));
        }
        call.arguments = &arguments;
        self.call_own(targets, this, &call)
    }

    /// The source of a call's result. All the results of one whole child are on one device, and so are
    /// those of a method that always ends on the same part of a split one.
    fn output_of(&mut self, child: Child, inputs: Vec<Src>, call: &Invocation) -> Src {
        let (own, facts) = (&self.state[child.source], self.program.facts(child.ty));
        let placement = self.task.placement(child.ty);
        let is_whole =
            facts.holding == Holding::Surely && (own.uniform || placement == Division::Whole);
        let is_gathered = placement == Division::Split
            && !child.targets.is_empty()
            && (child.targets.iter()).all(|id| self.task.gathered.contains_key(id));
        let source = Source {
            kind: Kind::Output,
            location: self.stack.own_location(call.span),
            inputs,
            uniform: is_whole || is_gathered,
            familiar: child.row.is_some(),
            is_guess: own.is_guess || !(facts.is_model && (is_whole || is_gathered)),
            projected: true,
            many: false,
            field: None,
            ..own.clone()
        };
        let is_steady = |id| self.task.gathered[id];
        let key = match child.targets {
            _ if self.state.is_many(child.source) => return self.state.add(source),
            // A child that shows no device computes where its first argument is.
            _ if is_whole && self.program.is_never_empty(child.ty, 0) => Key::Output,
            [first, ..] if is_gathered && child.targets.iter().all(is_steady) => {
                Key::Result(*first)
            }
            _ => return self.state.add(source),
        };
        // The results' device gets a source apart from the weights', so that reading a weight still needs a bridge.
        let weights = self.state.device(child.source);
        let device = self.state.recall(weights, key, |state| {
            let device = state.add(source.clone());
            state[device].newest = state[weights].newest;
            Val::Tensor(device)
        });
        let result = self.state.alias(source, device.source().unwrap_or(weights));
        self.state[result].newest = result;
        result
    }

    /// The child calls a closure with its own tensors, and goes on with what that returns or writes into them.
    fn show_results(&mut self, result: Src, call: &Invocation) {
        for argument in call.arguments {
            let (closure, slots) = (self.state.load(&argument.value), self.state.slots.len());
            let Some(arity) = self
                .callbacks(&closure)
                .iter()
                .map(|(_, count)| *count)
                .max()
            else {
                continue;
            };
            let shown = Val::Opaque(self.state.vary(result, |shown| shown.familiar = true));
            (0..arity).for_each(|_| _ = self.state.slots.push(shown.clone()));
            let returned =
                self.call_back_with(&closure, argument.span, |_, at| Val::borrow(slots + at));
            let written = self.state.slots.iter().skip(slots).cloned();
            let all = Val::Tuple(written.chain([returned]).collect());
            let operands = [
                all.at(argument.span),
                Val::Tensor(result).at(call.receiver.span),
            ];
            self.join_in(call.name, &operands, call.span);
            self.state.slots.resize(slots);
        }
    }
}
