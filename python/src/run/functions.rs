//! Runs a function whose source is read: its decorators, its parameters and its body.

use ruff_python_ast::{Expr, Parameters};
use shardable_analyzer::front_end::Source;
use shardable_analyzer::report::{Location, OriginKind};

use super::arguments::{Arguments, GIVEN, REST, SPREAD};
use super::frame::Frame;
use super::nodes::Key;
use super::state::{MAX_CALLS, Run};
use crate::program::{Code, Function, Symbol};
use crate::syntax::last_of;
use crate::transformers::{self, is_plain_parameter};
use crate::value::{Doubt, Operand, Value, any_of};

impl Run<'_> {
    /// Follows a function. `receiver` is its `self`.
    pub(super) fn enter(
        &mut self,
        function: Function,
        receiver: Option<usize>,
        mut arguments: Arguments,
        owner: (usize, &'static str),
        site: Option<Location>,
    ) -> Value {
        if let Some(node) = receiver {
            arguments
                .positional
                .insert(0, Operand::loose(Value::Node(node)));
        }
        let mut frame = Frame::new(function, Vec::with_capacity(32), owner, site);
        match self.decorated(&mut frame) {
            Some(wrapper) => self.call_value(
                &frame,
                wrapper,
                arguments,
                function.module.location(&function.def.name),
            ),
            None => self.follow_body(frame, arguments),
        }
    }

    /// What a function's decorators make of it. Those of Python, torch and the libraries leave it as it is.
    fn decorated(&mut self, frame: &mut Frame) -> Option<Value> {
        let (Function { def, module, .. }, mut wrapped) = (frame.function, None);
        for expr in def.decorator_list.iter().rev().map(|it| &it.expression) {
            let (name, location) = (
                expr.as_call_expr().map_or(expr, |call| &call.func),
                module.location(expr),
            );
            match self.program.resolve(module, name) {
                Some(Symbol::Function(decorator)) if decorator.module.is_in_library() => {}
                Some(Symbol::External(path))
                    if path.starts_with("torch.")
                        || transformers::is_builtin(last_of(&path))
                        || transformers::is_standard(&path)
                        || transformers::is_library(&path) => {}
                _ => {
                    let inner = wrapped.take().unwrap_or(Value::Undecorated(frame.function));
                    self.stack.push(std::ptr::from_ref(expr).addr());
                    let decorator = (self.stack.len() < MAX_CALLS).then(|| self.eval(frame, expr));
                    let made = decorator.map(|it| {
                        self.call_value(frame, it, Arguments::of([inner.clone()]), location)
                    });
                    self.stack.pop();
                    wrapped = made
                        .filter(|it| matches!(it, Value::Closure(_) | Value::Undecorated(_)))
                        .or_else(|| {
                            self.note_unseen(frame, location, module.text(name), false);
                            Some(inner)
                        });
                }
            }
        }
        wrapped
    }

    pub(super) fn follow_body(&mut self, frame: Frame, arguments: Arguments) -> Value {
        let (around, def) = (frame.function, frame.function.def);
        self.follow(frame, Code::of_def(def, around), arguments)
    }

    pub(super) fn follow(
        &mut self,
        mut frame: Frame,
        Code {
            parameters, body, ..
        }: Code,
        arguments: Arguments,
    ) -> Value {
        let identity = body.map_or_else(
            |expr| std::ptr::from_ref(expr).addr(),
            |body| body.as_ptr().addr(),
        );
        // A second round of a recursion has shown what any round can do.
        if self
            .stack
            .iter()
            .filter(|running| **running == identity)
            .count()
            > 1
            || self.stack.len() > MAX_CALLS
        {
            self.outcome.is_incomplete |= self.stack.len() > MAX_CALLS;
            return any_of(
                &mut self.trace,
                arguments.sources().into_iter().map(Value::Mixed),
            );
        }
        self.stack.push(identity);
        if let Some(parameters) = parameters {
            self.bind(&mut frame, parameters, arguments);
        }
        match body {
            Ok(body) => self.block(&mut frame, body),
            Err(expr) => frame.returned = Some(self.eval(&mut frame, expr)),
        }
        self.stack.pop();
        self.changes = frame.changes;
        let fell_through = frame.variables.is_some() && body.is_ok();
        any_of(
            &mut self.trace,
            frame
                .returned
                .into_iter()
                .chain(fell_through.then_some(Value::None)),
        )
    }

    fn bind(&mut self, frame: &mut Frame, parameters: &'static Parameters, arguments: Arguments) {
        let (mut positional, mut named) = (arguments.positional.into_iter(), arguments.named);
        let by_position = parameters.posonlyargs.len() + parameters.args.len();
        let rest = named
            .iter()
            .find(|(name, _)| *name == REST)
            .map(|(_, operand)| operand.value.clone());
        let spread = named
            .iter()
            .position(|(name, _)| *name == SPREAD)
            .map(|at| named.remove(at).1.value);
        let is_open = named.iter().any(|(name, _)| *name == GIVEN);
        for (at, parameter) in parameters.iter_non_variadic_params().enumerate() {
            let name = parameter.name().as_str();
            let by_name = named
                .iter()
                .position(|(known, _)| *known == name)
                .map(|at| named.swap_remove(at).1);
            let given = by_name.or_else(|| (at < by_position).then(|| positional.next()).flatten());
            let value = match (given, parameter.default()) {
                (Some(operand), _) => {
                    frame.borrowed.retain(|(known, _)| *known != name);
                    let list = operand.expr.filter(|_| operand.value.is_collection());
                    frame.borrowed.extend(list.map(|expr| (name, Some(expr))));
                    operand.value
                }
                (None, None) if let Some(spread) = spread.as_ref().filter(|_| at < by_position) => {
                    self.item(frame, spread, &Value::Integer(at as i64), parameter.name())
                }
                (None, default)
                    if is_open
                        && default.is_none_or(Expr::is_none_literal_expr)
                        && rest.is_none()
                        && !transformers::is_plain_parameter(
                            name,
                            frame.function.module.annotation(parameter),
                        ) =>
                {
                    self.keyword(name, frame.function.module.location(parameter.name()))
                }
                // The caller's `**kwargs` may have it.
                (None, Some(default))
                    if parameters.kwarg.is_some() && !default.is_none_literal_expr() =>
                {
                    Value::Plain
                }
                (None, Some(default)) => self.eval(frame, default),
                (None, None) => rest.clone().unwrap_or(Value::Plain),
            };
            frame.set(name, value);
        }
        if let Some(others) = &parameters.vararg {
            let values = positional.map(|it| it.value);
            let value = match spread {
                Some(spread) => Value::Bag(values.chain(spread.parts()).collect()),
                None => Value::Tuple(values.collect()),
            };
            frame.set(others.name.as_str(), value);
        }
        if let Some(others) = &parameters.kwarg {
            frame.set(
                others.name.as_str(),
                Value::Record(
                    named
                        .into_iter()
                        .map(|(name, it)| (name, it.value))
                        .collect(),
                ),
            );
        }
    }

    /// What a caller may have put in `**kwargs` under this name.
    pub(super) fn keyword(&mut self, name: &'static str, location: Location) -> Value {
        if is_plain_parameter(name, "") || name.starts_with("output_") {
            return Value::Plain;
        }
        let beside = self.is_model().then_some(self.main);
        let (trace, label) = (&mut self.trace, (name.into(), location));
        let known = self.parts.entry((Source::HOST, Key::Name(name)));
        let source = *known.or_insert_with(|| trace.add(OriginKind::Argument, label, beside, &[]));
        // Nothing says that it is a tensor, so no bridge is written for it.
        Value::Tensor(
            source,
            Doubt {
                is_none: true,
                is_number: true,
                is_structure: true,
            },
        )
    }
}
