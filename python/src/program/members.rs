//! Learns a class's children, parameters and buffers from its `__init__`. Both arms of every branch count.

use std::rc::Rc;

use foldhash::HashMap;
use ruff_python_ast::{Expr, ExprCall, Stmt};
use shardable_analyzer::report::Location;

use crate::program::auto::built_by;
use crate::program::classes::Class;
use crate::program::{Function, Module, Program, Symbol};
use crate::syntax::last_of;
use crate::syntax::{assignment, each_statement, elements_of, lists, name_of, text_of};
use crate::torch::{self, Layer};
use crate::transformers;

/// The name of the attributes that are set under a computed name.
pub(crate) const COMPUTED: &str = "*";
const MAX_CALLS: usize = 6;
const MAX_ALTERNATIVES: usize = 32;

/// One thing that an attribute may hold.
#[derive(Clone, PartialEq)]
pub(crate) enum Member {
    Module(&'static Class),
    /// One of torch's own layers, which has no children.
    Layer {
        /// Its class, or nothing if that is not known.
        name: Rc<str>,
        is_weighted: bool,
    },
    /// A layer under `weight_norm` or the like, with the class that torch then gives it. It has children, so it is cut
    /// unless listed.
    Reparametrised(Rc<str>),
    /// A child whose code cannot be seen, with what made it.
    Unknown(Rc<str>, Location),
    /// A `ModuleList`, a `ModuleDict` or a `Sequential`, with all that it may hold.
    List(Vec<Member>),
    Parameter,
    Buffer {
        is_persistent: bool,
    },
    /// A tensor that is neither a parameter nor a buffer, and so stays on the CPU.
    Tensor,
    /// A class itself, to be called later.
    Maker(Box<Member>),
}

impl Member {
    fn layer(name: &str, is_weighted: bool) -> Self {
        Self::Layer {
            name: name.into(),
            is_weighted,
        }
    }

    pub fn is_module(&self) -> bool {
        match self {
            Self::List(members) => members.iter().any(Self::is_module),
            other => matches!(
                other,
                Self::Module(_) | Self::Layer { .. } | Self::Reparametrised(_) | Self::Unknown(..)
            ),
        }
    }

    pub fn is_weighted(&self, program: &Program) -> bool {
        match self {
            Self::Module(class) => class.is_weighted(program),
            Self::Layer { is_weighted, .. } => *is_weighted,
            Self::List(members) => members.iter().any(|member| member.is_weighted(program)),
            Self::Reparametrised(_) | Self::Unknown(..) | Self::Parameter | Self::Buffer { .. } => {
                true
            }
            Self::Tensor | Self::Maker(_) => false,
        }
    }

    /// A list of single layers is too small to count. A child that cannot be seen may be a whole model.
    pub fn has_stack(&self, program: &Program) -> bool {
        let is_layer =
            |member: &Self| matches!(member, Self::Module(class) if class.can_be_cut(program));
        match self {
            Self::Module(class) => class.has_stack(program),
            Self::List(members) => members
                .iter()
                .any(|member| is_layer(member) || member.has_stack(program)),
            Self::Unknown(..) => true,
            _ => false,
        }
    }
}

pub(crate) struct Attribute {
    pub name: &'static str,
    pub members: Vec<Member>,
}

pub(crate) fn learn(program: &Program, class: &'static Class) -> Vec<Attribute> {
    let mut learner = Learner {
        program,
        class,
        attributes: Vec::new(),
        depth: 0,
        fuel: 200,
    };
    match class.torch_base().map(torch::layer) {
        Some(Layer::Weighted) => ["weight", "bias"]
            .into_iter()
            .for_each(|name| learner.set(name, vec![Member::Parameter])),
        Some(Layer::List) => learner.set(COMPUTED, vec![Member::List(Vec::new())]),
        _ => {}
    }
    if let Some(init) = class.method("__init__") {
        learner.follow(init, HashMap::default());
    }
    learner.attributes
}

struct Learner<'p> {
    program: &'p Program,
    class: &'static Class,
    attributes: Vec<Attribute>,
    depth: usize,
    /// The calls that may still be followed.
    fuel: usize,
}

/// One function's variables.
struct Scope {
    function: Function,
    locals: HashMap<&'static str, Vec<Member>>,
}

fn extend(members: &mut Vec<Member>, more: impl IntoIterator<Item = Member>) {
    for member in more {
        if let Member::List(new) = &member
            && let Some(Member::List(known)) =
                members.iter_mut().find(|it| matches!(it, Member::List(_)))
        {
            extend(known, new.clone());
        } else if !members.contains(&member) && members.len() < MAX_ALTERNATIVES {
            members.push(member);
        }
    }
}

/// What the lists among these hold, and the others themselves.
fn flattened(members: Vec<Member>) -> Vec<Member> {
    let mut flat = Vec::new();
    for member in members {
        extend(
            &mut flat,
            if let Member::List(inner) = member {
                inner
            } else {
                vec![member]
            },
        );
    }
    flat
}

/// A buffer's member. A non-persistent scalar gets none: left on the CPU, it mixes with any device.
fn buffer(module: &Module, value: Option<&Expr>, is_persistent: bool) -> Vec<Member> {
    let made = value
        .and_then(Expr::as_call_expr)
        .filter(|call| module.text(&*call.func) == "torch.tensor");
    let is_number = |it: &Expr| matches!(it, Expr::NumberLiteral(_) | Expr::BinOp(_));
    match made.and_then(|call| call.arguments.args.first()) {
        Some(first) if is_number(first) && !is_persistent && !module.text(first).contains('[') => {
            Vec::new()
        }
        _ => vec![Member::Buffer { is_persistent }],
    }
}

fn own_attribute(expr: &'static Expr) -> Option<&'static str> {
    expr.as_attribute_expr()
        .filter(|it| name_of(&it.value) == Some("self"))
        .map(|it| it.attr.as_str())
}

impl Learner<'_> {
    fn set(&mut self, name: &'static str, members: Vec<Member>) {
        match self
            .attributes
            .iter_mut()
            .find(|attribute| attribute.name == name)
        {
            Some(attribute) => extend(&mut attribute.members, members),
            None if members.is_empty() => {}
            None => self.attributes.push(Attribute { name, members }),
        }
    }

    /// Goes through a function, and gives what it may return.
    fn follow(
        &mut self,
        function: Function,
        mut locals: HashMap<&'static str, Vec<Member>>,
    ) -> Vec<Member> {
        if self.depth == MAX_CALLS || self.fuel == 0 {
            return vec![Member::Unknown(
                function.def.name.as_str().into(),
                function.module.location(&function.def.name),
            )];
        }
        (self.depth, self.fuel) = (self.depth + 1, self.fuel - 1);
        for parameter in function.def.parameters.iter_non_variadic_params() {
            let annotation = parameter
                .annotation()
                .map_or("", |it| function.module.text(it));
            let default = parameter
                .default()
                .map(|it| self.of_global(function.module, it))
                .unwrap_or_default();
            let given = locals.entry(parameter.name().as_str()).or_insert(default);
            if given.is_empty()
                && ["nn.Embedding", "nn.Linear", "nn.Module"]
                    .iter()
                    .any(|it| annotation.starts_with(it))
            {
                given.push(Member::layer("", true));
            }
        }
        let (mut scope, mut returned) = (Scope { function, locals }, Vec::new());
        each_statement(
            &function.def.body,
            &mut |stmt| match (stmt, assignment(stmt)) {
                (_, Some((targets, value))) => {
                    let members = self.of(&mut scope, value);
                    targets
                        .iter()
                        .for_each(|target| self.store(&mut scope, target, members.clone()));
                }
                (Stmt::AugAssign(it), _) => {
                    let members = self.of(&mut scope, &it.value);
                    self.store(&mut scope, &it.target, members);
                }
                (Stmt::Expr(it), _) => drop(self.of(&mut scope, &it.value)),
                (Stmt::Return(it), _) => extend(
                    &mut returned,
                    it.value.iter().flat_map(|value| self.of(&mut scope, value)),
                ),
                _ => {}
            },
        );
        self.depth -= 1;
        returned
    }

    fn store(&mut self, scope: &mut Scope, target: &'static Expr, members: Vec<Member>) {
        match target {
            _ if members.is_empty() => {}
            Expr::Name(name) if name.id == "self" => self.set(COMPUTED, members),
            Expr::Name(name) => extend(scope.locals.entry(name.id.as_str()).or_default(), members),
            Expr::Subscript(it) => self.store(scope, &it.value, vec![Member::List(members)]),
            // Which element is which is not followed, so only a module is taken to come first.
            Expr::Tuple(it) => {
                let (modules, others) = flattened(members).into_iter().partition(Member::is_module);
                it.elts
                    .first()
                    .into_iter()
                    .for_each(|first| self.store(scope, first, Vec::clone(&modules)));
                it.elts
                    .iter()
                    .for_each(|target| self.store(scope, target, Vec::clone(&others)));
            }
            _ => own_attribute(target)
                .into_iter()
                .for_each(|name| self.set(name, members.clone())),
        }
    }

    fn of_global(&mut self, module: &'static Module, expr: &'static Expr) -> Vec<Member> {
        let made = match self.program.resolve(module, expr) {
            Some(Symbol::Class(class)) if class.is_module() => Member::Module(class),
            Some(Symbol::External(path)) if torch::is_module(&path) => {
                match torch::layer(last_of(&path)) {
                    Layer::List => return Vec::new(),
                    layer => Member::layer(last_of(&path), layer == Layer::Weighted),
                }
            }
            // A table of classes.
            Some(Symbol::Global(Expr::Dict(table), module)) if self.depth < MAX_CALLS => {
                self.depth += 1;
                let makers = table
                    .iter_values()
                    .flat_map(|value| self.of_global(module, value))
                    .collect();
                self.depth -= 1;
                return vec![Member::List(makers)];
            }
            Some(Symbol::External(path)) if transformers::is_activation(last_of(&path)) => {
                return vec![Member::List(vec![Member::layer("", false)])];
            }
            _ => return Vec::new(),
        };
        vec![Member::Maker(Box::new(made))]
    }

    fn of_all(
        &mut self,
        scope: &mut Scope,
        exprs: impl IntoIterator<Item = &'static Expr>,
    ) -> Vec<Member> {
        let mut members = Vec::new();
        exprs
            .into_iter()
            .for_each(|expr| extend(&mut members, self.of(scope, expr)));
        members
    }

    /// What an expression may be.
    fn of(&mut self, scope: &mut Scope, expr: &'static Expr) -> Vec<Member> {
        let list = |members: Vec<Member>| {
            if members.is_empty() {
                members
            } else {
                vec![Member::List(members)]
            }
        };
        match expr {
            Expr::Name(name) if let Some(members) = scope.locals.get(name.id.as_str()) => {
                members.clone()
            }
            _ if let Some(name) = own_attribute(expr) => {
                match self.attributes.iter().find(|it| it.name == name) {
                    Some(attribute) => attribute.members.clone(),
                    None => self
                        .class
                        .constant(name)
                        .map_or(Vec::new(), |(value, class)| {
                            self.of_global(class.module, value)
                        }),
                }
            }
            Expr::Attribute(it)
                if name_of(&it.value).is_some_and(|name| scope.locals.contains_key(name)) =>
            {
                Vec::new()
            }
            Expr::Name(_) | Expr::Attribute(_) => self.of_global(scope.function.module, expr),
            Expr::Call(call) => self.of_call(scope, call),
            Expr::If(it) => self.of_all(scope, [&*it.body, &*it.orelse]),
            Expr::BoolOp(it) => self.of_all(scope, &it.values),
            Expr::BinOp(it) => self.of_all(scope, [&*it.left, &*it.right]),
            Expr::Starred(it) => flattened(self.of(scope, &it.value)),
            Expr::Subscript(it) => flattened(self.of(scope, &it.value)),
            Expr::ListComp(it) => list(self.of(scope, &it.elt)),
            Expr::Generator(it) => list(self.of(scope, &it.elt)),
            Expr::DictComp(it) => list(self.of(scope, &it.value)),
            Expr::Dict(it) => list(self.of_all(scope, it.iter_values())),
            _ => list(self.of_all(scope, elements_of(expr).unwrap_or_default())),
        }
    }

    fn follow_call(
        &mut self,
        scope: &mut Scope,
        function: Function,
        call: &'static ExprCall,
    ) -> Vec<Member> {
        let names = function
            .def
            .parameters
            .iter_non_variadic_params()
            .map(|it| it.name().as_str());
        let positional = call
            .arguments
            .args
            .iter()
            .filter(|it| name_of(it) != Some("self"));
        let named = call
            .arguments
            .keywords
            .iter()
            .filter_map(|it| Some((it.arg.as_deref()?, &it.value)));
        let given = names
            .filter(|name| !["self", "cls"].contains(name))
            .zip(positional)
            .chain(named);
        let locals = given
            .map(|(name, value)| (name, self.of(scope, value)))
            .collect();
        self.follow(function, locals)
    }

    fn of_call(&mut self, scope: &mut Scope, call: &'static ExprCall) -> Vec<Member> {
        let (module, args) = (scope.function.module, &call.arguments.args[..]);
        let unknown = || {
            vec![Member::Unknown(
                module.text(&*call.func).into(),
                module.location(call),
            )]
        };
        let auto = module.text(&*call.func).trim_end_matches(".from_config");
        let config = call
            .arguments
            .find_argument_value("config", 0)
            .filter(|_| auto.starts_with("Auto") || auto == "load_backbone");
        match config.and_then(|config| built_by(self.program, self.class, auto, config)) {
            Some(built) if built.is_certain => return vec![Member::Module(built.class)],
            Some(built) => return [vec![Member::Module(built.class)], unknown()].concat(),
            None if auto == "load_backbone" => return unknown(),
            None => {}
        }
        if let Expr::Attribute(method) = &*call.func
            && let Some(members) = self.of_method(scope, &method.value, method.attr.as_str(), call)
        {
            return members;
        }
        let made = self
            .of(scope, &call.func)
            .into_iter()
            .filter_map(|member| match member {
                Member::Maker(made) => Some(*made),
                _ => None,
            });
        let made: Vec<Member> = made.collect();
        let is_local = name_of(&call.func).is_some_and(|name| scope.locals.contains_key(name));
        let path = match self.program.resolve(module, &call.func) {
            _ if !made.is_empty() => return made,
            // A class that was passed in, or chosen in a way that is not followed.
            _ if is_local || call.func.is_subscript_expr() => return unknown(),
            Some(Symbol::Function(function)) => return self.follow_call(scope, function, call),
            Some(Symbol::External(path)) => path,
            _ => return Vec::new(),
        };
        let is_false = |name| {
            call.arguments
                .find_keyword(name)
                .is_some_and(|it| module.text(&it.value) == "False")
        };
        match (path.starts_with("torch."), last_of(&path)) {
            (true, "Parameter") => vec![Member::Parameter],
            (true, "Buffer") => buffer(module, args.first(), !is_false("persistent")),
            (true, _) if torch::is_module(&path) => {
                vec![Member::List(flattened(self.of_all(scope, args)))]
            }
            (_, name) if lists("deepcopy copy partial list tuple", name) => {
                self.of_all(scope, args.first())
            }
            (_, "weight_norm" | "spectral_norm") => {
                let renamed = |layer| match layer {
                    Member::Layer { name, .. } => Some(format!("Parametrized{name}")),
                    Member::Module(class) => Some(format!("Parametrized{}", class.name())),
                    _ => None,
                };
                let name = self
                    .of_all(scope, args.first())
                    .into_iter()
                    .find_map(renamed);
                vec![Member::Reparametrised(name.unwrap_or_default().into())]
            }
            (_, "OrderedDict" | "dict") => {
                vec![Member::List(flattened(flattened(self.of_all(scope, args))))]
            }
            (true, name) if torch::makes_tensor(name) => vec![Member::Tensor],
            (false, "setattr") if let [_, name, value] = args => self.register(scope, name, value),
            (false, name) if transformers::is_activation(name) => {
                vec![Member::layer("", false)]
            }
            (false, name) if transformers::is_layer(name) => {
                vec![Member::layer(name, true)]
            }
            (false, _) if transformers::makes_model(&path) => unknown(),
            _ => Vec::new(),
        }
    }

    /// `setattr`, `add_module` and the like.
    fn register(
        &mut self,
        scope: &mut Scope,
        name: &'static Expr,
        value: &'static Expr,
    ) -> Vec<Member> {
        let members = self.of(scope, value);
        match text_of(name).or_else(|| text_of(self.class.constant(own_attribute(name)?)?.0)) {
            Some(name) => self.set(name, members),
            None if members.is_empty() => {}
            None => self.set(COMPUTED, vec![Member::List(members)]),
        }
        Vec::new()
    }

    /// `None` if the receiver is not `self`, a base, or something that is being built.
    fn of_method(
        &mut self,
        scope: &mut Scope,
        receiver: &'static Expr,
        name: &str,
        call: &'static ExprCall,
    ) -> Option<Vec<Member>> {
        let args = &call.arguments.args[..];
        let is_self = name_of(receiver) == Some("self");
        let is_super = receiver
            .as_call_expr()
            .is_some_and(|call| name_of(&call.func) == Some("super"));
        let after = scope.function.class.filter(|_| is_super);
        if let Some(method) = self
            .class
            .method_after(after, name)
            .filter(|_| is_self || is_super)
        {
            return Some(self.follow_call(scope, method, call));
        }
        match (name, args) {
            ("register_buffer", [key, ..]) if is_self => {
                let persistent = call.arguments.find_argument_value("persistent", 2);
                let is_persistent =
                    persistent.is_none_or(|it| scope.function.module.text(it) != "False");
                self.set(
                    text_of(key).unwrap_or(COMPUTED),
                    buffer(scope.function.module, args.get(1), is_persistent),
                );
            }
            ("register_parameter" | "add_module" | "register_module", [key, value]) if is_self => {
                self.register(scope, key, value);
            }
            ("__init__", _)
                if is_super && self.class.torch_base().map(torch::layer) == Some(Layer::List) =>
            {
                let members = flattened(self.of_all(scope, args));
                self.set(COMPUTED, vec![Member::List(members)]);
            }
            ("append" | "insert" | "add_module" | "extend" | "update", [.., last]) => {
                let members = self.of(scope, last);
                let members = if matches!(name, "extend" | "update") {
                    flattened(members)
                } else {
                    members
                };
                if !members.is_empty() {
                    self.store(scope, receiver, vec![Member::List(members)]);
                }
            }
            _ => {
                let is_loader = lists("from_config _from_config from_pretrained", name);
                let kept =
                    self.of(scope, receiver)
                        .into_iter()
                        .filter_map(|member| match member {
                            Member::Maker(made) => is_loader.then_some(*made),
                            Member::List(mut inner) if name == "get" => inner.pop(),
                            Member::Tensor | Member::Parameter | Member::Buffer { .. } => {
                                torch::keeps_tensor(name).then_some(Member::Tensor)
                            }
                            other => lists("to float half eval train requires_grad_", name)
                                .then_some(other),
                        });
                return Some(kept.collect::<Vec<_>>()).filter(|kept| !kept.is_empty());
            }
        }
        Some(Vec::new())
    }
}
