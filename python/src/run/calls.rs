//! Calls: their arguments, and the functions whose source is followed.

use std::rc::Rc;

use ruff_python_ast::{Expr, ExprCall, Parameters, Stmt};
use shardable_analyzer::front_end::Source;
use shardable_analyzer::report::Location;

use super::collections::REST;
use super::{Frame, Operand, Run};
use crate::program::{Function, Symbol};
use crate::syntax::name_of;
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

pub(super) fn is_decorated(function: Function, name: &str) -> bool {
    function
        .def
        .decorator_list
        .iter()
        .any(|decorator| name_of(&decorator.expression) == Some(name))
}

impl Run<'_> {
    fn arguments(&mut self, frame: &mut Frame, call: &'static ExprCall) -> Arguments {
        let mut arguments = Arguments::default();
        let loose = |value| Operand { expr: None, value };
        for expr in &call.arguments.args {
            match self.operand(frame, expr) {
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
            Value::Tuple(_) | Value::Bag(_) | Value::Record(_) => {
                self.collection_method(frame, &method.value, receiver.value, name, &arguments)
            }
            Value::Super(node, after) => match self.nodes[node]
                .class()
                .and_then(|it| it.method_after(Some(after), name))
            {
                Some(inherited) => self.enter(inherited, Some(node), arguments, (node, name), None),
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
                    _ => Value::Plain,
                };
                let results: Vec<_> = receiver.value.parts().into_iter().map(call).collect();
                any_of(&mut self.trace, results)
            }
            Value::Symbol(symbol) => {
                let callee = self
                    .program
                    .attribute(&symbol, name)
                    .map_or(Value::Plain, Value::Symbol);
                self.call_value(frame, callee, arguments, location)
            }
            _ => self.plain_method(frame, name, arguments, location),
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
            Value::Method(_, function) if is_decorated(function, "staticmethod") => {
                self.enter(function, None, arguments, frame.owner, site)
            }
            Value::Method(node, function) => self.enter(
                function,
                Some(node),
                arguments,
                (node, function.def.name.as_str()),
                None,
            ),
            Value::Symbol(Symbol::Function(function)) => {
                if is_decorated(function, "classmethod") {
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
            Value::Closure(closure) => {
                let is_local = std::ptr::eq(closure.around.def, frame.function.def);
                let site = if is_local { frame.site } else { site };
                let frame =
                    Frame::new(closure.around, closure.variables.clone(), frame.owner, site);
                self.follow(
                    frame,
                    Rc::as_ptr(&closure).addr(),
                    closure.parameters,
                    closure.body,
                    arguments,
                )
            }
            Value::Either(callees) => {
                let call = |callee: &Value| {
                    self.call_value(frame, callee.clone(), arguments.clone(), location)
                };
                let results: Vec<_> = callees.iter().map(call).collect();
                any_of(&mut self.trace, results)
            }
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
        let (frame, def) = (
            Frame::new(function, Vec::with_capacity(32), owner, site),
            function.def,
        );
        self.follow(
            frame,
            std::ptr::from_ref(def).addr(),
            Some(&def.parameters),
            Ok(&def.body),
            arguments,
        )
    }

    fn follow(
        &mut self,
        mut frame: Frame,
        identity: usize,
        parameters: Option<&'static Parameters>,
        body: Result<&'static [Stmt], &'static Expr>,
        arguments: Arguments,
    ) -> Value {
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
        for (at, parameter) in parameters.iter_non_variadic_params().enumerate() {
            let name = parameter.name().as_str();
            let by_name = named
                .iter()
                .position(|(known, _)| *known == name)
                .map(|at| named.swap_remove(at).1);
            let given = by_name.or_else(|| (at < by_position).then(|| positional.next()).flatten());
            let value = match (given, parameter.default()) {
                (Some(operand), _) => operand.value,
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
            frame.set(
                others.name.as_str(),
                Value::Tuple(positional.map(|it| it.value).collect()),
            );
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
        }
    }
}
