//! Steps into functions and closures.

use std::rc::Rc;

use super::control::Target;
use super::source::{Kind, Source};
use super::value::Val;
use super::{Arg, Flow, Frame, Site};
use crate::ir::{self, ExprKind, Receiver, Span};
use crate::program::{Def, FnId};

pub(super) enum Callable<'p> {
    Closure(&'p ir::Closure, Frame),
    Path(&'p ir::Path, Def<'p>),
}

/// How many helpers deep the analysis steps.
const MAX_CALLS: usize = 32;

impl<'p> Flow<'_, 'p> {
    pub(super) fn closure(&mut self, closure: &'p ir::Closure) -> Val {
        let known = self.callables.iter().rposition(|known| matches!(known, Callable::Closure(other, frame) if std::ptr::eq(*other, closure) && frame.serial == self.frame.serial));
        let at = known.unwrap_or_else(|| {
            self.callables
                .push(Callable::Closure(closure, self.frame.clone()));
            self.callables.len() - 1
        });
        Val::Callable(Rc::new([at]))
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
            let captured = Arg {
                value: self.opaque(Source::new(
                    Kind::Unknown,
                    "a closure".into(),
                    self.locate(span),
                )),
                span,
            };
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
        let value = self.release(
            &value,
            self.slot(closure.locals.start)..self.slot(closure.locals.end),
        );
        if !value.any(&|part| matches!(part, Val::Callable(_))) {
            self.forget(&closure.locals);
        }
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
    fn release(&mut self, value: &Val, slots: std::ops::Range<usize>) -> Val {
        value.map(false, &mut |leaf, listed| match leaf {
            Val::Borrow(places) if places.iter().any(|place| slots.contains(&place.slot())) => {
                let floor = self.sources.len();
                let held = self.load(leaf);
                if listed {
                    self.generalise(&held, floor)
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
        if self.inside.is_none() {
            self.seen.visited.insert(function);
        }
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
                let argument = flow.conform(&argument, ty);
                flow.bind(&parameter.pattern, &argument);
            }
            info.def
                .body
                .as_ref()
                .map_or(Val::Never, |body| flow.eval(body))
        });
        // A closure that is returned may be called by anyone.
        self.call_back(&value, info.def.name_span);
        let value = self.release(&value, base..usize::MAX);
        self.slots.truncate(base);
        self.running.pop();
        self.frame = outer;
        self.conform(&value, &signature.output)
    }

    /// Calls one of a function's `#[cfg]` twins. `arguments` starts with the receiver.
    pub(super) fn call_any(&mut self, functions: &[FnId], arguments: &[Arg], span: Span) -> Val {
        self.choose(functions.iter(), |flow, function| {
            flow.call_function(*function, arguments, span)
        })
    }

    pub(super) fn call_function(&mut self, function: FnId, arguments: &[Arg], span: Span) -> Val {
        let info = &self.program.functions[function];
        let signature = self.program.signature(function);
        let output = self.program.facts(&signature.output);
        let is_method = info.def.receiver != Receiver::None;
        let takes_any = is_method
            && arguments
                .first()
                .is_some_and(|this| self.carries(&this.value))
            || signature
                .parameters
                .iter()
                .any(|ty| self.program.facts(ty).holds_any());
        let is_skipped = match self.task.subject {
            Some(_) if self.building.is_some() => !output.holds_any(),
            Some(_) => !takes_any && !output.holds_any() || self.program.is_constructor(function),
            // A caller is followed only where it takes a model along, and never into the model.
            None => {
                let owners = info
                    .owner
                    .map(|owner| self.program.impls[owner].target.candidates())
                    .unwrap_or_default();
                let given: Vec<_> = arguments
                    .iter()
                    .flat_map(|argument| self.sources_of(&argument.value))
                    .collect();
                owners.iter().any(|id| self.program.types[*id].is_shardable)
                    || given
                        .iter()
                        .all(|source| !matches!(self.kind(*source), Kind::Child | Kind::Weight))
            }
        };
        if is_skipped {
            arguments
                .iter()
                .filter(|argument| matches!(argument.value, Val::Callable(_)))
                .for_each(|argument| drop(self.call_back(&argument.value, span)));
            let source = self.source(Kind::Unknown, Rc::from(&*info.def.name), span);
            return self.instance(&signature.output, source);
        }
        let is_own = self
            .task
            .subject
            .is_some_and(|subject| self.program.types[subject].functions.contains(&function))
            && is_method;
        let is_running = self.running.iter().any(|(running, _)| *running == function)
            || self.running.len() > MAX_CALLS;
        let is_blank = |body: &ir::Expr| {
            self.proving()
                && matches!(&body.kind, ExprKind::Block(statements, None) if statements.is_empty())
        };
        if is_running && is_own && !self.proving() {
            // It is analysed apart, with every argument on a device of its own.
            self.seen.recursive.push(function);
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
            return self.conform(&value, &signature.output);
        }
        let site = if is_own {
            None
        } else {
            Some(self.site(arguments, span))
        };
        self.enter(
            function,
            arguments
                .iter()
                .map(|argument| argument.value.clone())
                .collect(),
            site,
        )
    }

    /// The call that joins inside a helper are reported at.
    pub(super) fn site(&mut self, arguments: &[Arg], span: Span) -> Rc<Site> {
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
