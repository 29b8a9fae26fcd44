//! Steps into functions.

use std::rc::Rc;

use super::jumps::Target;
use super::limits::MAX_CALLS;
use super::stack::Site;
use super::start::{DRAWN, UNCARRIED};
use super::{Arg, Event, Flow, Val, Viewpoint};
use crate::domain::{HOST, Language, Source};
use crate::ids::{FnId, TypeId};
use crate::ir::Span;
use crate::program::Ty;

impl Flow<'_, '_> {
    /// Evaluates a body. One that only panics, as a stub under `#[cfg]` does, gives no value and changes nothing.
    pub(super) fn run_body(&mut self, body: impl FnOnce(&mut Self) -> Val) -> Val {
        let live = self.jumps.live;
        let value = self.catch(Target::Return, body);
        self.jumps.live = live;
        value
    }

    /// Runs a function's body on `arguments`, the receiver first.
    pub(super) fn enter(
        &mut self,
        function: FnId,
        values: Vec<Val>,
        site: Option<Rc<Site>>,
    ) -> Val {
        let (info, signature) = (
            &self.program.functions[function],
            self.program.signature(function),
        );
        let (def, base, mut values) = (info.def, self.state.slots.len(), values.into_iter());
        self.tell(Event::Enters(function), Span::default());
        let is_outermost = self.stack.running.is_empty();
        let outer = self.stack.push(function, info.file, base, site);
        self.state.slots.resize(base + def.locals as usize);
        if self.program.is_method(function) {
            self.state.slots[base] = values.next().unwrap_or(Val::Never);
        }
        let value = self.run_body(|flow| {
            let parameters = def.parameters.iter().zip(&signature.parameters);
            for ((parameter, ty), value) in parameters.zip(values) {
                let value = flow.conform(&value, ty, parameter.span);
                flow.bind(&parameter.pattern, &value);
            }
            def.body.as_ref().map_or(Val::Never, |body| flow.eval(body))
        });
        let (locals, span) = (0..def.locals, def.name_span);
        // What the outermost function returns may be called by anyone.
        if is_outermost {
            self.call_back(&value, span);
        }
        let value = self.state.release(&value, base..usize::MAX);
        let body = def.body.as_ref().map_or(span, |body| body.span);
        let mut value = self.conform(&value, &signature.output, body);
        if !is_outermost {
            value = self.let_go(&value, &locals, span);
        }
        self.forget(&locals, &[], span);
        self.state.slots.resize(base);
        self.stack.pop(outer);
        value
    }

    /// Calls one of a function's `#[cfg]` twins. `arguments` starts with the receiver.
    pub(super) fn call_any(&mut self, functions: &[FnId], arguments: &[Arg], span: Span) -> Val {
        self.choose(functions.iter(), |flow, function| {
            flow.call_function(*function, arguments, span)
        })
    }

    /// Whether a call can matter from this viewpoint.
    fn is_followed(&mut self, function: FnId, arguments: &[Arg]) -> bool {
        let (program, state) = (self.program, &mut self.state);
        let (signature, is_method) = (program.signature(function), program.is_method(function));
        let takes_data = program.takes(function, |ty| {
            *ty != Ty::Device && !program.is_builder(ty) && program.facts(ty).tensors
        });
        let gives_any = program.facts(&signature.output).holds_any();
        let mut values = arguments.iter().map(|argument| &argument.value);
        match self.task.viewpoint {
            _ if program.is_builder(program.target(function)) && !takes_data => false,
            Viewpoint::Building => gives_any,
            Viewpoint::Caller => {
                !(is_method && program.is_of(function, |owner| owner.is_shardable))
                    && values.any(|value| state.has(value, Source::is_of_child))
            }
            // A constructor of a placed type is the loader's concern, unless it is handed tensors to combine.
            Viewpoint::Function if program.is_constructor(function) => {
                !program.is_of(function, |owner| owner.def.derives)
            }
            _ if program.is_constructor(function) => takes_data,
            _ => {
                gives_any
                    || program.takes(function, |ty| program.facts(ty).tensors)
                    || program.takes(function, |ty| program.facts(ty).holds_any())
                        && (state.is_given_any(arguments) || values.any(Val::has_borrow))
                    || is_method
                        && (arguments.first()).is_some_and(|this| state.carries(&this.value))
            }
        }
    }

    pub(super) fn call_function(&mut self, function: FnId, arguments: &[Arg], span: Span) -> Val {
        let (program, def) = (self.program, self.program.functions[function].def);
        let (signature, is_method) = (program.signature(function), program.is_method(function));
        let (this, rest) = arguments.split_at(usize::from(is_method).min(arguments.len()));
        if !self.is_followed(function, arguments) {
            for argument in arguments {
                self.call_back(&argument.value, span);
                self.forget_numbers(&argument.value, span);
            }
            return self.unknown(&signature.output, &def.name, span);
        }
        if (self.state.budget).end_if(self.stack.running.len() > MAX_CALLS) {
            return Val::Never;
        }
        let has_it = |subject: TypeId| program.types[subject].functions.contains(&function);
        let is_own = is_method && self.task.subject().is_some_and(has_it);
        if is_own && self.stack.is_running(function) {
            // A recursive method is analysed separately, with every argument on a device of its own.
            self.tell(Event::Recurses(function), span);
            self.disturb(rest, &signature.parameters, span);
            return self.unknown(&signature.output, &def.name, span);
        }
        let shape =
            |given: &Arg| (given.value.without_numbers()).map(|leaf, _| leaf.with_source(HOST));
        let call = (!is_own && !self.state.budget.allows_repeats())
            .then(|| (function, Vec::from_iter(arguments.iter().map(shape))));
        let is_repeat = (call.as_ref()).is_some_and(|call| self.stack.followed.contains(call));
        if self.stack.is_running(function) || def.body.is_none() || is_repeat {
            let value = self.unknown_call(&format!("`{}`", def.name), arguments, span);
            return self.conform(&value, &signature.output, span);
        }
        let site = (!is_own).then(|| self.site(arguments, span));
        let mut values = Vec::from_iter(arguments.iter().map(|given| given.value.clone()));
        let receiver = this.first().map(|this| self.state.load(&this.value));
        let narrowed = receiver.and_then(|receiver| self.narrowed(&receiver, function));
        values.splice(..narrowed.iter().len(), narrowed.clone());
        let value = self.enter(function, values, site);
        // In a split type, each write and each draw counts.
        let is_split = (self.task.subject()).is_some_and(|id| program.is_split(id));
        let acts = [UNCARRIED, DRAWN].map(|slot| self.state.slots[slot] != Val::Never);
        (self.stack.followed).extend(call.filter(|_| !is_split || acts == [false; 2]));
        self.scatter_unfollowed(function, rest);
        if narrowed.is_some() {
            self.disturb(this, &[], span);
        }
        value
    }

    /// Allows for the callee's writes through a `&mut` that is not tracked as a `Borrow`, such as one that was part of
    /// an argument or came out of a cell.
    pub(super) fn scatter_unfollowed(&mut self, function: FnId, arguments: &[Arg]) {
        let parameters = &self.program.functions[function].def.parameters;
        for (parameter, Arg { value, .. }) in parameters.iter().zip(arguments) {
            if parameter.ty.has_mutable() && !value.has_borrow() {
                self.state.scatter(value);
            }
        }
    }

    /// The call at which joins inside a helper are reported. For nested helpers, it is the outermost call.
    fn site(&mut self, arguments: &[Arg], span: Span) -> Rc<Site> {
        self.stack.frame.site.clone().unwrap_or_else(|| {
            let loaded = |given: &Arg| self.state.load(&given.value).at(given.span);
            Rc::new(Site {
                operands: arguments.iter().map(loaded).collect(),
                at: self.stack.attribute(span).0,
                focus: span.focus,
                has_join: false.into(),
            })
        })
    }
}
