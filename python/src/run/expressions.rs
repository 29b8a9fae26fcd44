//! Expressions other than calls.

use std::rc::Rc;

use ruff_python_ast::{BoolOp, CmpOp, Expr, ExprCompare, Operator, UnaryOp};
use ruff_text_size::{Ranged, TextRange};
use shardable_analyzer::front_end::{Merge, Purpose};

use super::arguments::{Arguments, REST};
use super::frame::Frame;
use super::state::Run;
use crate::program::{Code, Symbol};
use crate::syntax::{elements_of, name_of, text_of};
use crate::value::{Closure, Operand, Value, any_of, bag, merge, merge_paths};
use crate::{torch, transformers};

impl Run<'_> {
    pub(super) fn operand(&mut self, frame: &mut Frame, expr: &'static Expr) -> Operand {
        Operand {
            expr: Some(expr),
            value: self.eval(frame, expr),
        }
    }

    pub(super) fn eval(&mut self, frame: &mut Frame, expr: &'static Expr) -> Value {
        let Some(fuel) = self.fuel.checked_sub(1) else {
            return Value::Plain;
        };
        self.fuel = fuel;
        match expr {
            Expr::Name(name) => match frame.get(&name.id) {
                Some(value) => value.clone(),
                None => match self.program.lookup(frame.function.module, &name.id) {
                    Some(symbol) => Value::Symbol(symbol),
                    None if transformers::is_builtin(&name.id) => {
                        Value::Symbol(Symbol::External(name.id.as_str().into()))
                    }
                    None => Value::Unresolved,
                },
            },
            Expr::Attribute(it) => {
                let whole = self.eval(frame, &it.value);
                let value = self.attribute(frame, whole.clone(), it.attr.as_str(), it);
                let mut holders = whole.parts().into_iter();
                match holders.next().filter(|_| !whole.is_collection()) {
                    Some(Value::Node(node)) => self.read_weight(frame, node, value, it),
                    _ => value,
                }
            }
            Expr::Yield(it) => {
                let value = it
                    .value
                    .as_ref()
                    .map_or(Value::None, |value| self.eval(frame, value));
                let earlier = frame.returned.take().map_or(Vec::new(), |it| it.parts());
                frame.returned = Some(bag(&mut self.trace, earlier.into_iter().chain([value])));
                Value::Plain
            }
            Expr::YieldFrom(it) => {
                let value = self.eval(frame, &it.value);
                frame.returned = Some(any_of(
                    &mut self.trace,
                    frame.returned.take().into_iter().chain([value]),
                ));
                Value::Plain
            }
            Expr::Call(call) => self.call(frame, call),
            Expr::Subscript(it) => self.subscript(frame, it),
            Expr::NoneLiteral(_) => Value::None,
            Expr::BooleanLiteral(it) => Value::Bool(it.value),
            Expr::StringLiteral(it) => Value::Text(it.value.to_str()),
            Expr::NumberLiteral(it) => it
                .value
                .as_int()
                .and_then(|it| it.as_i32())
                .map_or(Value::Plain, |it| Value::Integer(it.into())),
            Expr::BinOp(it) => {
                let purpose = match it.op {
                    Operator::Add | Operator::Sub => Purpose::Sum,
                    Operator::MatMult => Purpose::Attention,
                    _ => Purpose::Other,
                };
                self.binary(
                    frame,
                    [&it.left, &it.right],
                    (it.op.as_str(), purpose),
                    it.range,
                )
            }
            Expr::UnaryOp(it) if it.op == UnaryOp::Not => self
                .truth(frame, &it.operand)
                .map_or(Value::Plain, |it| Value::Bool(!it)),
            Expr::UnaryOp(it) => match self.eval(frame, &it.operand) {
                Value::Integer(number) if it.op == UnaryOp::USub => Value::Integer(-number),
                value @ (Value::Tensor(..) | Value::Mixed(_)) => value,
                _ => Value::Plain,
            },
            Expr::Compare(it) => self.compare(frame, it),
            Expr::BoolOp(it) => {
                let (ends, mut values) = (it.op == BoolOp::Or, Vec::new());
                for part in &it.values {
                    let value = self.eval(frame, part);
                    match truth_of(&value) {
                        Some(truth)
                            if truth == ends
                                && (values.is_empty() || matches!(value, Value::Bool(_))) =>
                        {
                            return value;
                        }
                        Some(truth)
                            if truth != ends
                                && !std::ptr::eq(part, &it.values[it.values.len() - 1]) => {}
                        _ => values.push(value),
                    }
                }
                any_of(&mut self.trace, values)
            }
            Expr::If(it) => {
                let (taken, left) = self.fork(frame, &it.test);
                let [(one, taken), (other, left)] =
                    [(taken, &it.body), (left, &it.orelse)].map(|(path, expr)| {
                        frame.variables = path;
                        (
                            frame.variables.is_some().then(|| self.eval(frame, expr)),
                            frame.variables.take(),
                        )
                    });
                frame.variables = merge_paths(&mut self.trace, taken, left);
                match (one, other) {
                    (Some(one), Some(other)) => {
                        self.choices +=
                            usize::from(frame.may_vary(&it.test) && self.differ(&one, &other));
                        merge(&mut self.trace, &mut Merge::default(), &one, &other)
                    }
                    (one, other) => one.or(other).unwrap_or(Value::Plain),
                }
            }
            Expr::Named(it) => {
                let given = self.operand(frame, &it.value);
                self.assign(frame, &it.target, given.clone());
                given.value
            }
            Expr::Lambda(it) => Value::Closure(Rc::new(Closure {
                code: Code::of_lambda(it, frame.function),
                variables: frame.variables.clone().unwrap_or_default(),
            })),
            Expr::ListComp(it) => self.comprehension(frame, &it.elt, &it.generators),
            Expr::Generator(it) => self.comprehension(frame, &it.elt, &it.generators),
            Expr::SetComp(it) => self.comprehension(frame, &it.elt, &it.generators),
            Expr::DictComp(it) => {
                let values = self.comprehension(frame, &it.value, &it.generators);
                Value::Record(Rc::new([(REST, any_of(&mut self.trace, values.parts()))]))
            }
            Expr::Dict(it) => {
                let mut fields = Vec::new();
                for item in &it.items {
                    match (&item.key, self.eval(frame, &item.value)) {
                        (None, Value::Record(more)) => fields.extend(more.iter().cloned()),
                        (key, value) => {
                            fields.push((key.as_ref().and_then(text_of).unwrap_or(REST), value))
                        }
                    }
                }
                Value::Record(fields.into())
            }
            Expr::Starred(it) => self.eval(frame, &it.value),
            _ if let Some(elements) = elements_of(expr) => {
                let (mut parts, mut is_exact) = (Vec::new(), true);
                for element in elements {
                    match self.eval(frame, element) {
                        value if element.is_starred_expr() => {
                            is_exact &= matches!(value, Value::Tuple(_));
                            parts.extend(value.parts());
                        }
                        value => parts.push(value),
                    }
                }
                if is_exact {
                    Value::Tuple(parts.into())
                } else {
                    bag(&mut self.trace, parts)
                }
            }
            _ => Value::Plain,
        }
    }

    /// The result of a test, if it is known.
    pub(super) fn truth(&mut self, frame: &mut Frame, test: &'static Expr) -> Option<bool> {
        // Assume `return_dict`. The other branch gives the same tensors as a tuple, whose `+` looks like a tensor's.
        if name_of(test) == Some("return_dict") {
            return Some(true);
        }
        truth_of(&self.eval(frame, test))
    }

    pub(super) fn attribute(
        &mut self,
        frame: &Frame,
        whole: Value,
        name: &'static str,
        at: &impl Ranged,
    ) -> Value {
        match whole {
            Value::Tensor(source, _) | Value::Mixed(source) if name == "device" => {
                Value::Device(source)
            }
            Value::Tensor(..) | Value::Mixed(_)
                if torch::is_description(name) || name.contains("cache") =>
            {
                Value::Plain
            }
            Value::Mixed(source) if matches!(name, "T" | "mT" | "data") => Value::tensor(source),
            Value::Tensor(..) | Value::Mixed(_) | Value::Record(_) => {
                self.item(frame, &whole, &Value::Text(name), at)
            }
            // It is a tensor on another path.
            Value::Tuple(_) | Value::Bag(_) => match any_of(&mut self.trace, whole.parts()) {
                part if part.is_collection() => self.item(frame, &part, &Value::Text(name), at),
                part => self.attribute(frame, part, name, at),
            },
            Value::Node(node) if name == "__call__" => Value::Node(node),
            Value::Node(node) if name == "forward" && !self.called.contains(&node) => {
                Value::Node(node)
            }
            Value::Node(node) => match self.attribute_of(node, name) {
                Value::Method(node, method) if method.is_decorated("property") => {
                    let location = frame.function.module.location(at);
                    self.call_value(
                        frame,
                        Value::Method(node, method),
                        Arguments::default(),
                        location,
                    )
                }
                value => value,
            },
            Value::Super(node, after) => {
                let inherited = self.nodes[node]
                    .class()
                    .and_then(|it| it.method_after(Some(after), name));
                inherited.map_or(Value::Unresolved, |method| Value::Method(node, method))
            }
            Value::Either(values) => {
                let values: Vec<_> = values
                    .iter()
                    .map(|value| self.attribute(frame, value.clone(), name, at))
                    .collect();
                any_of(&mut self.trace, values)
            }
            Value::Symbol(symbol) => self
                .program
                .attribute(&symbol, name)
                .map_or(Value::Plain, Value::Symbol),
            Value::Setting | Value::Unresolved if !torch::is_description(name) => whole,
            _ => Value::Plain,
        }
    }

    pub(super) fn item_of_symbol(&mut self, symbol: &Symbol) -> Value {
        match symbol {
            Symbol::External(path) if path.ends_with("ALL_ATTENTION_FUNCTIONS") => {
                Value::Kernel("attention")
            }
            Symbol::Global(Expr::Call(call), module)
                if module.text(&*call.func) == "AttentionMaskInterface" =>
            {
                Value::Kernel("a mask")
            }
            Symbol::External(path) if path.ends_with("ALL_MASK_ATTENTION_FUNCTIONS") => {
                Value::Kernel("a mask")
            }
            Symbol::External(path) if path.ends_with("ACT2FN") => Value::Kernel("activation"),
            Symbol::Global(Expr::Dict(table), module) => {
                let values: Vec<_> = table
                    .iter_values()
                    .filter_map(|it| self.program.resolve(module, it))
                    .map(Value::Symbol)
                    .collect();
                any_of(&mut self.trace, values)
            }
            _ => Value::Plain,
        }
    }

    pub(super) fn binary(
        &mut self,
        frame: &mut Frame,
        sides: [&'static Expr; 2],
        (name, purpose): (&str, Purpose),
        range: TextRange,
    ) -> Value {
        let operands = sides.map(|side| self.operand(frame, side));
        match (&operands[0].value, &operands[1].value, name) {
            (Value::Integer(a), Value::Integer(b), "+") => Value::Integer(a.wrapping_add(*b)),
            (Value::Integer(a), Value::Integer(b), "-") => Value::Integer(a.wrapping_sub(*b)),
            (Value::Tuple(a), Value::Tuple(b), "+") => {
                Value::Tuple(a.iter().chain(b.iter()).cloned().collect())
            }
            (a, b, "+" | "*" | "|") if a.is_collection() || b.is_collection() => {
                let parts = [a, b]
                    .into_iter()
                    .filter(|side| !side.is_number() && !matches!(side, Value::None));
                bag(&mut self.trace, parts.flat_map(Value::parts))
            }
            _ => {
                let result = self.compute(frame, (name, Some(purpose)), range, &operands);
                for (side, operand) in sides.iter().zip(&operands) {
                    if result.is_some() && side.is_name_expr() && operand.value.is_number() {
                        self.outcome
                            .numbers
                            .push(frame.function.module.location(*side));
                    }
                }
                result.map_or(Value::Plain, Value::tensor)
            }
        }
    }

    fn compare(&mut self, frame: &mut Frame, it: &'static ExprCompare) -> Value {
        let operands: Vec<_> = std::iter::once(&*it.left)
            .chain(&it.comparators)
            .map(|side| self.operand(frame, side))
            .collect();
        match (&operands[0].value, it.ops[0], &operands[1].value) {
            (Value::None, op @ (CmpOp::Is | CmpOp::IsNot), Value::None) => {
                Value::Bool(op == CmpOp::Is)
            }
            // Where two devices are found equal, the code has nothing to move.
            (Value::Device(_), op @ (CmpOp::Eq | CmpOp::NotEq), Value::Device(_)) => {
                Value::Bool(op == CmpOp::NotEq)
            }
            (Value::Tensor(_, doubt), op @ (CmpOp::Is | CmpOp::IsNot), Value::None)
                if *doubt == Default::default() =>
            {
                Value::Bool(op == CmpOp::IsNot)
            }
            (_, CmpOp::Is | CmpOp::IsNot | CmpOp::In | CmpOp::NotIn, _) => Value::Plain,
            _ if operands.iter().any(|operand| operand.value.is_collection()) => Value::Plain,
            (_, op, _) => self
                .compute(
                    frame,
                    (op.as_str(), Some(Purpose::Other)),
                    it.range(),
                    &operands,
                )
                .map_or(Value::Plain, Value::tensor),
        }
    }
}

fn truth_of(value: &Value) -> Option<bool> {
    match value {
        Value::None => Some(false),
        Value::Bool(truth) => Some(*truth),
        _ => None,
    }
}
