//! What each expression of `__init__` may be, but for calls.

use ruff_python_ast::{Comprehension, DictItem, Expr};

use super::learner::{Learner, Scope, entry, item, list};
use crate::program::items::{Attribute, Class, Code, Given, Member, Module, Symbol};
use crate::program::members::{entries, extend};
use crate::syntax::{elements_of, last_of, text_of};
use crate::transformers;

impl Learner<'_> {
    /// The value of a global, or of a class's variable.
    fn of_constant(&mut self, module: &'static Module, value: &'static Expr) -> Vec<Member> {
        self.deeper(|this| this.of(&mut Scope::new(module, None), value))
    }

    fn of_symbol(&mut self, symbol: Option<Symbol>) -> Vec<Member> {
        match symbol {
            Some(Symbol::Global(value, module)) => self.of_constant(module, value),
            Some(Symbol::External(path)) if last_of(&path) == "ACT2FN" => {
                list(vec![Member::layer("", false)])
            }
            Some(Symbol::External(path))
                if transformers::is_activation(&path) && last_of(&path) == "ACT2CLS" =>
            {
                list(vec![Member::Symbol(Symbol::External(
                    "torch.nn.Identity".into(),
                ))])
            }
            symbol => Vec::from_iter(symbol.map(Member::Symbol)),
        }
    }

    pub(super) fn of_attribute(&mut self, whole: Vec<Member>, name: &str) -> Vec<Member> {
        let mut members = Vec::new();
        let named = |attributes: &[Attribute]| {
            attributes
                .iter()
                .find(|it| it.name == name)
                .map(|it| it.members.clone())
        };
        for member in whole {
            let found = match member {
                Member::Own if let Some(members) = named(&self.learnt.attributes) => members,
                Member::Own if let Some(method) = self.class.method(name) => {
                    match method.is_decorated("property") {
                        true => self.follow_function(method, vec![Member::Own], &Given::any()),
                        false => vec![Member::Method(method)],
                    }
                }
                Member::Own => self.of_class_variable(self.class, name),
                Member::Setting => vec![Member::Setting],
                Member::Symbol(Symbol::Class(class)) if class.constant(name).is_some() => {
                    self.of_class_variable(class, name)
                }
                Member::Symbol(symbol) => self.of_symbol(self.program.attribute(&symbol, name)),
                Member::Module(class) | Member::Object(class) => {
                    let members = named(class.attributes(self.program)).unwrap_or_default();
                    members.into_iter().filter(Member::is_module).collect()
                }
                Member::List(mut entries) => {
                    entries.retain(|entry| matches!(entry, Member::Named(..)));
                    item(entries, Some(name))
                }
                _ => Vec::new(),
            };
            extend(&mut members, found);
        }
        members
    }

    fn of_class_variable(&mut self, class: &'static Class, name: &str) -> Vec<Member> {
        class.constant(name).map_or(Vec::new(), |(value, owner)| {
            self.of_constant(owner.module, value)
        })
    }

    pub(super) fn of_all(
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

    fn of_loops(
        &mut self,
        scope: &Scope,
        element: &'static Expr,
        loops: &'static [Comprehension],
    ) -> Vec<Member> {
        let scope = &mut scope.clone();
        self.in_loop(|this| {
            loops
                .iter()
                .for_each(|it| this.iterate(scope, &it.target, &it.iter));
            list(this.of(scope, element))
        })
    }

    /// What an expression may be.
    pub(super) fn of(&mut self, scope: &mut Scope, expr: &'static Expr) -> Vec<Member> {
        let members = match expr {
            Expr::Name(name) if let Some(members) = scope.locals.get(name.id.as_str()) => {
                members.clone()
            }
            Expr::Name(_) => self.of_symbol(self.program.resolve(scope.module, expr)),
            Expr::Attribute(it) => {
                let whole = self.of(scope, &it.value);
                self.of_attribute(whole, &it.attr)
            }
            Expr::Call(call) => self.of_call(scope, call),
            Expr::Lambda(it) if let Some(around) = scope.function => {
                vec![Member::Closure(Code::of_lambda(it, around))]
            }
            Expr::If(it) => {
                let flag = scope.flag(&it.test);
                let mut members = self.in_arm(flag == Some(false), |this| this.of(scope, &it.body));
                extend(
                    &mut members,
                    self.in_arm(flag == Some(true), |this| this.of(scope, &it.orelse)),
                );
                members
            }
            Expr::Named(it) => {
                self.assign(scope, &it.target, &it.value);
                self.of(scope, &it.target)
            }
            Expr::Yield(it) => {
                let members = list(self.of_all(scope, it.value.as_deref()));
                extend(&mut scope.returned, members);
                Vec::new()
            }
            Expr::BoolOp(it) => self.of_all(scope, &it.values),
            Expr::BinOp(it) => {
                let mut members = self.of_all(scope, [&*it.left, &*it.right]);
                members.retain(|member| !matches!(member, Member::Symbol(_) | Member::Setting));
                members
            }
            Expr::Starred(it) => item(self.of(scope, &it.value), None),
            Expr::Subscript(it) if it.slice.is_slice_expr() => self.of(scope, &it.value),
            Expr::Subscript(it) => {
                let in_table = |member| match member {
                    Member::Symbol(Symbol::External(path)) if transformers::is_shared(&path) => {
                        Some(Member::Symbol(Symbol::External(
                            format!("{path}.entry").into(),
                        )))
                    }
                    Member::Symbol(_) => None,
                    other => Some(other),
                };
                item(
                    self.of(scope, &it.value)
                        .into_iter()
                        .filter_map(in_table)
                        .collect(),
                    text_of(&it.slice),
                )
            }
            Expr::ListComp(it) => self.of_loops(scope, &it.elt, &it.generators),
            Expr::Generator(it) => self.of_loops(scope, &it.elt, &it.generators),
            Expr::DictComp(it) => self.of_loops(scope, &it.value, &it.generators),
            Expr::Dict(it) => {
                let entry = |item: &'static DictItem| match &item.key {
                    Some(key) => entry(text_of(key), self.of(scope, &item.value)),
                    None => entries(self.of(scope, &item.value)),
                };
                let values: Vec<_> = it.items.iter().map(entry).collect();
                list(self.gather(values))
            }
            // An entry of an `OrderedDict`.
            Expr::Tuple(it)
                if let [name, value] = &it.elts[..]
                    && text_of(name).is_some() =>
            {
                list(entry(text_of(name), self.of(scope, value)))
            }
            _ => {
                let parts = elements_of(expr).unwrap_or_default();
                let values: Vec<_> = parts.iter().map(|part| self.of(scope, part)).collect();
                list(self.gather(values))
            }
        };
        if self.is_in_loop {
            self.note_repeated(&members);
        }
        members
    }
}
