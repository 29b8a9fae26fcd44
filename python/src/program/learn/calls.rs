//! The calls in `__init__`: what each gives, and what it adds to the module.

use ruff_python_ast::{Expr, ExprCall};

use super::learner::{Learner, Scope, buffer, entry, item, list, unknown};
use crate::program::auto::built_by;
use crate::program::items::{Argument, Code, Function, Given, Member, Symbol};
use crate::program::members::{COMPUTED, entries, extend};
use crate::syntax::{lists, name_of, text_of};
use crate::{torch, transformers};

impl Learner<'_> {
    /// Goes through a function, and gives what it may return. `receiver` is its `self` or `cls`, if it is bound.
    pub(super) fn follow_function(
        &mut self,
        function: Function,
        receiver: Vec<Member>,
        given: &Given,
    ) -> Vec<Member> {
        let mut given = given.clone();
        if !receiver.is_empty() && !function.is_decorated("staticmethod") {
            given.positional.insert(
                0,
                Argument {
                    members: receiver,
                    flag: None,
                },
            );
        }
        let code = Code::of_def(function.def, function);
        self.follow(Scope::new(function.module, Some(function)), code, &given)
    }

    fn follow(&mut self, mut scope: Scope, code: Code, given: &Given) -> Vec<Member> {
        self.deeper(|this| {
            if let Some(parameters) = code.parameters {
                this.bind(&mut scope, parameters, given);
            }
            match code.body {
                Ok(body) => this.block(&mut scope, body),
                Err(expr) => return this.of(&mut scope, expr),
            }
            scope.returned
        })
    }

    fn bind(
        &mut self,
        scope: &mut Scope,
        parameters: &'static ruff_python_ast::Parameters,
        given: &Given,
    ) {
        let by_position = parameters.posonlyargs.len() + parameters.args.len();
        for (at, parameter) in parameters.iter_non_variadic_params().enumerate() {
            let name = parameter.name().as_str();
            let position = if at < by_position { at } else { usize::MAX };
            let Argument { mut members, flag } =
                match (given.find(name, position), parameter.default()) {
                    (Some(argument), _) => argument.clone(),
                    (None, Some(default)) => Argument {
                        members: self.of(scope, default),
                        flag: scope.flag(default).filter(|_| !given.is_open),
                    },
                    (None, None) => Argument {
                        members: vec![Member::Setting],
                        flag: None,
                    },
                };
            let annotation = scope.module.annotation(parameter);
            if members.iter().all(|it| *it == Member::Setting)
                && ["nn.Embedding", "nn.Linear"]
                    .iter()
                    .any(|it| annotation.starts_with(it))
            {
                members = vec![Member::layer("", true)];
            }
            scope.locals.insert(name, members);
            scope.flags.extend(flag.map(|flag| (name, flag)));
        }
        if let Some(others) = &parameters.vararg {
            let members = self.gather(
                given
                    .positional
                    .iter()
                    .skip(by_position)
                    .map(|it| it.members.clone()),
            );
            scope.locals.insert(others.name.as_str(), list(members));
        }
        if let Some(others) = &parameters.kwarg {
            let left = given
                .named
                .iter()
                .filter(|(name, _)| !parameters.includes(name));
            let members = self.gather(left.map(|(name, it)| entry(Some(name), it.members.clone())));
            scope.locals.insert(others.name.as_str(), list(members));
        }
    }

    fn given(&mut self, scope: &mut Scope, call: &'static ExprCall) -> Given {
        let mut given = Given::default();
        for expr in &call.arguments.args {
            given.is_open |= expr.is_starred_expr();
            let flag = scope.flag(expr).filter(|_| !given.is_open);
            given.positional.push(Argument {
                members: self.of(scope, expr),
                flag,
            });
        }
        for keyword in &call.arguments.keywords {
            let (members, flag) = (self.of(scope, &keyword.value), scope.flag(&keyword.value));
            if let Some(name) = &keyword.arg {
                given
                    .named
                    .push((name.as_str(), Argument { members, flag }));
                continue;
            }
            given.is_open = true;
            for member in entries(members) {
                if let Member::Named(name, members) = member {
                    given.named.push((
                        name,
                        Argument {
                            members,
                            flag: None,
                        },
                    ));
                }
            }
        }
        given
    }

    pub(super) fn of_call(&mut self, scope: &mut Scope, call: &'static ExprCall) -> Vec<Member> {
        let module = scope.module;
        let auto = module.text(&*call.func).trim_end_matches(".from_config");
        let config = call
            .arguments
            .find_argument_value("config", 0)
            .filter(|_| auto.starts_with("Auto") || auto == "load_backbone");
        match config.and_then(|config| built_by(self.program, self.class, auto, config)) {
            Some(built) if built.is_certain => return vec![Member::Module(built.class)],
            Some(built) => {
                return [vec![Member::Module(built.class)], unknown(module, call)].concat();
            }
            None if auto == "load_backbone" => return unknown(module, call),
            None => {}
        }
        let given = self.given(scope, call);
        let callees = match &*call.func {
            Expr::Attribute(method) => {
                let receiver = self.of(scope, &method.value);
                match self.of_method(scope, method, &receiver, &given, call) {
                    Some(members) => return members,
                    None => self.of_attribute(receiver, &method.attr),
                }
            }
            // A class that was passed in, or chosen in a way that is not followed.
            callee => Some(self.of(scope, callee))
                .filter(|it| it.iter().any(|it| *it != Member::Setting))
                .unwrap_or(vec![Member::Unresolved]),
        };
        self.apply(scope, callees, &given, call)
    }

    pub(super) fn apply(
        &mut self,
        scope: &mut Scope,
        callees: Vec<Member>,
        given: &Given,
        call: &'static ExprCall,
    ) -> Vec<Member> {
        let mut members = Vec::new();
        for callee in callees {
            let made = match callee {
                Member::Symbol(Symbol::Class(class)) if class.is_module() => {
                    vec![Member::Module(class.given(self.program, given.handed_on()))]
                }
                Member::Symbol(Symbol::Class(class)) if class.has_behaviour() => {
                    vec![Member::Object(class.given(self.program, given.handed_on()))]
                }
                Member::Symbol(Symbol::Class(class)) if class.unseen_base().is_some() => {
                    unknown(scope.module, call)
                }
                Member::Symbol(Symbol::Function(function)) => {
                    let class = function
                        .class
                        .filter(|_| function.is_decorated("classmethod"));
                    let receiver = class.map(|class| Member::Symbol(Symbol::Class(class)));
                    self.follow_function(function, Vec::from_iter(receiver), given)
                }
                Member::Symbol(Symbol::External(path)) if path.starts_with("torch.") => {
                    self.of_torch(scope, &path, given, call)
                }
                Member::Symbol(Symbol::External(path)) => {
                    self.of_external(scope, &path, given, call)
                }
                Member::Method(method) => self.follow_function(method, vec![Member::Own], given),
                Member::Closure(code) => {
                    let mut inner = Scope::new(code.around.module, Some(code.around));
                    if scope.function == Some(code.around) {
                        inner.locals = scope.locals.clone();
                    }
                    self.follow(inner, code, given)
                }
                Member::Unresolved => unknown(scope.module, call),
                Member::Setting => vec![Member::Setting],
                _ => Vec::new(),
            };
            extend(&mut members, made);
        }
        members
    }

    /// The name that `setattr` or the like is given, if it is known.
    pub(super) fn key(&self, scope: &Scope, key: &'static Expr) -> Option<&'static str> {
        let own = key.as_attribute_expr().filter(|it| scope.is_own(&it.value));
        text_of(key).or_else(|| text_of(self.class.constant(&own?.attr)?.0))
    }

    /// `None` if the method is to be looked up in its receiver.
    fn of_method(
        &mut self,
        scope: &mut Scope,
        method: &'static ruff_python_ast::ExprAttribute,
        receiver: &[Member],
        given: &Given,
        call: &'static ExprCall,
    ) -> Option<Vec<Member>> {
        let (place, name, args) = (
            &*method.value,
            method.attr.as_str(),
            &call.arguments.args[..],
        );
        let is_super = place
            .as_call_expr()
            .is_some_and(|call| name_of(&call.func) == Some("super"));
        let is_own = is_super || scope.is_own(place);
        let after = scope.function.and_then(|it| it.class).filter(|_| is_super);
        if let Some(method) = self.class.method_after(after, name).filter(|_| is_own) {
            return Some(self.follow_function(method, vec![Member::Own], given));
        }
        let last = given
            .all()
            .last()
            .map_or(Vec::new(), |it| it.members.clone());
        let key = call
            .arguments
            .find_argument_value("name", 0)
            .and_then(|key| self.key(scope, key));
        match name {
            "register_buffer" if is_own => {
                let members = buffer(
                    scope.module,
                    args.get(1),
                    !given.is_off(("persistent", 2, true)),
                );
                match key {
                    Some(name) => self.set(name, members),
                    None => self.set(COMPUTED, list(members)),
                }
            }
            "register_parameter" | "add_module" | "register_module" | "__setattr__"
            | "set_submodule" => {
                self.store_in(scope, place, key, last, &call.func);
            }
            "register_forward_hook" | "register_forward_pre_hook" => {
                self.note_change(scope, &call.func)
            }
            "__init__" if is_super => self.init_of_torch(given),
            "append" | "insert" | "extend" | "update"
                if !matches!(receiver, [Member::Symbol(_)]) =>
            {
                let members = if matches!(name, "extend" | "update") {
                    entries(last)
                } else {
                    last
                };
                // A class that the list has already is repeated.
                self.gather([entries(receiver.to_vec()), members.clone()]);
                if !members.is_empty() {
                    self.store(scope, place, list(members));
                }
            }
            _ => {
                let mut kept = Vec::new();
                for member in receiver {
                    let made = match member {
                        Member::Symbol(Symbol::Class(class))
                            if class.is_module() && transformers::is_loader(name) =>
                        {
                            vec![Member::Module(class)]
                        }
                        Member::Symbol(_) | Member::Own => Vec::new(),
                        Member::List(_) if matches!(name, "get" | "pop") => {
                            let default = given.rest().first();
                            [
                                item(vec![member.clone()], args.first().and_then(text_of)),
                                default,
                            ]
                            .concat()
                        }
                        Member::List(_) if lists("items values children copy", name) => {
                            vec![member.clone()]
                        }
                        Member::Tensor | Member::Parameter | Member::Buffer { .. } => {
                            Vec::from_iter(torch::keeps_tensor(name).then_some(Member::Tensor))
                        }
                        other => Vec::from_iter(torch::returns_module(name).then(|| other.clone())),
                    };
                    extend(&mut kept, made);
                }
                return Some(kept).filter(|kept| !kept.is_empty());
            }
        }
        Some(Vec::new())
    }
}
