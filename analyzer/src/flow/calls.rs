//! Steps into functions.

use std::ops::Range;
use std::rc::Rc;

use super::control::Target;
use super::{Arg, Event, Flow, Frame, Site, Val, Viewpoint};
use crate::domain::Kind;
use crate::ids::FnId;
use crate::ir::{self, Receiver, Span};
use crate::program::Ty;

/// How many helpers deep the analysis steps.
const MAX_CALLS: usize = 32;

impl<'p> Flow<'_, 'p> {
    /// Evaluates a body. One that only panics, as a stub under `#[cfg]` does, gives no value and changes nothing.
    pub(super) fn run_body(&mut self, body: impl FnOnce(&mut Self) -> Val) -> Val {
        let live = self.live;
        let value = self.catch(Target::Return, body);
        self.live = live;
        value
    }

    /// Replaces the borrows of slots that are about to go by what they hold.
    pub(super) fn release(&mut self, value: &Val, slots: Range<usize>) -> Val {
        value.map(false, &mut |leaf, listed| match leaf {
            Val::Borrow(places) if places.iter().any(|place| slots.contains(&place.slot)) => {
                let floor = self.sources.next();
                let held = self.load(leaf);
                if listed {
                    self.sources.generalise(&held.uncounted(), floor)
                } else {
                    held
                }
            }
            _ => leaf.clone(),
        })
    }

    /// Runs a function's body on `arguments`, the receiver first.
    pub(super) fn enter(
        &mut self,
        function: FnId,
        arguments: Vec<Val>,
        site: Option<Rc<Site>>,
    ) -> Val {
        let info = &self.program.functions[function];
        self.tell(Event::Enters(function), Span::default());
        self.serials += 1;
        let base = self.slots.len();
        let outer = std::mem::replace(
            &mut self.frame,
            Frame {
                function,
                file: info.file,
                base,
                serial: self.serials,
                site,
            },
        );
        self.running.push((function, self.serials));
        self.slots.resize(base + info.def.locals as usize);
        let mut arguments = arguments.into_iter();
        if info.def.receiver != Receiver::None {
            self.slots[base] = arguments.next().unwrap_or(Val::Never);
        }
        let signature = self.program.signature(function);
        let value = self.run_body(|flow| {
            for ((parameter, ty), argument) in info
                .def
                .parameters
                .iter()
                .zip(&signature.parameters)
                .zip(arguments)
            {
                let argument = flow.conform(&argument, ty, parameter.span);
                flow.bind(&parameter.pattern, &argument);
            }
            info.def
                .body
                .as_ref()
                .map_or(Val::Never, |body| flow.eval(body))
        });
        let (locals, span) = (0..info.def.locals, info.def.name_span);
        // What the outermost function returns may be called by anyone.
        if self.running.len() == 1 {
            self.call_back(&value, span);
        }
        let value = self.release(&value, base..usize::MAX);
        let value = self.conform(
            &value,
            &signature.output,
            info.def.body.as_ref().map_or(span, |body| body.span),
        );
        let value = if self.running.len() == 1 {
            value
        } else {
            self.let_go(&value, &locals, span)
        };
        self.forget(&locals, &[], span);
        self.slots.resize(base);
        self.running.pop();
        self.frame = outer;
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
        let (program, signature) = (self.program, self.program.signature(function));
        let gives_any = program.facts(&signature.output).holds_any();
        let is_data =
            |ty: &Ty| *ty != Ty::Device && !program.is_builder(ty) && program.facts(ty).tensors;
        match self.task.viewpoint {
            _ if program.is_builder(program.target(function))
                && !signature.parameters.iter().any(is_data) =>
            {
                false
            }
            Viewpoint::Building => gives_any,
            Viewpoint::Caller => {
                let is_models = program
                    .target(function)
                    .candidates()
                    .iter()
                    .any(|id| program.types[*id].is_shardable)
                    && program.is_method(function);
                !is_models
                    && self
                        .sources_in(arguments)
                        .iter()
                        .any(|source| self.sources[*source].is_of_child())
            }
            // A constructor of a placed type is the loader's concern, unless it is handed tensors to combine.
            _ if program.is_constructor(function) => {
                let is_checked = program
                    .target(function)
                    .candidates()
                    .iter()
                    .any(|id| program.types[*id].def.derives);
                match self.task.viewpoint {
                    Viewpoint::Function => !is_checked,
                    _ => signature.parameters.iter().any(is_data),
                }
            }
            _ => {
                let is_borrow = |part: &Val| matches!(part, Val::Borrow(_));
                gives_any
                    || signature
                        .parameters
                        .iter()
                        .any(|ty| program.facts(ty).holds_any())
                        && (self.is_given_any(arguments)
                            || arguments
                                .iter()
                                .any(|argument| argument.value.any(&is_borrow))
                            || signature
                                .parameters
                                .iter()
                                .any(|ty| program.facts(ty).tensors))
                    || program.is_method(function)
                        && arguments
                            .first()
                            .is_some_and(|this| self.carries(&this.value))
            }
        }
    }

    pub(super) fn call_function(&mut self, function: FnId, arguments: &[Arg], span: Span) -> Val {
        let (info, signature) = (
            &self.program.functions[function],
            self.program.signature(function),
        );
        let is_method = self.program.is_method(function);
        if !self.is_followed(function, arguments) {
            for argument in arguments
                .iter()
                .filter(|argument| argument.value.has_callable())
            {
                self.call_back(&argument.value, span);
            }
            arguments
                .iter()
                .for_each(|argument| self.forget_numbers(&argument.value, span));
            let source = self.source(Kind::Unknown, Rc::from(&*info.def.name), span);
            return self.instance(&signature.output, source);
        }
        let is_own = match self.task.viewpoint {
            Viewpoint::Methods(subject) => {
                is_method && self.program.types[subject].functions.contains(&function)
            }
            _ => false,
        };
        if self.running.len() > MAX_CALLS {
            self.give_up();
            return Val::Never;
        }
        let is_running = self.running.iter().any(|(running, _)| *running == function);
        if is_running && is_own {
            // A recursive method is analysed separately, with every argument on a device of its own.
            self.tell(Event::Recurses(function), span);
            self.disturb(
                &arguments[1.min(arguments.len())..],
                &signature.parameters,
                span,
            );
            let source = self.source(Kind::Unknown, Rc::from(&*info.def.name), span);
            return self.instance(&signature.output, source);
        }
        if is_running || info.def.body.is_none() {
            let value = self.unknown_call(&format!("`{}`", info.def.name), arguments, span);
            return self.conform(&value, &signature.output, span);
        }
        let site = if is_own {
            None
        } else {
            Some(self.site(arguments, span))
        };
        let mut values: Vec<_> = arguments
            .iter()
            .map(|argument| argument.value.clone())
            .collect();
        let this = values
            .first()
            .filter(|_| is_method)
            .map(|this| self.load(this));
        let Some(narrowed) = this.and_then(|this| self.narrowed(&this, function)) else {
            let value = self.enter(function, values, site);
            self.scatter_unfollowed(
                function,
                &arguments[usize::from(is_method).min(arguments.len())..],
            );
            return value;
        };
        values[0] = narrowed;
        let value = self.enter(function, values, site);
        self.disturb(&arguments[..1], &[], span);
        value
    }

    /// Allows for the callee's writes through a `&mut` that is not tracked as a `Borrow`, such as one that was part of
    /// an argument or came out of a cell.
    pub(super) fn scatter_unfollowed(&mut self, function: FnId, arguments: &[Arg]) {
        for (parameter, argument) in self.program.functions[function]
            .def
            .parameters
            .iter()
            .zip(arguments)
        {
            if parameter.ty.any(&|ty| matches!(ty, ir::Type::Mutable(_)))
                && !argument.value.any(&|part| matches!(part, Val::Borrow(_)))
            {
                self.scatter(&argument.value);
            }
        }
    }

    /// The call at which joins inside a helper are reported. For nested helpers, it is the outermost call.
    fn site(&mut self, arguments: &[Arg], span: Span) -> Rc<Site> {
        if let Some(site) = &self.frame.site {
            return site.clone();
        }
        let operands = arguments
            .iter()
            .map(|argument| Arg {
                value: self.load(&argument.value),
                span: argument.span,
            })
            .collect();
        Rc::new(Site {
            function: self.frame.function,
            location: self.locate(span),
            focus: span.focus,
            operands,
            has_join: false.into(),
        })
    }
}
