//! Calls whose source is not followed: torch, transformers' shared code, Python's builtins, and the unknown.

use std::rc::Rc;

use ruff_python_ast::{ExprCall, Stmt};
use ruff_text_size::{Ranged, TextRange, TextSize};
use shardable_analyzer::front_end::{Purpose, Source};
use shardable_analyzer::report::{Location, OriginKind};

use super::calls::Arguments;
use super::placement::Key;
use super::{Frame, Operand, Run};
use crate::program::Symbol;
use crate::program::classes::Class;
use crate::syntax::last_of;
use crate::syntax::{lists, name_of};
use crate::value::{Value, any_of, bag};
use crate::{torch, transformers};

fn range_of(location: Location) -> TextRange {
    TextRange::new(
        TextSize::new(location.start as u32),
        TextSize::new(location.end as u32),
    )
}

impl Run<'_> {
    fn compute_all(
        &mut self,
        frame: &Frame,
        operation: (&str, Option<Purpose>),
        arguments: &Arguments,
        location: Location,
    ) -> Option<Source> {
        let operands: Vec<_> = arguments.all().cloned().collect();
        self.compute(frame, operation, range_of(location), &operands)
    }

    pub(super) fn call_library(
        &mut self,
        frame: &Frame,
        callee: Value,
        mut arguments: Arguments,
        location: Location,
    ) -> Value {
        let path = match callee {
            Value::Symbol(Symbol::External(path)) => path,
            Value::Symbol(Symbol::Class(class)) if class.is_module() => {
                return Value::Kernel("a module that is no child");
            }
            Value::Symbol(Symbol::Class(class)) => return record(Some(class), arguments),
            Value::Kernel(name) => {
                let purpose = if name == "attention" {
                    Purpose::Attention
                } else {
                    Purpose::Other
                };
                // The kernels take what else is in `**kwargs`, and ignore it.
                arguments
                    .named
                    .retain(|(_, operand)| operand.expr.is_some());
                return self
                    .compute_all(frame, (name, Some(purpose)), &arguments, location)
                    .map_or(Value::Plain, Value::structure);
            }
            _ => return self.call_unknown(frame, None, &arguments, location),
        };
        let name = last_of(&path);
        if let Some(rule) = transformers::rule(&path)
            .filter(|_| !path.starts_with("torch.") || name == "checkpoint")
        {
            return self.call_transformers(frame, rule, arguments, location);
        }
        match path.split_once('.') {
            Some(("torch", _)) if torch::is_module(&path) => Value::Kernel("a loss"),
            Some(("torch", "device")) => arguments
                .positional
                .first()
                .map_or(Value::Plain, |it| it.value.clone()),
            Some(("torch", _)) => self.call_torch(frame, name, arguments, location),
            None => self.call_builtin(frame, name, arguments, location),
            _ if matches!(name, "deepcopy" | "copy" | "partial") => arguments
                .positional
                .first()
                .map_or(Value::Plain, |it| it.value.clone()),
            _ if name == "OrderedDict" || transformers::is_output(name) => record(None, arguments),
            _ if transformers::is_standard(&path) => Value::Plain,
            _ => self.call_unknown(frame, Some(name), &arguments, location),
        }
    }

    /// Code that cannot be seen may compute with all that it is given, and put its result where it is told.
    fn call_unknown(
        &mut self,
        frame: &Frame,
        name: Option<&str>,
        arguments: &Arguments,
        location: Location,
    ) -> Value {
        let text = &frame.function.module.file.text[location.start..location.end];
        let name = name.unwrap_or_else(|| text.split('(').next().unwrap_or(text));
        let computed = self.compute_all(frame, (name, None), arguments, location);
        if computed.is_some() {
            self.outcome.unknowns.push((location, name.into()));
        }
        told_device(arguments)
            .or(computed)
            .map_or(Value::Plain, Value::structure)
    }

    fn call_transformers(
        &mut self,
        frame: &Frame,
        rule: transformers::Rule,
        mut arguments: Arguments,
        location: Location,
    ) -> Value {
        match rule {
            transformers::Rule::ChoosesAttention => Value::Kernel("attention"),
            transformers::Rule::Describes => Value::Plain,
            transformers::Rule::Follows(name, position) => {
                match arguments.find(name, position).or(arguments.all().next()) {
                    Some(Operand {
                        value: Value::Tensor(source, _) | Value::Mixed(source),
                        ..
                    }) => Value::structure(*source),
                    _ => arguments
                        .sources()
                        .first()
                        .copied()
                        .map_or(Value::Plain, Value::structure),
                }
            }
            transformers::Rule::Calls(first) => {
                let callee = arguments
                    .positional
                    .first()
                    .map_or(Value::Plain, |it| it.value.clone());
                arguments
                    .positional
                    .drain(..first.min(arguments.positional.len()));
                self.call_value(frame, callee, arguments, location)
            }
        }
    }

    fn call_torch(
        &mut self,
        frame: &Frame,
        name: &str,
        mut arguments: Arguments,
        location: Location,
    ) -> Value {
        let first = arguments
            .all()
            .next()
            .map_or(Value::Plain, |it| it.value.clone());
        let own = first.all_sources().first().copied();
        let source = match torch::rule(name) {
            torch::Rule::Describes => None,
            torch::Rule::ToHost => Some(Source::HOST),
            torch::Rule::Makes => {
                let copies = matches!(name, "tensor" | "as_tensor" | "scalar_tensor");
                // A tensor of no dimensions on the CPU mixes with any device, as a number does.
                let is_scalar = (copies && first.is_number())
                    || matches!(&first, Value::Tuple(dims) if dims.is_empty() && !copies);
                told_device(&arguments)
                    .or(own.filter(|_| name == "as_tensor"))
                    .or((!is_scalar).then_some(Source::HOST))
            }
            torch::Rule::Moves => {
                let other = arguments
                    .positional
                    .get(1)
                    .filter(|_| matches!(name, "to" | "type_as"));
                let target =
                    told_device(&arguments).or_else(|| other?.value.all_sources().first().copied());
                let label = || {
                    (
                        frame.function.module.file.text[location.start..location.end].into(),
                        location,
                    )
                };
                match (target, own) {
                    (Some(target), _) if target != Source::HOST => {
                        let inputs = Vec::from_iter(own);
                        Some(
                            self.trace
                                .add(OriginKind::Unknown, label(), Some(target), &inputs),
                        )
                    }
                    (None, _) if name == "cuda" => {
                        Some(self.trace.add(OriginKind::Unknown, label(), None, &[]))
                    }
                    _ => target.or(own),
                }
            }
            torch::Rule::Reads(count) => {
                arguments
                    .named
                    .truncate(count.saturating_sub(arguments.positional.len()));
                arguments.positional.truncate(count);
                let purpose = if name.ends_with('_') {
                    Purpose::Write
                } else {
                    Purpose::Other
                };
                self.compute_all(frame, (name, Some(purpose)), &arguments, location)
            }
            torch::Rule::Computes(purpose) => {
                arguments
                    .named
                    .retain(|(name, _)| !lists("dim size output_size min max value", name));
                self.compute_all(frame, (name, Some(purpose)), &arguments, location)
            }
        };
        let gives_several = lists(
            "split chunk unbind tensor_split meshgrid topk sort max min where unique nonzero",
            name,
        );
        source.map_or(
            Value::Plain,
            if gives_several {
                Value::structure
            } else {
                Value::tensor
            },
        )
    }

    pub(super) fn tensor_method(
        &mut self,
        frame: &mut Frame,
        receiver: Operand,
        name: &str,
        mut arguments: Arguments,
        call: &'static ExprCall,
    ) -> Value {
        let location = frame.function.module.location(call);
        match (name, receiver.expr) {
            // It is a structure, then.
            ("append" | "extend" | "insert", Some(place)) => {
                let whole = Value::Bag(Rc::new([receiver.value]));
                self.collection_method(frame, place, whole, name, &arguments)
            }
            ("get" | "pop", _) => {
                let key = arguments
                    .positional
                    .first()
                    .map_or(Value::Plain, |it| it.value.clone());
                self.item(frame, &receiver.value, &key, &call.range())
            }
            ("items", _) => Value::Zip(Rc::new([Value::Plain, receiver.value])),
            ("values" | "to_tuple" | "copy", _) => receiver.value,
            ("update" | "keys" | "get_seq_length", _) => {
                self.plain_method(frame, name, arguments, location)
            }
            _ => {
                arguments.positional.insert(0, receiver);
                self.call_torch(frame, name, arguments, location)
            }
        }
    }

    /// A method of something that holds no tensor of its own, such as a cache.
    pub(super) fn plain_method(
        &mut self,
        frame: &Frame,
        name: &str,
        mut arguments: Arguments,
        location: Location,
    ) -> Value {
        if name.starts_with("update") {
            // A cache's layer takes the device of the keys that it first gets.
            arguments.positional.truncate(2);
            arguments.named.clear();
            return self
                .compute_all(
                    frame,
                    ("a cache", Some(Purpose::Attention)),
                    &arguments,
                    location,
                )
                .map_or(Value::Plain, Value::structure);
        }
        match name {
            _ if lists(
                "append extend insert add warning warning_once info debug format get_seq_length get_mask_sizes",
                name,
            ) =>
            {
                Value::Plain
            }
            // The receiver is a tensor that is not followed, such as one of no dimensions.
            _ if torch::rule(name) == torch::Rule::Moves => {
                told_device(&arguments).map_or(Value::Plain, Value::tensor)
            }
            _ if matches!(
                torch::rule(name),
                torch::Rule::Reads(1) | torch::Rule::Describes
            ) =>
            {
                Value::Plain
            }
            _ => self.call_unknown(frame, None, &arguments, location),
        }
    }

    pub(super) fn module_method(
        &mut self,
        frame: &Frame,
        node: usize,
        name: &'static str,
        arguments: Arguments,
        location: Location,
    ) -> Value {
        let (is_list, class) = (self.nodes[node].is_list(), self.nodes[node].class());
        match name {
            "forward" | "__call__" if node != frame.owner.0 => {
                return self.call_module(frame, node, arguments, location);
            }
            "values" | "children" if is_list => return Value::Node(node),
            "items" if is_list => return Value::Zip(Rc::new([Value::Plain, Value::Node(node)])),
            "parameters" | "buffers" => {
                return Value::Bag(Rc::new([Value::tensor(self.first_device(node))]));
            }
            "to" | "float" | "eval" | "train" => return Value::Node(node),
            _ => {}
        }
        let callee = self.attribute_of(node, name);
        if !matches!(callee, Value::Plain) {
            let is_getter =
                class.is_none() && name.starts_with("get_") && arguments.all().next().is_none();
            return if is_getter {
                callee
            } else {
                self.call_value(frame, callee, arguments, location)
            };
        }
        if let Some(rule) = transformers::rule(name) {
            return self.call_transformers(frame, rule, arguments, location);
        }
        // An inherited getter returns the child with the usual name, or else asks the base model.
        let usual: &[&'static str] = match name {
            "get_input_embeddings" => &["embed_tokens"],
            "get_output_embeddings" => &["lm_head"],
            "get_encoder" => &["encoder"],
            "get_decoder" => &["decoder", "language_model"],
            _ => return self.call_unknown(frame, None, &arguments, location),
        };
        let found = usual
            .iter()
            .map(|name| self.attribute_of(node, name))
            .find(|it| !matches!(it, Value::Plain));
        match (found, self.attribute_of(node, "base_model")) {
            (Some(found), _) => found,
            (_, Value::Node(base)) if base != node => {
                self.module_method(frame, base, name, arguments, location)
            }
            _ => self.unknown_child(node, Key::Name(name)),
        }
    }

    fn call_builtin(
        &mut self,
        frame: &Frame,
        name: &str,
        arguments: Arguments,
        location: Location,
    ) -> Value {
        let given = |at: usize| {
            arguments
                .positional
                .get(at)
                .map_or(Value::Plain, |it| it.value.clone())
        };
        match (name, given(0)) {
            ("super", _) => frame
                .function
                .class
                .map_or(Value::Plain, |class| Value::Super(frame.owner.0, class)),
            ("range", _) => Value::Range,
            ("enumerate", whole) => Value::Zip(Rc::new([Value::Range, whole])),
            ("zip", _) => Value::Zip(
                arguments
                    .positional
                    .iter()
                    .map(|it| it.value.clone())
                    .collect(),
            ),
            ("list" | "tuple", _) if arguments.positional.is_empty() => Value::Tuple(Rc::new([])),
            ("list" | "tuple" | "iter", whole) => whole,
            ("reversed", Value::Tuple(parts)) => {
                Value::Tuple(parts.iter().rev().cloned().collect())
            }
            ("reversed" | "sorted" | "set", whole) => self.slice(&whole, None),
            ("next", whole) => self.nth(frame, &whole, 0),
            ("dict", _) => record(None, arguments),
            ("abs", value) => value,
            ("sum", whole) if whole.is_collection() => self
                .compute_all(frame, (name, Some(Purpose::Sum)), &arguments, location)
                .map_or(Value::Plain, Value::tensor),
            ("map", callee) => {
                let mut turn = |turn| {
                    let element = self.nth(frame, &given(1), turn);
                    self.call_value(frame, callee.clone(), Arguments::of([element]), location)
                };
                let results = [turn(0), turn(1)];
                bag(&mut self.trace, results)
            }
            ("getattr", whole) => {
                let found = match (whole, given(1)) {
                    (Value::Node(node), Value::Text(name)) => self.attribute_of(node, name),
                    (_, Value::Text(name)) if torch::is_description(name) => Value::Plain,
                    (
                        whole @ (Value::Node(_)
                        | Value::Record(_)
                        | Value::Mixed(_)
                        | Value::Tensor(..)),
                        key,
                    ) => self.item(frame, &whole, &key, &range_of(location)),
                    _ => Value::Plain,
                };
                any_of(
                    &mut self.trace,
                    std::iter::once(found)
                        .chain(arguments.positional.get(2).map(|it| it.value.clone())),
                )
            }
            _ if lists(BUILTINS, name) || name.ends_with("Error") => Value::Plain,
            _ => self.call_unknown(frame, Some(name), &arguments, location),
        }
    }
}

/// Those whose results hold no tensor.
const BUILTINS: &str = "len int float bool str isinstance hasattr callable type print min max sum \
    any all round divmod slice \
    id repr setattr pow issubclass";

/// The device that an argument names.
fn told_device(arguments: &Arguments) -> Option<Source> {
    arguments.all().find_map(|operand| match operand.value {
        Value::Device(source) => Some(source),
        Value::Text("cpu") => Some(Source::HOST),
        _ => None,
    })
}

/// A dataclass or a dict of these arguments, with its fields in the order in which the class declares them.
fn record(class: Option<&'static Class>, arguments: Arguments) -> Value {
    let lineage: Vec<_> = class.into_iter().flat_map(Class::lineage).collect();
    let declared = lineage
        .iter()
        .rev()
        .flat_map(|class| &class.def.body)
        .filter_map(Stmt::as_ann_assign_stmt);
    let declared: Vec<&str> = declared
        .filter_map(|field| name_of(&field.target))
        .collect();
    let names = declared
        .iter()
        .copied()
        .chain(std::iter::repeat(super::collections::REST));
    let given = names.zip(arguments.positional).chain(arguments.named);
    let mut fields: Vec<_> = given.map(|(name, operand)| (name, operand.value)).collect();
    fields.sort_by_key(|(name, _)| declared.iter().position(|known| known == name));
    Value::Record(fields.into())
}
