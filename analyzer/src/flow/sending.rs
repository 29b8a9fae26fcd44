//! What `#[shardable]` moves to a child, and what it leaves.

use super::methods::Invocation;
use super::{Arg, Division, Event, Flow, Sent, Val, Viewpoint};
use crate::domain::{Collection, Key, Kind, Source};
use crate::ids::FnId;
use crate::library::Layer;
use crate::program::{Holding, Ty};
use crate::routing::Route;

impl Flow<'_, '_> {
    /// `value.apply(&self.child)`, where `value` is a struct of tensors, such as a `StreamTensor`.
    /// `#[shardable]` moves `value` to the child.
    pub(super) fn apply_to_child(&mut self, this: &Val, call: &Invocation) -> Option<Val> {
        let ([module], Some(Route::Apply | Route::ApplyEither)) = (call.arguments, call.route)
        else {
            return None;
        };
        let given = self.load(&module.value);
        let Val::Object(ty, child) = self.inside_of(&given) else {
            return None;
        };
        if self.kind(child) != Kind::Child
            || self.sources[child].unrouted
            || self.placement(&ty) != Division::Whole
            || self.program.facts(&ty).holding != Holding::Surely
            || ty == Ty::Layer(Layer::Opaque) && matches!(given, Val::Maybe(_))
        {
            return None;
        }
        let (inputs, span) = (self.sources_of(this), call.span);
        let sent = self.sent(&call.receiver, false, false);
        for event in [
            Event::Sends {
                is_split: false,
                ty: &ty,
                child,
                targets: &[],
                arguments: &[sent],
            },
            Event::Calls(&inputs),
            Event::Routes,
        ] {
            self.tell(event, span);
        }
        let moved = this.map(false, &mut |leaf, _| match leaf.source() {
            Some(source) => leaf.from(self.sources.alias(
                Source {
                    uniform: true,
                    ..self.sources[source].clone()
                },
                child,
            )),
            None => leaf.clone(),
        });
        // An optional child that is absent moves nothing.
        let absent = [Arg::new(Val::maybe(Val::Never), module.span)];
        let cases = [(&moved, call.arguments), (this, &absent[..])];
        let count = 1 + usize::from(matches!(given, Val::Maybe(_)));
        Some(
            self.choose(cases[..count].iter(), |flow, (this, arguments)| {
                let receiver = Arg::new((*this).clone(), call.receiver.span);
                flow.invoke(&Invocation::unrouted(&receiver, call.name, arguments, span))
            }),
        )
    }

    /// Whether a routed call leaves an argument where it is. `is_candles` if the callee is in the table.
    pub(super) fn is_unmovable(
        &mut self,
        call: &Invocation,
        at: usize,
        targets: &[FnId],
        is_candles: bool,
    ) -> bool {
        let (program, value) = (self.program, &call.arguments[at].value);
        let declared = match targets.first() {
            Some(function) => program.signature(*function).parameters.get(at),
            None => is_candles.then_some(&Ty::Tensor),
        };
        match value {
            _ if call.unmoved.contains(&at) => true,
            Val::Many(Collection::Iter { .. }, _) => true,
            // A cell that derefs to the parameter's type, as a `LazyCell` does, is not one that the runtime can open.
            Val::Many(Collection::Cell, _) => declared
                .is_some_and(|ty| !matches!(ty, Ty::Many(Collection::Cell, _)) && !ty.is_erased()),
            // State moves for good, and what an opaque child lends out must stay where it is.
            _ => {
                declared.is_some()
                    && targets
                        .first()
                        .is_some_and(|function| program.takes_state(*function, at))
                    && self.is_from_opaque(value)
            }
        }
    }

    fn is_from_opaque(&mut self, value: &Val) -> bool {
        let (Val::Opaque(source), Viewpoint::Methods(subject)) =
            (self.load(value), self.task.viewpoint)
        else {
            return false;
        };
        let fields = &self.program.types[subject].def.fields;
        let mut origins = [source]
            .into_iter()
            .chain(self.sources[source].inputs.iter().copied());
        origins.any(|origin| {
            self.sources[origin]
                .own_field
                .is_some_and(|at| fields[at].opaque)
        })
    }

    pub(super) fn sent(&mut self, argument: &Arg, stays: bool, is_unpacked: bool) -> Sent {
        let mut types = Vec::new();
        self.types_in(&argument.value, &mut types);
        let sources = self.sources_of(&argument.value);
        Sent {
            may_be_erased: sources.iter().any(|source| self.sources[*source].unrouted),
            location: self.locate(argument.span),
            sources: if stays { Vec::new() } else { sources },
            types,
            is_unpacked,
            has_closure: self.load(&argument.value).has_callable(),
            key: match argument.value {
                Val::Integer(number) => Some(Key::Integer(number)),
                Val::Scalar(identity) => Some(Key::Scalar(identity)),
                _ => None,
            },
        }
    }

    fn types_in(&mut self, value: &Val, types: &mut Vec<Ty>) {
        match self.load(value) {
            Val::Record(id, _) => types.push(Ty::Named(id, [].into())),
            Val::Object(ty, _) => types.push(ty),
            Val::Opaque(source) if !self.sources[source].familiar => types.push(Ty::Unknown),
            other => other
                .parts()
                .iter()
                .for_each(|part| self.types_in(part, types)),
        }
    }

    /// Updates the `&mut` arguments after a call, since a layer in one may have moved.
    pub(super) fn after_lending(&mut self, arguments: &[Arg]) {
        for argument in arguments
            .iter()
            .filter(|argument| matches!(argument.value, Val::Borrow(_)))
        {
            let after_call = self
                .load(&argument.value)
                .map(false, &mut |leaf, _| match leaf {
                    Val::Object(ty, layer)
                        if self.kind(*layer) == Kind::Child && self.program.facts(ty).weights =>
                    {
                        leaf.from(self.sources.apart(*layer, |_| {}))
                    }
                    _ => leaf.clone(),
                });
            if after_call != self.load(&argument.value) {
                self.overwrite(&argument.value, after_call, argument.span);
            }
        }
    }
}
