//! Calls: their arguments, and the functions whose source is followed.

use std::rc::Rc;

use ruff_python_ast::{Expr, ExprCall, Parameters};
use ruff_text_size::Ranged;
use shardable_analyzer::front_end::Source;
use shardable_analyzer::report::Location;

use super::collections::{GIVEN, REST, SPREAD};
use super::{Frame, Operand, Run};
use crate::program::members::Code;
use crate::program::{Function, Symbol};
use crate::syntax::last_of;
use crate::transformers;
use crate::value::{Value, Variables, any_of};

const MAX_CALLS: usize = 40;

#[derive(Clone, Default)]
pub(super) struct Arguments {
    pub positional: Vec<Operand>,
    pub named: Vec<(&'static str, Operand)>,
}

impl Arguments {
    pub fn of(values: impl IntoIterator<Item = Value>) -> Self {
        Self {
            positional: values
                .into_iter()
                .map(|value| Operand { expr: None, value })
                .collect(),
            named: Vec::new(),
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &Operand> {
        self.positional
            .iter()
            .chain(self.named.iter().map(|(_, operand)| operand))
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut Value> {
        let named = self.named.iter_mut().map(|(_, operand)| operand);
        self.positional
            .iter_mut()
            .chain(named)
            .map(|operand| &mut operand.value)
    }

    pub fn value(&self, position: usize) -> Value {
        self.positional
            .get(position)
            .map_or(Value::Plain, |it| it.value.clone())
    }

    pub fn sources(&self) -> Vec<Source> {
        let mut sources = Vec::new();
        self.all()
            .for_each(|operand| operand.value.sources(&mut sources));
        sources
    }

    pub fn find(&self, name: &str, position: usize) -> Option<&Operand> {
        let named = self.named.iter().find(|(known, _)| *known == name);
        named
            .map(|(_, operand)| operand)
            .or(self.positional.get(position))
    }
}

impl Run<'_> {
    fn arguments(&mut self, frame: &mut Frame, call: &'static ExprCall) -> Arguments {
        let mut arguments = Arguments::default();
        let loose = |value| Operand { expr: None, value };
        for expr in &call.arguments.args {
            match self.operand(frame, expr) {
                // How many there are is not known.
                Operand {
                    value: value @ (Value::Bag(_) | Value::Tensor(..) | Value::Mixed(_)),
                    ..
                } if expr.is_starred_expr() => {
                    arguments.named.push((SPREAD, loose(value)));
                }
                Operand {
                    value: list @ Value::Node(_),
                    ..
                } if expr.is_starred_expr() => {
                    arguments
                        .positional
                        .extend([0, 1].map(|turn| loose(self.nth(frame, &list, turn))));
                }
                operand if expr.is_starred_expr() => arguments
                    .positional
                    .extend(operand.value.parts().into_iter().map(loose)),
                operand => arguments.positional.push(operand),
            }
        }
        for keyword in &call.arguments.keywords {
            match (&keyword.arg, self.operand(frame, &keyword.value)) {
                (Some(name), operand) => arguments.named.push((name.as_str(), operand)),
                (
                    None,
                    Operand {
                        value: Value::Record(fields),
                        ..
                    },
                ) => {
                    arguments.named.extend(
                        fields
                            .iter()
                            .map(|(name, value)| (*name, loose(value.clone()))),
                    );
                }
                (None, operand) => arguments.named.push((REST, loose(operand.value))),
            }
        }
        arguments
    }

    pub(super) fn call(&mut self, frame: &mut Frame, call: &'static ExprCall) -> Value {
        let value = self.dispatch(frame, call);
        for (place, list) in std::mem::take(&mut self.changes) {
            if frame.function.def.range().contains_range(place.range())
                && let Some(before) = place.as_name_expr().and_then(|it| frame.get(&it.id))
            {
                let list = any_of(&mut self.trace, [before.clone(), list]);
                self.replace(frame, place, list);
            }
        }
        value
    }

    fn dispatch(&mut self, frame: &mut Frame, call: &'static ExprCall) -> Value {
        let location = frame.function.module.location(call);
        let Expr::Attribute(method) = &*call.func else {
            let callee = self.eval(frame, &call.func);
            let arguments = self.arguments(frame, call);
            return self.call_value(frame, callee, arguments, location);
        };
        let (receiver, name) = (self.operand(frame, &method.value), method.attr.as_str());
        let mut arguments = self.arguments(frame, call);
        match receiver.value {
            Value::Tensor(..) | Value::Mixed(_) => {
                self.tensor_method(frame, receiver, name, arguments, call)
            }
            Value::Tuple(_) | Value::Bag(_) | Value::Record(_) => self.collection_method(
                frame,
                &method.value,
                receiver.value,
                name,
                &arguments,
                location,
            ),
            // A list that `__init__` left empty.
            Value::Setting if matches!(name, "append" | "extend") => self.collection_method(
                frame,
                &method.value,
                Value::Bag(Rc::new([])),
                name,
                &arguments,
                location,
            ),
            Value::Super(node, after) => match self.nodes[node]
                .class()
                .and_then(|it| it.method_after(Some(after), name))
            {
                Some(inherited) => {
                    self.call_value(frame, Value::Method(node, inherited), arguments, location)
                }
                None if name == "__call__" => self.call_forward(frame, node, arguments, location),
                None if name != "forward" => match transformers::rule(name) {
                    Some(rule) => self.call_transformers(frame, rule, arguments, location),
                    None => self.call_unknown(frame, &Value::Plain, &arguments, location),
                },
                None if after.torch_base() == Some("Sequential") => {
                    self.call_in_turn(frame, node, &arguments, location)
                }
                // The method is inherited from a layer of torch, which computes with its weight.
                None => {
                    arguments.positional.push(Operand {
                        expr: None,
                        value: self.attribute_of(node, "weight"),
                    });
                    self.call_value(frame, Value::Kernel("forward"), arguments, location)
                }
            },
            Value::Node(_) | Value::Either(_) => {
                let call = |value: Value| match value {
                    Value::Node(node) => {
                        self.module_method(frame, node, name, arguments.clone(), location)
                    }
                    other => self.plain_method(frame, &other, name, arguments.clone(), location),
                };
                let results: Vec<_> = receiver.value.parts().into_iter().map(call).collect();
                any_of(&mut self.trace, results)
            }
            // A function of autograd.
            Value::Symbol(Symbol::Class(class))
                if name == "apply"
                    && let Some(forward) = class.method("forward") =>
            {
                if class.method("setup_context").is_none() {
                    arguments.positional.insert(
                        0,
                        Operand {
                            expr: None,
                            value: Value::Plain,
                        },
                    );
                }
                self.call_value(
                    frame,
                    Value::Symbol(Symbol::Function(forward)),
                    arguments,
                    location,
                )
            }
            Value::Symbol(symbol @ Symbol::Global(Expr::Dict(_), _)) if name == "get" => {
                self.item_of_symbol(&symbol)
            }
            Value::Symbol(ref symbol)
                if let Some(callee) = self.program.attribute(symbol, name) =>
            {
                self.call_value(frame, Value::Symbol(callee), arguments, location)
            }
            other => self.plain_method(frame, &other, name, arguments, location),
        }
    }

    pub(super) fn call_value(
        &mut self,
        frame: &Frame,
        callee: Value,
        mut arguments: Arguments,
        location: Location,
    ) -> Value {
        let site = frame.site.or(Some(location));
        match callee {
            Value::Node(node) => self.call_module(frame, node, arguments, location),
            Value::Method(_, function) if function.is_decorated("staticmethod") => {
                self.enter(function, None, arguments, frame.owner, site)
            }
            // What an object that is no module joins, its caller joins.
            Value::Method(node, function)
                if self.nodes[node].class().is_some_and(|it| !it.is_module()) =>
            {
                self.enter(function, Some(node), arguments, frame.owner, site)
            }
            Value::Method(node, function) => self.enter(
                function,
                Some(node),
                arguments,
                (node, function.def.name.as_str()),
                None,
            ),
            Value::Symbol(Symbol::Function(function))
                if function.module.is_in_library()
                    && transformers::gives_none(&function.def.name) =>
            {
                Value::None
            }
            Value::Symbol(Symbol::Function(function)) => {
                if function.is_decorated("classmethod") {
                    arguments.positional.insert(
                        0,
                        Operand {
                            expr: None,
                            value: Value::Plain,
                        },
                    );
                }
                self.enter(function, None, arguments, frame.owner, site)
            }
            Value::Undecorated(function) => {
                let site = site.filter(|_| function.class.is_none());
                self.follow_body(
                    Frame::new(function, Vec::new(), frame.owner, site),
                    arguments,
                )
            }
            Value::Closure(closure) => {
                let is_local = closure.code.around == frame.function;
                let site = if is_local { frame.site } else { site };
                let mut inner = Frame::new(
                    closure.code.around,
                    closure.variables.clone(),
                    frame.owner,
                    site,
                );
                // It sees the variables as they are when it is called.
                for (name, value) in frame.variables.iter().flatten().filter(|_| is_local) {
                    inner.set(name, value.clone());
                    inner
                        .borrowed
                        .extend(value.is_collection().then_some((*name, None)));
                }
                self.follow(inner, closure.code, arguments)
            }
            Value::Partial(partial) if self.stack.len() < MAX_CALLS => {
                let mut all = Arguments::of(partial.positional.iter().cloned());
                all.positional.append(&mut arguments.positional);
                let bound = partial.named.iter().map(|(name, value)| {
                    (
                        *name,
                        Operand {
                            expr: None,
                            value: value.clone(),
                        },
                    )
                });
                all.named = arguments.named.into_iter().chain(bound).collect();
                self.stack.push(Rc::as_ptr(&partial).addr());
                let value = self.call_value(frame, partial.callee.clone(), all, location);
                self.stack.pop();
                value
            }
            Value::Either(callees) => self.call_either(frame, &callees, &arguments, location),
            other => self.call_library(frame, other, arguments, location),
        }
    }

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
            arguments.positional.insert(
                0,
                Operand {
                    expr: None,
                    value: Value::Node(node),
                },
            );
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

    fn follow_body(&mut self, frame: Frame, arguments: Arguments) -> Value {
        let (around, def) = (frame.function, frame.function.def);
        self.follow(
            frame,
            Code {
                parameters: Some(&def.parameters),
                body: Ok(&def.body),
                around,
            },
            arguments,
        )
    }

    fn follow(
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
                            parameter
                                .annotation()
                                .map_or("", |it| frame.function.module.text(it)),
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
}

impl Frame {
    fn new(
        function: Function,
        variables: Variables,
        owner: (usize, &'static str),
        site: Option<Location>,
    ) -> Self {
        Self {
            function,
            variables: Some(variables),
            owner,
            site,
            returned: None,
            broken: None,
            continued: None,
            borrowed: Vec::new(),
            changes: Vec::new(),
            nonlocal: Vec::new(),
        }
    }
}
