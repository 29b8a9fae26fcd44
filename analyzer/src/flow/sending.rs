//! What `#[shardable]` moves to a child, and what it leaves.

use super::children::Child;
use super::methods::Invocation;
use super::{Arg, Division, Event, Flow, Sent, Val};
use crate::domain::{Collection, Language};
use crate::library::Layer;
use crate::program::{Holding, Ty};
use crate::routing::Route;

impl Flow<'_, '_> {
    /// Whether a value is a whole child that is sure to have a device, which a routed call finds.
    pub(super) fn shows_device(&self, value: &Val) -> bool {
        matches!(value, Val::Object(ty, child) if !self.state[*child].unrouted
            && self.task.placement(ty) == Division::Whole
            && self.program.facts(ty).holding == Holding::Surely)
    }

    /// `value.apply(&self.child)`, where `value` is a struct of tensors, such as a `StreamTensor`.
    /// `#[shardable]` moves `value` to the child.
    pub(super) fn apply_to_child(&mut self, this: &Val, call: &Invocation) -> Option<Val> {
        let ([module], Some(Route::Apply | Route::ApplyEither)) = (call.arguments, call.route)
        else {
            return None;
        };
        let (given, span) = (self.state.load(&module.value), call.span);
        let (inner, is_optional) = (self.state.inside_of(&given), matches!(given, Val::Maybe(_)));
        let (ty, child) = self.state.child(&inner)?;
        if !self.shows_device(&inner) || is_optional && *ty == Ty::Layer(Layer::Opaque) {
            return None;
        }
        let arguments = &[self.sent(&call.receiver, false, false)];
        self.tell(
            Event::Sends {
                is_split: false,
                ty,
                child,
                targets: &[],
                arguments,
                output: &Ty::Unknown,
            },
            span,
        );
        self.tell(Event::Calls(&arguments[0].sources), span);
        self.tell(Event::Routes, span);
        let moved = this.map_sources(|source| self.state.gathered_at(source, child));
        // An optional child that is absent moves nothing.
        let absent = [Val::maybe(Val::Never).at(module.span)];
        let cases = [(&moved, call.arguments), (this, &absent[..])];
        let cases = cases[..1 + usize::from(is_optional)].iter();
        Some(self.choose(cases, |flow, (this, arguments)| {
            flow.call_unrouted(&this.at(call.receiver.span), call.name, arguments, span)
        }))
    }

    /// Whether a routed call leaves an argument where it is.
    pub(super) fn is_unmovable(&mut self, child: Child, call: &Invocation, at: usize) -> bool {
        let (program, value) = (self.program, &call.arguments[at].value);
        let declared = match child.targets.first() {
            Some(function) => program.signature(*function).parameters.get(at),
            None => child.row.map(|_| &Ty::Tensor),
        };
        match (value, declared, child.targets) {
            _ if call.unmoved.contains(&at) => true,
            (Val::Many(Collection::Iter { .. }, _), ..) => true,
            // A cell that derefs to the parameter's type, as a `LazyCell` does, is not one that the runtime can open.
            (Val::Many(Collection::Cell, _), Some(ty), _) => {
                !matches!(ty, Ty::Many(Collection::Cell, _)) && !ty.is_erased()
            }
            // State moves for good, and what an opaque child lends out must stay where it is.
            (_, Some(_), [first, ..]) => {
                program.takes_state(*first, at) && self.is_from_opaque(value)
            }
            _ => false,
        }
    }

    fn is_from_opaque(&mut self, value: &Val) -> bool {
        let (Val::Opaque(source), Some(id)) = (self.state.load(value), self.task.subject()) else {
            return false;
        };
        let origins = self.state[source].inputs.iter().chain([&source]);
        let mut fields = origins.filter_map(|origin| self.state[*origin].own_field);
        fields.any(|at| self.program.types[id].def.fields[at].opaque)
    }

    pub(super) fn sent(&mut self, argument: &Arg, stays: bool, is_unpacked: bool) -> Sent {
        let (mut types, sources) = (Vec::new(), self.state.sources_of(&argument.value));
        self.types_in(&argument.value, &mut types);
        Sent {
            location: self.stack.locate(argument.span),
            may_be_erased: sources.iter().any(|source| self.state[*source].unrouted),
            stays: stays && !sources.is_empty(),
            sources: if stays { Vec::new() } else { sources },
            types,
            is_unpacked,
            has_closure: self.state.load(&argument.value).has_callable(),
            key: argument.value.key(),
        }
    }

    fn types_in(&mut self, value: &Val, types: &mut Vec<Ty>) {
        match self.state.load(value) {
            Val::Record(id, _) => types.push(Ty::Named(id, [].into())),
            Val::Object(ty, _) => types.push(ty),
            Val::Opaque(source) if !self.state[source].familiar => types.push(Ty::Unknown),
            other => (other.parts().iter()).for_each(|part| self.types_in(part, types)),
        }
    }

    /// Updates the `&mut` arguments after a call, since a layer in one may have moved.
    pub(super) fn after_lending(&mut self, arguments: &[Arg]) {
        for Arg { value, span } in arguments {
            let before = self.state.load(value);
            let after = before.map(|leaf, _| match self.state.child(leaf) {
                Some((ty, layer)) if self.program.facts(ty).weights => {
                    leaf.with_source(self.state.apart(layer, |_| {}))
                }
                _ => leaf.clone(),
            });
            if after != before {
                self.overwrite(value, after, *span);
            }
        }
    }
}
