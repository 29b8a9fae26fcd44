//! Closures and other values that can be called.

use std::ops::Range;

use super::stack::{Callable, Frame};
use super::{Arg, Flow, Val};
use crate::domain::{HOST, Kind, Language};
use crate::ids::CallableId;
use crate::ir::{self, Local, Span};
use crate::program::Ty;

impl<'p> Flow<'_, 'p> {
    pub(super) fn closure(&mut self, closure: &'p ir::Closure) -> Val {
        let (stack, slots) = (&mut self.stack, &mut self.state.slots);
        for (outer, own) in &closure.captures {
            slots[stack.slot(*own)] = slots[stack.slot(*outer)].clone();
        }
        let is_it = |id: &_| (stack.own_closure(*id)).is_some_and(|own| std::ptr::eq(own, closure));
        let known = stack.callables.indices().rfind(is_it);
        let new = Callable::Closure(closure, stack.frame.clone());
        Val::Callable([known.unwrap_or_else(|| stack.callables.push(new))].into())
    }

    /// Prepares a value to outlive `locals`. Each closure in it that was made in their scope is run here, while they
    /// exist, and is replaced by an unknown value.
    pub(super) fn let_go(&mut self, value: &Val, locals: &Range<Local>, span: Span) -> Val {
        let is_inside =
            |own: &ir::Closure| (locals.start + 1..locals.end).contains(&own.locals.start);
        value.map(|leaf, many| {
            let is_local = |id: &CallableId| self.stack.own_closure(*id).is_some_and(is_inside);
            if !matches!(leaf, Val::Callable(choices) if choices.iter().any(is_local)) {
                return leaf.clone();
            }
            self.call_back(leaf, span);
            let source = self.source(Kind::Unknown, "a closure", span);
            self.state[source].many = many;
            Val::Opaque(source)
        })
    }

    /// Ends the life of some locals, but for a closure's own copies of what it has `taken`.
    pub(super) fn forget(&mut self, locals: &Range<Local>, taken: &[(Local, Local)], span: Span) {
        let slots = self.stack.slot(locals.start)..self.stack.slot(locals.end);
        // Only a closure of this function can have captured them.
        let has_closures =
            (self.stack.callables.indices()).any(|id| self.stack.own_closure(id).is_some());
        for slot in (0..self.state.slots.len()).filter(|slot| has_closures && !slots.contains(slot))
        {
            if self.state.slots[slot].has_callable() {
                self.state.slots[slot] = self.let_go(&self.state.slots[slot].clone(), locals, span);
            }
        }
        for local in locals.clone() {
            if taken.iter().all(|(_, own)| *own != local) {
                self.state.slots.set(self.stack.slot(local), Val::Never);
            }
        }
    }

    /// Calls a value.
    pub(super) fn call(&mut self, callee: &Arg, arguments: &[Arg], span: Span) -> Val {
        let (held, given) = (
            self.state.load(&callee.value),
            self.state.sources_in(arguments),
        );
        match &held {
            Val::Never => Val::Never,
            Val::Callable(choices) => self.choose(choices.iter(), |flow, id| {
                match &flow.stack.callables[*id] {
                    Callable::Closure(closure, frame) => {
                        flow.call_closure(closure, frame.clone(), arguments, span)
                    }
                    Callable::Path(path, def) => flow.call_def(path, &def.clone(), arguments, span),
                }
            }),
            // A function pointer has nothing but its arguments to compute with.
            Val::Object(Ty::Function(output), _) => {
                let joined = self.join_in("a function pointer", arguments, span);
                self.disturb(arguments, &[], span);
                let inside =
                    (arguments.iter()).flat_map(|given| self.state.sources_inside(&given.value));
                let result = match (inside.count() == given.len(), joined) {
                    (true, Some(source)) => self.state.gathered_at(source, source),
                    _ => self.source(Kind::Unknown, "a function pointer", span),
                };
                self.state.instance(output, result)
            }
            // A closure that is given only values on the host gets the same ones under every plan.
            _ if given
                .iter()
                .all(|source| self.state.device(*source) == HOST) =>
            {
                self.disturb(arguments, &[], span);
                let closures = arguments.iter().filter(|given| given.value.has_callable());
                let operands = Vec::from_iter(closures.chain([callee]).cloned());
                self.unknown_call("a closure", &operands, span)
            }
            _ if let Some((_, child)) = self.state.child(&held) => {
                let input = self.join_child("a stored closure", arguments, callee.clone(), span);
                let result = self.source(Kind::Output, &self.state[child].label.clone(), span);
                (self.state[result].inputs, self.state[result].is_guess) =
                    (Vec::from_iter(input), true);
                Val::Opaque(result)
            }
            _ => self.unknown_call(
                "a closure",
                &[std::slice::from_ref(callee), arguments].concat(),
                span,
            ),
        }
    }

    /// Calls a value with arguments that have no place in the source.
    pub(super) fn call_with(&mut self, callee: &Arg, values: impl IntoIterator<Item = Val>) -> Val {
        let arguments = Vec::from_iter(values.into_iter().map(|value| value.at(callee.span)));
        self.call(callee, &arguments, callee.span)
    }

    fn call_closure(
        &mut self,
        def: &'p ir::Closure,
        frame: Frame,
        given: &[Arg],
        span: Span,
    ) -> Val {
        if !self.stack.running.contains(&(frame.function, frame.serial)) {
            // It has outlived its function, so what it captured is no longer known.
            let captured = self.opaque("a closure", span).at(span);
            return self.unknown_call("a closure", &[&[captured], given].concat(), span);
        }
        let outer = std::mem::replace(&mut self.stack.frame, frame);
        let value = self.run_body(|flow| {
            for (at, parameter) in def.parameters.iter().enumerate() {
                flow.bind(
                    parameter,
                    given.get(at).map_or(&Val::Plain, |own| &own.value),
                );
            }
            flow.eval(&def.body)
        });
        let value = self.conform(&value, &self.ty(&def.output), def.body.span);
        let value = self.let_go(&value, &def.locals, span);
        let slots = self.stack.slot(def.locals.start)..self.stack.slot(def.locals.end);
        let value = self.state.release(&value, slots);
        self.forget(&def.locals, &def.captures, def.body.span);
        self.stack.frame = outer;
        value
    }
}
