//! accelerate's rule: which modules are units, where their tensors are, and which calls move their arguments.

use std::rc::Rc;

use ruff_python_ast::Expr;
use shardable_analyzer::front_end::Source;
use shardable_analyzer::report::{Location, OriginKind};

use super::nodes::{Key, Kind, Node};
use super::state::{Cuts, Run};
use crate::program::{Attribute, COMPUTED, Class, Member, elements};
use crate::syntax::{last_of, lists, text_of};
use crate::torch;
use crate::value::{Closure, Value, any_of};

/// A path that is longer than this comes from a class that holds itself.
const MAX_LABEL: usize = 500;

/// What torch and transformers give every module or model, and holds no tensor.
const INHERITED: &str =
    "__class__ generation_config gradient_checkpointing name_or_path hf_device_map main_input_name";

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
        let is_model = self.is_model();
        let is_whole = self.is_built_whole(parent, key);
        let is_listed =
            |name: &str| is_whole || matches!(self.cuts, Cuts::AllBut(list) if list.contains(name));
        let (kind, is_unit) = match member {
            Member::Module(class) => (
                Kind::Module(class),
                is_listed(class.name()) || !class.can_be_cut(self.program),
            ),
            Member::Object(class) => (Kind::Module(class), false),
            Member::Composite(name) if around.is_none() && !is_listed(name) => {
                (Kind::CutLayer(name), false)
            }
            Member::Unknown(name, _) => (Kind::Unknown, is_listed(last_of(name))),
            Member::List(members) | Member::Named(_, members) => {
                let has_children = members.iter().any(Member::is_module);
                (
                    Kind::List(members),
                    member.is_module() && !(has_children && member.is_weighted(self.program)),
                )
            }
            Member::Symbol(symbol) => return Value::Symbol(symbol.clone()),
            Member::Method(method) => return Value::Method(parent, *method),
            Member::Closure(code) => {
                let variables = vec![("self", Value::Node(parent))];
                return Value::Closure(Rc::new(Closure {
                    code: *code,
                    variables,
                }));
            }
            Member::Setting => return Value::Setting,
            Member::Own | Member::Unresolved | Member::Change(..) => return Value::Unresolved,
            Member::Tensor => return Value::tensor(Source::HOST),
            Member::Layer { .. }
            | Member::Composite(_)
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
            _ if !is_unit => None,
            _ if is_first => Some(self.main),
            _ if !member.is_weighted(self.program) => self.unit_before(parent, key),
            _ if !is_model => None,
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
            .last();
        // Parameters are placed before children.
        match before.or_else(|| {
            attributes
                .iter()
                .rfind(|it| it.members.contains(&Member::Parameter))
        }) {
            Some(before) => self.last_unit(parent, before.name),
            None => self.nodes[parent].is_first.then_some(self.main),
        }
    }

    fn last_unit(&mut self, node: usize, attribute: &'static str) -> Option<Source> {
        let devices =
            self.attribute_of(node, attribute)
                .parts()
                .into_iter()
                .map(|value| match value {
                    Value::Node(child)
                        if self.nodes[child].device.is_none()
                            && self.nodes[child].label.len() < MAX_LABEL =>
                    {
                        let attributes = self.nodes[child].class()?.attributes(self.program);
                        let last = attributes
                            .iter()
                            .rfind(|it| it.members.iter().any(Member::is_module))?;
                        self.last_unit(child, last.name)
                    }
                    Value::Node(child) => self.nodes[child].device,
                    other => other.all_sources().pop(),
                });
        let devices: Vec<Source> = devices.collect::<Option<_>>()?;
        devices
            .iter()
            .copied()
            .find(|first| devices.iter().all(|it| self.trace.agree(*it, *first)))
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
                match values.is_empty() {
                    true => Value::Setting,
                    false => any_of(&mut self.trace, values),
                }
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
            Kind::Module(_) | Kind::List(_) if name == "_modules" => Value::Node(node),
            Kind::Module(class) if let Some((value, owner)) = class.constant(name) => self
                .program
                .resolve(owner.module, value)
                .map_or(Value::Setting, Value::Symbol),
            Kind::Module(_) if lists(INHERITED, name) => Value::Plain,
            Kind::Module(class) if class.unseen_base().is_none() => match self.computed(node) {
                Some(list) => self.element_of(list, Key::Name(name)),
                // A layer of torch has its sizes.
                None if class.torch_base().is_some() => Value::Setting,
                None => Value::Unresolved,
            },
            Kind::List(_) => self.element_of(node, Key::Name(name)),
            _ if name.contains("weight") || name.contains("bias") => {
                let label = (self.path(node, Key::Name(name)), self.nodes[node].location);
                let device = self.first_device(node);
                Value::tensor(self.trace.add(OriginKind::Weight, label, Some(device), &[]))
            }
            Kind::Layer | Kind::CutLayer(_) => Value::Plain,
            Kind::Module(_) | Kind::Unknown => self.unknown_child(node, Key::Name(name)),
        }
    }

    /// The list of the attributes that a module sets under computed names.
    pub(super) fn computed(&mut self, node: usize) -> Option<usize> {
        let attributes = self.nodes[node].class()?.attributes(self.program);
        attributes.iter().find(|it| it.name == COMPUTED)?;
        match self.attribute_of(node, COMPUTED) {
            Value::Node(list) => Some(list),
            _ => None,
        }
    }

    pub(super) fn is_parameter(&self, node: usize, name: &str) -> bool {
        match self.nodes[node].kind {
            Kind::Module(class) => {
                let mut attributes = class.attributes(self.program).iter();
                class.is_module()
                    && attributes
                        .any(|it| it.name == name && it.members.contains(&Member::Parameter))
            }
            _ => true,
        }
    }

    /// An object that `forward` makes.
    pub(super) fn object(&mut self, class: &'static Class) -> usize {
        self.nodes.push(Node {
            label: class.name().into(),
            ..Node::root(class, false)
        });
        self.nodes.len() - 1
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
        let is_endless = self.nodes[node].label.len() > MAX_LABEL;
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

    /// One element of a list of modules, or one child of another module.
    pub(super) fn element_of(&mut self, node: usize, key: Key) -> Value {
        let name = if let Key::Name(name) = key {
            Some(name)
        } else {
            None
        };
        let members = match (self.nodes[node].kind, name) {
            (Kind::List(members), _) => elements(members, name),
            (Kind::Module(_), Some(name)) => return self.attribute_of(node, name),
            (Kind::Module(class), None) if class.unseen_base().is_none() => {
                let children = |it: &'static Attribute| match &it.members[..] {
                    [Member::List(members)] if it.name == COMPUTED => elements(members, None),
                    members => members.iter().collect(),
                };
                class
                    .attributes(self.program)
                    .iter()
                    .flat_map(children)
                    .filter(|it| it.is_module())
                    .collect()
            }
            _ => return self.unknown_child(node, key),
        };
        let is_first = self.nodes[node].is_first && self.is_first_element(node, key);
        let values: Vec<_> = members
            .into_iter()
            .map(|it| self.member(node, key, it, is_first))
            .collect();
        match values.is_empty() {
            true => Value::Unresolved,
            false => any_of(&mut self.trace, values),
        }
    }

    fn is_first_element(&self, node: usize, key: Key) -> bool {
        match (self.nodes[node].kind, key) {
            (Kind::List([Member::Named(first, _), ..]), Key::Name(name)) => *first == name,
            (Kind::List(_), _) => key == Key::Index(0),
            _ => false,
        }
    }
}
