//! accelerate's rule: which modules are units, where their tensors are, and which calls move their arguments.

use std::rc::Rc;

use ruff_python_ast::Expr;
use shardable_analyzer::front_end::Source;
use shardable_analyzer::report::{Location, OriginKind};

use super::calls::Arguments;
use super::{Cuts, Frame, Run};
use crate::program::classes::Class;
use crate::program::members::{Attribute, COMPUTED, Member};
use crate::syntax::text_of;
use crate::torch;
use crate::value::{Value, any_of};

/// Tells a part of a value from its other parts.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Key {
    Name(&'static str),
    Index(i64),
    /// One that was chosen by something unknown, and so differs from all others.
    Any(usize),
}

#[derive(Clone, Copy)]
enum Kind {
    Module(&'static Class),
    Layer,
    /// A layer with no hook.
    CutLayer,
    Unknown,
    List(&'static [Member]),
}

/// One module of the model that is being followed.
pub(super) struct Node {
    kind: Kind,
    /// Its path from the root.
    pub label: Rc<str>,
    pub location: Location,
    /// Its device, if it is a unit or is inside one.
    pub device: Option<Source>,
    /// Whether the model's first unit is in it.
    is_first: bool,
}

impl Node {
    pub fn root(class: &'static Class, is_first: bool) -> Self {
        Self {
            kind: Kind::Module(class),
            label: "".into(),
            location: class.location(),
            device: None,
            is_first,
        }
    }

    pub fn class(&self) -> Option<&'static Class> {
        match self.kind {
            Kind::Module(class) => Some(class),
            _ => None,
        }
    }

    pub fn is_unknown(&self) -> bool {
        matches!(self.kind, Kind::Unknown)
    }

    pub fn is_list(&self) -> bool {
        matches!(self.kind, Kind::List(_))
    }
}

impl Run<'_> {
    /// The same source for the same part of `whole`, on a device of its own.
    pub(super) fn part(&mut self, whole: Source, key: Key, label: (Rc<str>, Location)) -> Source {
        let trace = &mut self.trace;
        *self
            .parts
            .entry((whole, key))
            .or_insert_with(|| trace.add(OriginKind::Output, label, None, &[whole]))
    }

    pub(super) fn path(&self, parent: usize, key: Key) -> Rc<str> {
        match (&*self.nodes[parent].label, key) {
            ("", Key::Name(name)) => name.into(),
            (path, Key::Name(name)) => format!("{path}.{name}").into(),
            (path, _) => format!("{path}[_]").into(),
        }
    }

    /// The attribute that has a module's first unit. Parameters are placed before children.
    fn first_attribute(&self, class: &'static Class) -> Option<&'static Attribute> {
        let all = || class.attributes(self.program).iter();
        let is_child = |member: &Member| member.is_module() && member.is_weighted(self.program);
        all()
            .find(|it| it.members.contains(&Member::Parameter))
            .or_else(|| all().find(|it| it.members.iter().any(is_child)))
    }

    fn member(
        &mut self,
        parent: usize,
        key: Key,
        member: &'static Member,
        is_first: bool,
    ) -> Value {
        let member = self.as_built(parent, key).unwrap_or(member);
        let id = (parent, key, std::ptr::from_ref(member).addr());
        let Node {
            device: around,
            location,
            ..
        } = self.nodes[parent];
        let is_tensor = matches!(member, Member::Parameter | Member::Buffer { .. });
        if let Some(&known) = self.children.get(&id) {
            return self.nodes[known]
                .device
                .filter(|_| is_tensor)
                .map_or(Value::Node(known), Value::tensor);
        }
        let is_model = matches!(self.cuts, Cuts::AllBut(_));
        let is_whole = self.is_built_whole(parent, key);
        let is_listed =
            |name: &str| is_whole || matches!(self.cuts, Cuts::AllBut(list) if list.contains(name));
        let (kind, is_unit) = match member {
            Member::Module(class) => (
                Kind::Module(class),
                is_listed(class.name()) || !class.can_be_cut(self.program),
            ),
            Member::Reparametrised(name) if around.is_none() && !is_listed(name) => {
                (Kind::CutLayer, false)
            }
            Member::Unknown(..) => (Kind::Unknown, false),
            Member::List(members) => (Kind::List(members), false),
            Member::Maker(_) => return Value::Plain,
            Member::Tensor => return Value::tensor(Source::HOST),
            Member::Layer { .. }
            | Member::Reparametrised(_)
            | Member::Parameter
            | Member::Buffer { .. } => (Kind::Layer, true),
        };
        let label = self.path(parent, key);
        let beside = match member {
            _ if around.is_some() => around,
            Member::Buffer { .. } if parent == 0 && is_model => Some(self.main),
            _ if self.built.is_some() => None,
            // A cut module's buffers get no place.
            Member::Buffer {
                is_persistent: false,
            } => Some(Source::HOST),
            _ if !is_unit || !is_model => None,
            _ if is_first => Some(self.main),
            _ if !member.is_weighted(self.program) => self.unit_before(parent, key),
            _ => self.tied_device(&label),
        };
        let origin = if is_tensor {
            OriginKind::Parameter
        } else {
            OriginKind::Child
        };
        let device = (is_unit || around.is_some()).then(|| {
            self.trace
                .add(origin, (label.clone(), location), beside, &[])
        });
        let location = if let Kind::Module(class) = kind {
            class.location()
        } else {
            location
        };
        self.children.insert(id, self.nodes.len());
        self.nodes.push(Node {
            kind,
            label,
            location,
            device,
            is_first,
        });
        device
            .filter(|_| is_tensor)
            .map_or(Value::Node(self.nodes.len() - 1), Value::tensor)
    }

    /// A child with no weights goes with the unit that was registered before it.
    fn unit_before(&mut self, parent: usize, key: Key) -> Option<Source> {
        let attributes = self.nodes[parent].class()?.attributes(self.program);
        let earlier = attributes.iter().take_while(|it| Key::Name(it.name) != key);
        let before = earlier
            .filter(|it| it.members.iter().any(Member::is_module))
            .last()?;
        match self.attribute_of(parent, before.name) {
            Value::Node(node) => self.nodes[node].device,
            _ => None,
        }
    }

    /// The device of the weight to which the root ties one of this unit's, if its config ties by default.
    fn tied_device(&mut self, unit: &str) -> Option<Source> {
        let root = self.nodes[0].class()?;
        let ties = root.constant("_tied_weights_keys")?.0.as_dict_expr()?;
        let is_in_unit = |key: &str| {
            key.strip_prefix(unit)
                .is_some_and(|rest| rest.starts_with('.'))
        };
        let tie = ties.items.iter().find(|tie| {
            let [key, source] = [tie.key.as_ref(), Some(&tie.value)].map(|it| it.and_then(text_of));
            key.is_some_and(|key| is_in_unit(key) && key.ends_with("weight"))
                && source.is_some_and(|it| !is_in_unit(it))
        })?;
        if !self.ties_by_default(root) || self.stack.contains(&0) {
            return None;
        }
        // Ties may go in a circle.
        self.stack.push(0);
        let step = |value, name| {
            if let Value::Node(node) = value {
                self.attribute_of(node, name)
            } else {
                Value::Plain
            }
        };
        let weight = text_of(&tie.value)
            .unwrap_or_default()
            .split('.')
            .fold(Value::Node(0), step);
        self.stack.pop();
        weight.all_sources().pop()
    }

    fn ties_by_default(&self, root: &'static Class) -> bool {
        let default = root
            .config(self.program)
            .and_then(|config| config.constant("tie_word_embeddings"));
        matches!(default, Some((Expr::BooleanLiteral(it), _)) if it.value)
    }

    pub(super) fn attribute_of(&mut self, node: usize, name: &'static str) -> Value {
        if let Some(value) = self.stored.get(&(node, name)) {
            return value.clone();
        }
        let Node { kind, is_first, .. } = self.nodes[node];
        match kind {
            Kind::Module(class)
                if let Some(attribute) = class
                    .attributes(self.program)
                    .iter()
                    .find(|it| it.name == name) =>
            {
                let is_first = is_first
                    && self
                        .first_attribute(class)
                        .is_some_and(|first| first.name == name);
                let values: Vec<_> = attribute
                    .members
                    .iter()
                    .map(|it| self.member(node, Key::Name(name), it, is_first))
                    .collect();
                any_of(&mut self.trace, values)
            }
            Kind::Module(class) if let Some(method) = class.method(name) => {
                Value::Method(node, method)
            }
            Kind::Module(class)
                if let Some(text) = class.constant(name).and_then(|(value, _)| text_of(value)) =>
            {
                Value::Text(text)
            }
            _ if name == "device" => Value::Device(self.first_device(node)),
            _ if torch::is_description(name) => Value::Plain,
            Kind::Module(class) if name == "base_model" && class.is_model() => {
                match class
                    .constant("base_model_prefix")
                    .and_then(|(value, _)| text_of(value))
                {
                    Some(prefix)
                        if class
                            .attributes(self.program)
                            .iter()
                            .any(|it| it.name == prefix) =>
                    {
                        self.attribute_of(node, prefix)
                    }
                    _ => Value::Node(node),
                }
            }
            Kind::Module(class) if class.unseen_base().is_none() => Value::Plain,
            Kind::List(_) => self.element_of(node, Key::Name(name)),
            _ if name.contains("weight") || name.contains("bias") => {
                let label = (self.path(node, Key::Name(name)), self.nodes[node].location);
                let device = self.first_device(node);
                Value::tensor(self.trace.add(OriginKind::Weight, label, Some(device), &[]))
            }
            Kind::Layer | Kind::CutLayer => Value::Plain,
            Kind::Module(_) | Kind::Unknown => self.unknown_child(node, Key::Name(name)),
        }
    }

    pub(super) fn unknown_child(&mut self, parent: usize, key: Key) -> Value {
        let (id, next) = ((parent, key, 0), self.nodes.len());
        if !self.children.contains_key(&id) {
            let Node {
                device, location, ..
            } = self.nodes[parent];
            self.nodes.push(Node {
                kind: Kind::Unknown,
                label: self.path(parent, key),
                location,
                device,
                is_first: false,
            });
        }
        Value::Node(*self.children.entry(id).or_insert(next))
    }

    /// The device of a module's first parameter.
    pub(super) fn first_device(&mut self, node: usize) -> Source {
        let Node {
            device,
            is_first,
            location,
            ..
        } = self.nodes[node];
        if let Some(device) = device.or(is_first.then_some(self.main)) {
            return device;
        }
        let first = self.nodes[node]
            .class()
            .and_then(|class| self.first_attribute(class));
        let is_endless = self.nodes[node].label.len() > 500;
        match first
            .filter(|_| !is_endless)
            .map(|first| self.attribute_of(node, first.name))
        {
            Some(Value::Node(child)) => self.first_device(child),
            Some(Value::Tensor(source, _)) => source,
            _ => self.part(
                self.main,
                Key::Any(usize::MAX - node),
                (self.nodes[node].label.clone(), location),
            ),
        }
    }

    /// One element of a list of modules.
    pub(super) fn element_of(&mut self, node: usize, key: Key) -> Value {
        let kind = self.nodes[node].kind;
        match kind {
            Kind::List(members) => {
                let is_first = self.nodes[node].is_first && key == Key::Index(0);
                let values: Vec<_> = members
                    .iter()
                    .map(|it| self.member(node, key, it, is_first))
                    .collect();
                any_of(&mut self.trace, values)
            }
            Kind::Module(_) if let Value::Node(list) = self.attribute_of(node, COMPUTED) => {
                self.element_of(list, key)
            }
            _ => self.unknown_child(node, key),
        }
    }

    /// Calls a module. Only a unit has a hook, which moves the arguments to it.
    pub(super) fn call_module(
        &mut self,
        frame: &Frame,
        node: usize,
        arguments: Arguments,
        location: Location,
    ) -> Value {
        let Node { kind, device, .. } = self.nodes[node];
        let forward = self.nodes[node]
            .class()
            .and_then(|class| class.method("forward"));
        if let (None, Some(forward), Cuts::AllBut(_)) = (device, forward, self.cuts) {
            return self.enter(forward, Some(node), arguments, (node, "forward"), None);
        }
        if let Kind::CutLayer = kind {
            let mut arguments = Arguments::of(arguments.all().map(|operand| operand.value.clone()));
            arguments
                .positional
                .extend(Arguments::of([self.attribute_of(node, "weight")]).positional);
            return self.call_value(
                frame,
                Value::Kernel("a layer that is cut"),
                arguments,
                location,
            );
        }
        // The hook moves tensors, but a device that is passed in still names the caller's.
        let is_told_device = arguments
            .all()
            .any(|operand| matches!(operand.value, Value::Device(_)));
        if let (Some(device), Some(forward), true) = (device, forward, is_told_device) {
            let mut arguments = arguments;
            for operand in arguments
                .positional
                .iter_mut()
                .chain(arguments.named.iter_mut().map(|(_, it)| it))
            {
                match &mut operand.value {
                    Value::Tensor(source, _) => *source = device,
                    other if !other.all_sources().is_empty() => *other = Value::structure(device),
                    _ => {}
                }
            }
            return self.enter(forward, Some(node), arguments, (node, "forward"), None);
        }
        let is_sequence = self.nodes[node].is_list()
            || self.nodes[node]
                .class()
                .is_some_and(|it| it.torch_base() == Some("Sequential"));
        if is_sequence && device.is_none() && forward.is_none() && self.stack.len() < 40 {
            self.stack.push(node + 1);
            let mut value = arguments
                .positional
                .first()
                .map_or(Value::Plain, |it| it.value.clone());
            for turn in 0..2 {
                let element = self.element_of(node, Key::Any(turn));
                value = self.call_value(frame, element, Arguments::of([value]), location);
            }
            self.stack.pop();
            return value;
        }
        let label = (self.nodes[node].label.clone(), location);
        let beside = device.unwrap_or_else(|| {
            self.part(self.main, Key::Any(usize::MAX / 2 - node), label.clone())
        });
        let output = self.trace.add(
            OriginKind::Output,
            label,
            Some(beside),
            &arguments.sources(),
        );
        match (kind, device) {
            (Kind::Layer, _) => Value::tensor(output),
            (_, Some(_)) => Value::structure(output),
            _ => Value::Mixed(output),
        }
    }
}
