//! Steps into functions and closures.

use std::ops::Range;
use std::rc::Rc;

use super::control::Target;
use super::{Arg, Event, Flow, Frame, Site, Val, Viewpoint};
use crate::domain::{HOST, Kind, Operation, Source};
use crate::ids::{CallableId, FnId};
use crate::ir::{self, ExprKind, Local, Receiver, Span};
use crate::program::{Def, Ty};
use crate::report::Purpose;

pub(super) enum Callable<'p> {
    Closure(&'p ir::Closure, Frame),
    Path(&'p ir::Path, Def<'p>),
}

/// How many helpers deep the analysis steps.
const MAX_CALLS: usize = 32;

impl<'p> Flow<'_, 'p> {
    pub(super) fn closure(&mut self, closure: &'p ir::Closure) -> Val {
        for (outer, own) in &closure.captures {
            let slot = self.slot(*own);
            self.slots[slot] = self.slots[self.slot(*outer)].clone();
        }
        let known = self.callables.rposition(|known| matches!(known, Callable::Closure(other, frame) if std::ptr::eq(*other, closure) && frame.serial == self.frame.serial));
        let id = known.unwrap_or_else(|| {
            self.callables
                .push(Callable::Closure(closure, self.frame.clone()))
        });
        Val::Callable(Rc::new([id]))
    }

    /// A value that outlives some locals. A closure that was made among them is run now, and is unknown from then on.
    pub(super) fn let_go(&mut self, value: &Val, locals: &Range<Local>, span: Span) -> Val {
        value.map(false, &mut |leaf, many| {
            let Val::Callable(choices) = leaf else { return leaf.clone() };
            let is_inside = |id: &CallableId| {
                matches!(&self.callables[*id], Callable::Closure(closure, frame)
                    if frame.serial == self.frame.serial && closure.locals.start > locals.start && locals.contains(&closure.locals.start))
            };
            if !choices.iter().any(is_inside) {
                return leaf.clone();
            }
            self.call_back(leaf, span);
            self.opaque(Source { many, ..Source::new(Kind::Unknown, "a closure".into(), self.locate(span)) })
        })
    }

    /// Calls a value.
    pub(super) fn call(&mut self, callee: &Arg, arguments: &[Arg], span: Span) -> Val {
        match self.load(&callee.value) {
            Val::Never => Val::Never,
            Val::Callable(choices) => {
                self.choose(choices.iter(), |flow, at| match &flow.callables[*at] {
                    Callable::Closure(closure, frame) => {
                        flow.call_closure(closure, frame.clone(), arguments, span)
                    }
                    Callable::Path(path, def) => flow.call_def(path, &def.clone(), arguments, span),
                })
            }
            // A function pointer has nothing but its arguments to compute with.
            Val::Object(Ty::Function(output), _) => {
                let joined = self.join(
                    Operation::computing("a function pointer", Purpose::Other),
                    arguments,
                    span,
                );
                self.disturb(arguments, &[], span);
                let result = match joined {
                    Some(source) => self.sources.vary(source, |result| result.uniform = true),
                    None => self.source(Kind::Unknown, "a function pointer".into(), span),
                };
                self.instance(&output, result)
            }
            Val::Object(_, source) if self.kind(source) == Kind::Child => {
                let result = self.join_child("a stored closure", arguments, callee.clone(), span);
                self.opaque(Source {
                    inputs: result.into_iter().collect(),
                    ..Source::new(
                        Kind::Output,
                        self.sources[source].label.clone(),
                        self.locate(span),
                    )
                })
            }
            // The caller's closure gets the same from the host under every plan.
            _ if self
                .sources_in(arguments)
                .iter()
                .all(|source| self.sources.device(*source) == HOST) =>
            {
                self.disturb(arguments, &[], span);
                let operands = [
                    Arg::new(
                        Val::Tuple(
                            arguments
                                .iter()
                                .map(|argument| argument.value.clone())
                                .filter(Val::has_callable)
                                .collect(),
                        ),
                        span,
                    ),
                    callee.clone(),
                ];
                self.unknown_call("a closure", &operands, span)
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
        let arguments: Vec<_> = values
            .into_iter()
            .map(|value| Arg {
                value,
                span: callee.span,
            })
            .collect();
        self.call(callee, &arguments, callee.span)
    }

    fn call_closure(
        &mut self,
        closure: &'p ir::Closure,
        frame: Frame,
        arguments: &[Arg],
        span: Span,
    ) -> Val {
        if self
            .running
            .iter()
            .all(|(_, serial)| *serial != frame.serial)
        {
            // It has outlived its function, so what it captured is no longer known.
            let captured = Arg::new(self.unknown("a closure", span), span);
            return self.unknown_call("a closure", &[&[captured], arguments].concat(), span);
        }
        let outer = std::mem::replace(&mut self.frame, frame);
        let value = self.run_body(|flow| {
            for (at, parameter) in closure.parameters.iter().enumerate() {
                flow.bind(
                    parameter,
                    arguments
                        .get(at)
                        .map_or(&Val::Plain, |argument| &argument.value),
                );
            }
            flow.eval(&closure.body)
        });
        let value = self.conform(&value, &self.ty(&closure.output), closure.body.span);
        let value = self.let_go(&value, &closure.locals, span);
        let value = self.release(
            &value,
            self.slot(closure.locals.start)..self.slot(closure.locals.end),
        );
        self.forget(&closure.locals, &closure.captures, closure.body.span);
        self.frame = outer;
        value
    }

    /// Evaluates a body. One that only panics, as a stub under `#[cfg]` does, gives no value and changes nothing.
    fn run_body(&mut self, body: impl FnOnce(&mut Self) -> Val) -> Val {
        let live = self.live;
        let value = self.catch(Target::Return, body);
        self.live = live;
        value
    }

    /// Replaces the borrows of slots that are about to go by what they hold.
    fn release(&mut self, value: &Val, slots: Range<usize>) -> Val {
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
        self.slots
            .resize(base + info.def.locals as usize, Val::Never);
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
        self.slots.truncate(base);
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
        match self.task.viewpoint {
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
                    _ => {
                        !self.proving()
                            && signature
                                .parameters
                                .iter()
                                .any(|ty| *ty != Ty::Device && program.facts(ty).tensors)
                    }
                }
            }
            _ => {
                gives_any
                    || signature
                        .parameters
                        .iter()
                        .any(|ty| program.facts(ty).holds_any())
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
            let source = self.source(Kind::Unknown, Rc::from(&*info.def.name), span);
            return self.instance(&signature.output, source);
        }
        let is_own = is_method
            && matches!(self.task.viewpoint, Viewpoint::Methods(subject) if self.program.types[subject].functions.contains(&function));
        let is_running = self.running.iter().any(|(running, _)| *running == function)
            || self.running.len() > MAX_CALLS;
        let is_blank = |body: &ir::Expr| {
            self.proving()
                && matches!(&body.kind, ExprKind::Block(statements, None) if statements.is_empty())
        };
        if is_running && is_own && !self.proving() {
            // It is analysed apart, with every argument on a device of its own.
            self.tell(Event::Recurses(function), span);
            self.disturb(
                &arguments[1.min(arguments.len())..],
                &signature.parameters,
                span,
            );
            let source = self.source(Kind::Unknown, Rc::from(&*info.def.name), span);
            return self.instance(&signature.output, source);
        }
        if is_running || info.def.body.as_ref().is_none_or(is_blank) {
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
            return self.enter(function, values, site);
        };
        values[0] = narrowed;
        let value = self.enter(function, values, site);
        self.disturb(&arguments[..1], &[], span);
        value
    }

    /// The call that joins inside a helper are reported at.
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
        })
    }
}
