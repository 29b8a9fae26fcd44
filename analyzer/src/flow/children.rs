//! Calls of a child, summarised by its signature and its placement.

use super::joins::Cause;
use super::methods::Invocation;
use super::source::{Key, Kind, Source, Src};
use super::tensors::layer_output;
use super::value::Val;
use super::{Arg, Flow, Placement};
use crate::foreign::Layer;
use crate::ir::{self, Receiver};
use crate::program::{Collection, FnId, Holding, Ty};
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
        if let Ty::Bounded(traits) = ty {
            let unseen = traits
                .iter()
                .map(|id| &self.program.traits[*id])
                .filter(|info| info.is_open || info.implementors.is_empty());
            targets.extend(unseen.flat_map(|info| self.program.named(&info.functions, name)));
        }
        targets.retain(|function| self.program.functions[*function].def.receiver != Receiver::None);
        targets
    }

    pub(super) fn call_child(
        &mut self,
        ty: &Ty,
        child: Src,
        targets: &[FnId],
        call: &Invocation,
    ) -> Val {
        let this = Val::Object(ty.clone(), child);
        if self.inside.is_some() {
            return self.call_inside(&this, targets, call);
        }
        let facts = self.program.facts(ty);
        let is_split = self.placement(ty) == Placement::Split && !self.sources[child].uniform;
        let is_routed = !self.sources[child].skipped
            && (call.route == Some(Route::Call) || call.route == Some(Route::ApplyEither));
        let declared = targets
            .first()
            .map(|function| self.program.signature(*function));
        let parameters = declared.map_or(&[][..], |signature| &signature.parameters);
        if self.proving()
            && (facts.holding != Holding::Surely
                || targets.is_empty() && !matches!(ty, Ty::Layer(_)))
        {
            return self.unknown_call(call.name, call.arguments, call.span);
        }

        let inputs: Vec<Src> = call
            .arguments
            .iter()
            .flat_map(|argument| self.sources_of(&argument.value))
            .collect();
        self.note_use(&inputs);
        let mut staying = Vec::new();
        for (at, argument) in call.arguments.iter().enumerate().filter(|_| !is_split) {
            if !is_routed
                || call.unmoved.contains(&at)
                || matches!(argument.value, Val::Many(Collection::Iter { .. }, _))
            {
                staying.push(argument.clone());
            } else {
                self.check_shardable(argument, parameters.get(at));
            }
        }
        if staying.iter().any(|argument| self.carries(&argument.value)) {
            self.join_child(
                call.name,
                &staying,
                Arg {
                    value: this.clone(),
                    span: call.receiver.span,
                },
                call.span,
            );
        } else if facts.holding == Holding::Perhaps && !is_split {
            self.call_empty(ty, targets, &inputs, call);
        }
        if is_routed && staying.is_empty() {
            // The runtime keeps a weight resident once it is handed to a call.
            self.settled
                .extend(inputs.iter().map(|input| self.sources[*input].device));
        }
        if is_routed && !is_split {
            self.probe(&this, targets, call);
        }

        let output = match declared {
            Some(signature) => signature.output.clone(),
            None if matches!(ty, Ty::Layer(_)) || matches!(call.name, "forward" | "forward_t") => {
                layer_output(call.name)
            }
            None if matches!(ty, Ty::Unknown) && crate::foreign::describes_layer(call.name) => {
                Ty::Plain
            }
            None => Ty::Unknown,
        };
        if !self.program.facts(&output).holds_any()
            && targets
                .iter()
                .any(|function| !self.program.functions[*function].def.kind_tests.is_empty())
            && call.arguments.is_empty()
        {
            self.note_kind_test(call.span);
        }
        if targets
            .iter()
            .any(|function| self.program.functions[*function].def.receiver == Receiver::Mutable)
        {
            self.forget_parts(|owner| owner == child);
        }
        if inputs.is_empty()
            && let Some(part) = self.accessed(ty, child, targets, &output, call)
        {
            return part;
        }

        if is_routed && (!inputs.is_empty() || self.program.facts(&output).tensors) {
            self.seen.routing.insert(self.frame.function);
        }
        let uniform = facts.holding == Holding::Surely
            && (self.sources[child].uniform || self.placement(ty) == Placement::Whole);
        let location = self.at(call.span, ()).location;
        let source = Source {
            kind: Kind::Output,
            location,
            inputs,
            uniform,
            projected: true,
            many: false,
            field: None,
            ..self.sources[child].clone()
        };
        let result = self.add(source);
        for argument in call
            .arguments
            .iter()
            .filter(|argument| matches!(argument.value, Val::Callable(_)))
        {
            // The child calls it with its own tensors, and goes on with the result.
            let returned = Arg {
                value: self.call_back_with(&argument.value, argument.span, |flow| {
                    flow.instance(&Ty::Unknown, result)
                }),
                span: argument.span,
            };
            self.join(
                Cause::Operation,
                call.name,
                &[
                    returned,
                    Arg {
                        value: Val::Tensor(result),
                        span: call.receiver.span,
                    },
                ],
                call.span,
            );
        }
        self.disturb(call.arguments, parameters, call.span);
        self.instance(&output, result)
    }

    /// What an accessor hands out, if the call is of one.
    fn accessed(
        &mut self,
        ty: &Ty,
        child: Src,
        targets: &[FnId],
        output: &Ty,
        call: &Invocation,
    ) -> Option<Val> {
        let is_reference = |written: &ir::Type| {
            written.any(&|part| matches!(part, ir::Type::Reference(_) | ir::Type::Mutable(_)))
        };
        let hands_out = match targets.first() {
            Some(function) => {
                is_reference(&self.program.functions[*function].def.output)
                    || *output == Ty::Device
                    || self.program.facts(output).weights
            }
            None => call.arguments.is_empty() && !matches!(ty, Ty::Layer(Layer::Cache)),
        };
        if !hands_out {
            return None;
        }
        let key = match targets.first() {
            _ if !call.arguments.is_empty() => self.key(&Val::Plain),
            Some(function) => Key::Accessor(*function),
            None => Key::Member(super::places::hash(None, call.name)),
        };
        let is_stored = ty.candidates().iter().any(|id| {
            self.program.types[*id].fields.iter().any(|field| {
                field.any(&|held| held.is_erased() && output.any(&|given| given == held))
            })
        });
        let field = ty.candidates().first().map(|id| (*id, 0));
        let part = self.remembered((ty, child), key, output, |part| {
            part.label = format!("{}.{}()", part.label, call.name).into();
            part.field = field;
            // It may be any child, behind a reference that hides its type.
            part.skipped |= output.any(&Ty::is_erased) && !is_stored;
        });
        Some(self.note_weights(&part, call.span))
    }

    /// A child that holds nothing yet has no device, so its arguments stay where they are.
    fn call_empty(&mut self, ty: &Ty, targets: &[FnId], inputs: &[Src], call: &Invocation) {
        if *ty == Ty::Layer(Layer::Cache) || self.is_one_device(inputs) {
            return;
        }
        let empty: Vec<_> = self
            .program
            .implementors(ty)
            .into_iter()
            .filter(|id| self.program.types[*id].facts.holding != Holding::Surely)
            .collect();
        if empty.is_empty()
            || targets
                .iter()
                .any(|function| self.program.functions[*function].def.body.is_none())
        {
            self.join(
                Cause::Unknown,
                &format!("`.{}()`", call.name),
                call.arguments,
                call.span,
            );
        }
        for id in empty {
            let this = self.hollow(
                &if matches!(ty, Ty::Named(..)) {
                    ty.clone()
                } else {
                    Ty::Named(id, [].into())
                },
                0,
            );
            let targets = self.program.methods(id, call.name);
            if targets.is_empty() {
                self.join(
                    Cause::Unknown,
                    &format!("`.{}()`", call.name),
                    call.arguments,
                    call.span,
                );
            } else {
                self.call_any(&targets, &call.operands(&this), call.span);
            }
        }
    }

    /// The runtime cannot move an argument unless its type is `Shardable` throughout.
    fn check_shardable(&mut self, argument: &Arg, declared: Option<&Ty>) {
        if !self.carries(&argument.value) {
            return;
        }
        let mut types: Vec<Ty> = declared.into_iter().cloned().collect();
        self.types_in(&argument.value, &mut types);
        let mut lacking = Vec::new();
        for ty in &types {
            self.program.each_named(ty, false, &mut |id, _| {
                lacking.extend((!self.program.types[id].is_shardable).then_some(Some(id)))
            });
            lacking.extend(
                ty.any(&|ty| matches!(ty, Ty::Inert | Ty::Unknown))
                    .then_some(None),
            );
        }
        for ty in lacking {
            let found = self.at(argument.span, ty);
            if !self
                .seen
                .unshardable
                .iter()
                .any(|known| known.location == found.location && known.what == ty)
            {
                self.seen.unshardable.push(found);
            }
        }
    }

    fn types_in(&mut self, value: &Val, types: &mut Vec<Ty>) {
        match self.load(value) {
            Val::Record(id, _) => types.push(Ty::Named(id, [].into())),
            Val::Object(ty, _) => types.push(ty),
            other => other
                .parts()
                .iter()
                .for_each(|part| self.types_in(part, types)),
        }
    }
}
