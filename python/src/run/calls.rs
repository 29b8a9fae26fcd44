//! Calls: what each kind of callee does with its arguments.

use std::rc::Rc;

use ruff_python_ast::{Expr, ExprCall};
use ruff_text_size::Ranged;
use shardable_analyzer::report::Location;

use super::arguments::{Arguments, REST, SPREAD};
use super::frame::Frame;
use super::state::{MAX_CALLS, Run};
use crate::program::Symbol;
use crate::transformers;
use crate::value::{Operand, Value, any_of};

impl Run<'_> {
    fn arguments(&mut self, frame: &mut Frame, call: &'static ExprCall) -> Arguments {
        let mut arguments = Arguments::default();
        for expr in &call.arguments.args {
            match self.operand(frame, expr) {
                // How many there are is not known.
                Operand {
                    value: value @ (Value::Bag(_) | Value::Tensor(..) | Value::Mixed(_)),
                    ..
                } if expr.is_starred_expr() => {
                    arguments.named.push((SPREAD, Operand::loose(value)));
                }
                Operand {
                    value: list @ Value::Node(_),
                    ..
                } if expr.is_starred_expr() => {
                    arguments
                        .positional
                        .extend([0, 1].map(|turn| Operand::loose(self.nth(frame, &list, turn))));
                }
                operand if expr.is_starred_expr() => arguments
                    .positional
                    .extend(operand.value.parts().into_iter().map(Operand::loose)),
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
                            .map(|(name, value)| (*name, Operand::loose(value.clone()))),
                    );
                }
                (None, operand) => arguments.named.push((REST, Operand::loose(operand.value))),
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
                    arguments
                        .positional
                        .push(Operand::loose(self.attribute_of(node, "weight")));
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
                    arguments.positional.insert(0, Operand::loose(Value::Plain));
                }
                self.enter(function, None, arguments, frame.owner, site)
            }
            Value::Symbol(Symbol::Class(class))
                if class.is_autograd_function()
                    && let Some(forward) = class.method("forward") =>
            {
                if class.method("setup_context").is_none() {
                    arguments.positional.insert(0, Operand::loose(Value::Plain));
                }
                self.call_value(
                    frame,
                    Value::Symbol(Symbol::Function(forward)),
                    arguments,
                    location,
                )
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
                let bound = partial
                    .named
                    .iter()
                    .map(|(name, value)| (*name, Operand::loose(value.clone())));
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
}
