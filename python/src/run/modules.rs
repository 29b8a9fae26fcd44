//! Calls of a module and of its methods. Only a unit has a hook, which moves the arguments of its `forward` to it.

use std::rc::Rc;

use shardable_analyzer::front_end::{Merge, Source};
use shardable_analyzer::report::{Location, OriginKind};

use super::arguments::{Arguments, GIVEN};
use super::frame::Frame;
use super::joins::range_of;
use super::nodes::{Key, Kind, Node};
use super::state::{Call, MAX_CALLS, Run};
use crate::program::Function;
use crate::value::{Value, any_of, merge};
use crate::{torch, transformers};

impl Run<'_> {
    pub(super) fn call_module(
        &mut self,
        frame: &Frame,
        node: usize,
        arguments: Arguments,
        location: Location,
    ) -> Value {
        let class = self.nodes[node].class();
        // transformers' own wraps the call in a checkpoint, and nothing more.
        let is_usual = |own: &Function| {
            own.class
                .is_some_and(|it| transformers::is_module_base(it.name()))
        };
        match class
            .and_then(|class| class.method("__call__"))
            .filter(|own| !is_usual(own))
        {
            Some(own) => self.call_value(frame, Value::Method(node, own), arguments, location),
            None if class.is_some_and(|it| !it.is_module()) => {
                self.call_value(frame, Value::Unresolved, arguments, location)
            }
            None => self.call_forward(frame, node, arguments, location),
        }
    }

    pub(super) fn call_forward(
        &mut self,
        frame: &Frame,
        node: usize,
        mut arguments: Arguments,
        location: Location,
    ) -> Value {
        let Node { kind, device, .. } = self.nodes[node];
        let class = self.nodes[node].class();
        let forward = class.and_then(|class| class.method("forward"));
        let is_model = self.is_model();
        let sources = arguments.sources();
        self.use_weights(&sources);
        // The hook moves tensors, but a device that is passed in still names the caller's.
        let is_told_device = arguments
            .all()
            .any(|operand| matches!(operand.value, Value::Device(_)));
        match (kind, device, forward) {
            // The root's hook brings its result back. Its `forward` is followed in any case.
            _ if node == 0 && is_model => {
                return Value::structure(sources.first().copied().unwrap_or(self.main));
            }
            (_, None, Some(forward)) if is_model => {
                return self.call_cut(node, forward, arguments, location);
            }
            (_, Some(device), Some(forward)) if is_told_device => {
                arguments.named.retain(|(name, _)| *name != GIVEN);
                arguments
                    .values_mut()
                    .for_each(|value| move_to(value, device));
                return self.run_forward(node, forward, arguments);
            }
            (Kind::CutLayer(name), ..) => {
                let weight = self.attribute_of(node, "weight");
                let arguments =
                    Arguments::of(arguments.all().map(|it| it.value.clone()).chain([weight]));
                let known = self.outcome.joins.len();
                let value = self.call_value(
                    frame,
                    Value::Kernel("a layer that is cut"),
                    arguments,
                    location,
                );
                self.outcome.joins[known..]
                    .iter_mut()
                    .for_each(|found| found.layer = Some(name));
                return value;
            }
            (Kind::List(_), None, _) => {
                return self.call_in_turn(frame, node, &arguments, location);
            }
            (_, None, None) if class.is_some_and(|it| it.torch_base() == Some("Sequential")) => {
                return self.call_in_turn(frame, node, &arguments, location);
            }
            (Kind::Module(class), None, None)
                if class.unseen_base().is_none() && class.torch_base().is_none() =>
            {
                self.note_unseen(frame, location, &format!("{}.forward", class.name()), false);
            }
            _ => {}
        }
        let label = (self.nodes[node].label.clone(), location);
        let beside = device.unwrap_or_else(|| {
            self.part(self.main, Key::Any(usize::MAX / 2 - node), label.clone())
        });
        let output = self
            .trace
            .add(OriginKind::Output, label, Some(beside), &sources);
        match (kind, device) {
            (Kind::Layer, _) => Value::tensor(output),
            (_, Some(_)) => Value::structure(output),
            _ => Value::Mixed(output),
        }
    }

    fn run_forward(&mut self, node: usize, forward: Function, arguments: Arguments) -> Value {
        self.called.push(node);
        let value = self.enter(forward, Some(node), arguments, (node, "forward"), None);
        self.called.pop();
        value
    }

    /// The config's branches go the same way in each call, so like arguments give a result on the same device.
    fn call_cut(
        &mut self,
        node: usize,
        forward: Function,
        arguments: Arguments,
        location: Location,
    ) -> Value {
        let is_alike = |one: &Value, other: &Value| match (one, other) {
            (Value::Tensor(a, x), Value::Tensor(b, y)) => self.trace.agree(*a, *b) && x == y,
            _ => one.is_same(other),
        };
        let is_it = |Call {
                         arguments: known, ..
                     }: &&Call| {
            known
                .named
                .iter()
                .map(|it| it.0)
                .eq(arguments.named.iter().map(|it| it.0))
                && known.positional.len() == arguments.positional.len()
                && known
                    .all()
                    .zip(arguments.all())
                    .all(|(a, b)| is_alike(&a.value, &b.value))
        };
        match self
            .calls
            .get(&node)
            .and_then(|calls| calls.iter().find(is_it))
        {
            Some(call) if call.has_choice => {
                let (result, label) = (
                    call.result.clone(),
                    (self.nodes[node].label.clone(), location),
                );
                return self.chosen_anew(&result, arguments.sources(), label);
            }
            Some(call) => return call.result.clone(),
            None => {}
        }
        let choices = self.choices;
        let result = self.run_forward(node, forward, arguments.clone());
        if self.changes.is_empty() {
            let call = Call {
                arguments,
                result: result.clone(),
                has_choice: self.choices != choices,
            };
            self.calls.entry(node).or_default().push(call);
        }
        result
    }

    /// The same result, in which what is not sure to be on a unit's or an argument's device may be elsewhere.
    fn chosen_anew(
        &mut self,
        result: &Value,
        mut certain: Vec<Source>,
        label: (Rc<str>, Location),
    ) -> Value {
        self.choices += 1;
        certain.extend(
            self.nodes
                .iter()
                .filter_map(|node| node.device)
                .chain([self.main, Source::HOST]),
        );
        let mut renamed: Vec<(Source, Source)> = Vec::new();
        result.map_sources(&mut |source| {
            if certain.iter().any(|it| self.trace.agree(*it, source)) {
                return source;
            }
            let known = renamed
                .iter()
                .find(|(old, _)| self.trace.agree(*old, source))
                .map(|it| it.1);
            let new = known.unwrap_or_else(|| {
                self.trace
                    .add(OriginKind::Output, label.clone(), None, &[source])
            });
            renamed.push((source, new));
            new
        })
    }

    /// Calls one of several things.
    pub(super) fn call_either(
        &mut self,
        frame: &Frame,
        callees: &[Value],
        arguments: &Arguments,
        location: Location,
    ) -> Value {
        let call =
            |callee: &Value| self.call_value(frame, callee.clone(), arguments.clone(), location);
        let results: Vec<_> = callees.iter().map(call).collect();
        let label = |value: &Value| match value {
            Value::Node(node) => Some(&self.nodes[*node].label).filter(|it| !it.ends_with(']')),
            _ => None,
        };
        let is_one_attribute = callees
            .iter()
            .all(|it| label(it).is_some() && label(it) == label(&callees[0]));
        match callees.first() {
            Some(&Value::Node(first)) if is_one_attribute => {
                let paths: &mut Merge = self.alternatives.entry(first).or_default();
                results
                    .into_iter()
                    .reduce(|a, b| merge(&mut self.trace, paths, &a, &b))
                    .unwrap_or(Value::Plain)
            }
            _ => any_of(&mut self.trace, results),
        }
    }

    /// A `Sequential`.
    pub(super) fn call_in_turn(
        &mut self,
        frame: &Frame,
        node: usize,
        arguments: &Arguments,
        location: Location,
    ) -> Value {
        let mut value = arguments.value(0);
        if self.stack.len() < MAX_CALLS {
            self.stack.push(node + 1);
            for turn in 0..2 {
                let element = self.element_of(node, Key::Any(turn));
                value = self.call_value(frame, element, Arguments::of([value]), location);
            }
            self.stack.pop();
        }
        value
    }

    pub(super) fn module_method(
        &mut self,
        frame: &Frame,
        node: usize,
        name: &'static str,
        arguments: Arguments,
        location: Location,
    ) -> Value {
        let Node { kind, .. } = self.nodes[node];
        let class = self.nodes[node].class();
        let own = class.and_then(|class| class.method(name));
        let is_module = class.is_none_or(|it| it.is_module());
        match name {
            "__call__" => return self.call_module(frame, node, arguments, location),
            "forward" if is_module && !self.called.contains(&node) => {
                return self.call_forward(frame, node, arguments, location);
            }
            _ if own.is_some() || !is_module => {}
            "values" | "children" | "modules" => return Value::Node(node),
            "items" | "named_children" | "named_modules" => {
                return Value::Zip(Rc::new([Value::Plain, Value::Node(node)]));
            }
            "register_buffer" if let Value::Text(name) = arguments.value(0) => {
                self.stored.insert((node, name), arguments.value(1));
                return Value::None;
            }
            "keys" | "zero_grad" | "num_parameters" => return Value::Plain,
            "get" | "get_submodule" | "__getattr__" | "__getitem__" => {
                return self.item(
                    frame,
                    &Value::Node(node),
                    &arguments.value(0),
                    &range_of(location),
                );
            }
            "parameters" | "buffers" => {
                let (first, Node { device, label, .. }) =
                    (self.first_device(node), &self.nodes[node]);
                let label = (label.clone(), location);
                let other =
                    device.unwrap_or_else(|| self.trace.add(OriginKind::Weight, label, None, &[]));
                return Value::Tuple(Rc::new([first, other].map(Value::tensor)));
            }
            _ if torch::returns_module(name) => return Value::Node(node),
            _ => {}
        }
        let is_set = class.is_some_and(|class| {
            class
                .attributes(self.program)
                .iter()
                .any(|it| it.name == name)
        });
        let is_inherited = own.is_none() && !is_set && !self.stored.contains_key(&(node, name));
        if let Some(rule) =
            transformers::rule(name).filter(|_| is_inherited && !self.nodes[node].is_list())
        {
            return self.call_transformers(frame, rule, arguments, location);
        }
        // An inherited getter returns the child with the usual name, or else asks the base model.
        let usual: &[&'static str] = match name {
            _ if matches!(kind, Kind::Unknown)
                && name.starts_with("get_")
                && arguments.all().next().is_none() =>
            {
                return self.attribute_of(node, name);
            }
            "get_input_embeddings" if is_inherited => &["embed_tokens"],
            "get_output_embeddings" if is_inherited => &["lm_head"],
            "get_encoder" if is_inherited => &["encoder"],
            "get_decoder" if is_inherited => &["decoder", "language_model"],
            _ => {
                let callee = self.attribute(frame, Value::Node(node), name, &range_of(location));
                return self.call_value(frame, callee, arguments, location);
            }
        };
        let found = usual
            .iter()
            .map(|name| self.attribute_of(node, name))
            .find(|it| !it.is_number());
        match (found, self.attribute_of(node, "base_model")) {
            (Some(found), _) => found,
            (_, Value::Node(base)) if base != node => {
                self.module_method(frame, base, name, arguments, location)
            }
            _ => self.unknown_child(node, Key::Name(name)),
        }
    }
}

fn move_to(value: &mut Value, device: Source) {
    match value {
        Value::Tensor(source, _) => *source = device,
        other if !other.all_sources().is_empty() => *other = Value::structure(device),
        _ => {}
    }
}
