//! Calls whose source is not followed: torch, and the shared code of transformers and diffusers.

use std::rc::Rc;

use ruff_python_ast::ExprCall;
use ruff_text_size::Ranged;
use shardable_analyzer::front_end::{Purpose, Source};
use shardable_analyzer::report::{Location, OriginKind};

use super::arguments::{Arguments, GIVEN, record, told_device};
use super::frame::Frame;
use super::nodes::Key;
use super::state::Run;
use crate::program::{Class, Symbol};
use crate::syntax::{brief, last_of, lists};
use crate::value::{Operand, Value};
use crate::{torch, transformers};

impl Run<'_> {
    pub(super) fn call_library(
        &mut self,
        frame: &Frame,
        callee: Value,
        mut arguments: Arguments,
        location: Location,
    ) -> Value {
        let path = match callee {
            Value::Symbol(Symbol::External(ref path)) => path.clone(),
            Value::Symbol(Symbol::Class(class)) if class.is_module() => {
                return Value::Kernel("a module that is no child");
            }
            Value::Symbol(Symbol::Class(class)) if class.has_behaviour() => {
                return self.build(frame, class, arguments, location);
            }
            Value::Symbol(Symbol::Class(class)) => return record(Some(class), arguments),
            Value::Kernel("a mask") => return self.make_mask(frame, &arguments, location),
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
            // The path cannot be taken.
            Value::None => return arguments.value(0),
            _ => {
                if callee.is_opaque() {
                    self.note_unseen(frame, location, self.callee_at(location), true);
                }
                return self.call_unknown(frame, &callee, &arguments, location);
            }
        };
        let name = last_of(&path);
        let is_shared = transformers::is_shared(&path);
        if let Some(rule) = transformers::rule(&path).filter(|_| is_shared || name == "checkpoint")
        {
            return self.call_transformers(frame, rule, arguments, location);
        }
        match path.split_once('.') {
            Some(("torch", _)) if torch::is_module(&path) => Value::Kernel("a loss"),
            Some(("torch", _)) if name == "device" || torch::keeps_callee(name) => {
                arguments.value(0)
            }
            Some(("torch", _)) if name == "checkpoint_sequential" => self.call_value(
                frame,
                arguments.value(0),
                Arguments::of([arguments.value(2)]),
                location,
            ),
            Some(("torch", _)) if !arguments.all().any(|it| it.value.holds_module()) => {
                self.call_torch(frame, name, arguments, location)
            }
            _ if transformers::is_builtin(&path) || transformers::is_standard(&path) => {
                self.call_standard(frame, &path, arguments, location)
            }
            _ if is_shared && transformers::is_output(name) => record(None, arguments),
            _ if is_shared => {
                let computed = self.compute_all(frame, (name, None), &arguments, location);
                told_device(&arguments)
                    .or(computed)
                    .map_or(Value::Plain, Value::structure)
            }
            _ => self.call_unknown(frame, &callee, &arguments, location),
        }
    }

    /// Makes an object that is no module.
    fn build(
        &mut self,
        frame: &Frame,
        class: &'static Class,
        arguments: Arguments,
        location: Location,
    ) -> Value {
        let node = self.object(class);
        match class.method("__init__") {
            Some(init) => {
                drop(self.call_value(frame, Value::Method(node, init), arguments, location))
            }
            None if let Value::Record(fields) = record(Some(class), arguments) => {
                self.stored.extend(
                    fields
                        .iter()
                        .map(|(name, value)| ((node, *name), value.clone())),
                );
            }
            None => {}
        }
        Value::Node(node)
    }

    /// The functions that transformers chooses from by the kind of attention. Each calls `mask_function` with indices
    /// on one device, and gives a mask there.
    fn make_mask(&mut self, frame: &Frame, arguments: &Arguments, location: Location) -> Value {
        let named = |name| arguments.find(name, usize::MAX).map(|it| it.value.clone());
        let device =
            told_device(arguments).or_else(|| named("cache_position")?.all_sources().pop());
        let Some(index) = device.map(Value::tensor) else {
            return Value::Plain;
        };
        if let Some(function) = named("mask_function").filter(|it| !it.is_number()) {
            self.call_value(
                frame,
                function,
                Arguments::of(vec![index.clone(); 4]),
                location,
            );
        }
        index
    }

    pub(super) fn call_transformers(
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
                let callee = arguments.value(0);
                arguments
                    .named
                    .retain(|(name, _)| !lists("use_reentrant preserve_rng_state", name));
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
        arguments.named.retain(|(name, _)| *name != GIVEN);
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
                let text = &frame.function.module.file.text[location.start..location.end];
                let label = || (format!("`{}`", brief(text)).into(), location);
                let numbered = arguments.all().find_map(|it| match it.value {
                    Value::Text(name) if name.starts_with("cuda") => Some(name),
                    _ => None,
                });
                let target =
                    target.or_else(|| Some(self.part(self.main, Key::Name(numbered?), label())));
                if name == "to" && target.is_some() {
                    self.use_weights(own.as_slice());
                }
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
                    .retain(|(name, _)| !lists("dim size output_size", name));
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
                self.collection_method(frame, place, whole, name, &arguments, location)
            }
            ("get" | "pop", _) => {
                let key = arguments.value(0);
                self.item(frame, &receiver.value, &key, &call.range())
            }
            ("items", _) => Value::Zip(Rc::new([Value::Plain, receiver.value])),
            ("values" | "to_tuple" | "copy", _) => receiver.value,
            ("update" | "keys" | "get_seq_length", _) => {
                self.plain_method(frame, &Value::Plain, name, arguments, location)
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
        receiver: &Value,
        name: &str,
        mut arguments: Arguments,
        location: Location,
    ) -> Value {
        if matches!(receiver, Value::Symbol(Symbol::Global(..))) {
            for operand in arguments.all() {
                self.note_kept_outside(frame, location, &operand.value);
            }
        }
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
                "append extend insert add warning warning_once info debug format index keys save_for_backward \
                 mark_non_differentiable get_seq_length get_mask_sizes",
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
            _ => self.call_unknown(frame, receiver, &arguments, location),
        }
    }
}
