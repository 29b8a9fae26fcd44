//! Learns a class's children, parameters and buffers from its `__init__`. Both arms of every branch count.
//!
//! Nothing here has to be complete: an attribute of which too little is learnt is reported when `forward` uses it.

mod calls;
mod given;
mod library;

use foldhash::HashMap;
use ruff_python_ast::{Comprehension, Expr, Stmt, UnaryOp};

pub(crate) use self::given::Given;
use crate::program::classes::Class;
use crate::program::members::{
    Attribute, COMPUTED, Code, Member, drop_settings, elements, entries, extend,
};
use crate::program::{Function, Module, Program, Symbol};
use crate::syntax::{assignment, blocks_of, brief, elements_of, last_of, name_of, text_of};
use crate::torch::{self, Layer};
use crate::transformers;

const MAX_CALLS: usize = 8;

#[derive(Default, PartialEq)]
pub(crate) struct Learnt {
    pub attributes: Vec<Attribute>,
    /// The classes of which it has many instances.
    pub repeated: Vec<&'static Class>,
}

/// What `__init__` makes of these arguments, or of any.
pub(crate) fn learn(program: &Program, class: &'static Class, given: Option<&Given>) -> Learnt {
    let mut learner = Learner {
        program,
        class,
        learnt: Learnt::default(),
        depth: 0,
        fuel: 400,
        is_in_loop: false,
        is_switched_off: false,
    };
    match class.torch_base().map(torch::layer) {
        Some(Layer::Weighted) => ["weight", "bias"]
            .into_iter()
            .for_each(|name| learner.set(name, vec![Member::Parameter])),
        Some(Layer::List) => learner.set(COMPUTED, vec![Member::List(Vec::new())]),
        Some(Layer::Composite) => {
            let base = Member::Unknown(
                class.torch_base().unwrap_or_default().into(),
                class.location(),
            );
            learner.set(COMPUTED, vec![Member::List(vec![base])]);
        }
        _ => {}
    }
    let any = Given::any();
    match class.method("__init__") {
        Some(init) => drop(learner.follow_function(init, vec![Member::Own], given.unwrap_or(&any))),
        None => learner.init_of_torch(given.unwrap_or(&any)),
    }
    learner
        .learnt
        .attributes
        .iter_mut()
        .for_each(|it| drop_settings(&mut it.members));
    learner.learnt
}

struct Learner<'p> {
    program: &'p Program,
    class: &'static Class,
    learnt: Learnt,
    depth: usize,
    /// The calls that may still be followed.
    fuel: usize,
    is_in_loop: bool,
    /// In a branch that an argument such as `affine=False` rules out. Its parameters do not count, but its children
    /// do, since `forward` is followed into both arms.
    is_switched_off: bool,
}

/// One function's variables.
#[derive(Clone)]
struct Scope {
    module: &'static Module,
    /// `None` for the value of a global or of a class's variable.
    function: Option<Function>,
    locals: HashMap<&'static str, Vec<Member>>,
    /// The parameters that are known to be true or false.
    flags: HashMap<&'static str, bool>,
    returned: Vec<Member>,
}

impl Scope {
    fn new(module: &'static Module, function: Option<Function>) -> Self {
        Self {
            module,
            function,
            locals: HashMap::default(),
            flags: HashMap::default(),
            returned: Vec::new(),
        }
    }

    fn flag(&self, expr: &Expr) -> Option<bool> {
        match expr {
            Expr::BooleanLiteral(it) => Some(it.value),
            Expr::UnaryOp(it) if it.op == UnaryOp::Not => self.flag(&it.operand).map(|it| !it),
            _ => self.flags.get(name_of(expr)?).copied(),
        }
    }

    fn is_own(&self, expr: &Expr) -> bool {
        name_of(expr)
            .and_then(|name| self.locals.get(name))
            .is_some_and(|it| it.contains(&Member::Own))
    }
}

fn list(members: Vec<Member>) -> Vec<Member> {
    Vec::from_iter((!members.is_empty()).then_some(Member::List(members)))
}

/// An entry of a dict.
fn entry(name: Option<&'static str>, members: Vec<Member>) -> Vec<Member> {
    match name {
        Some(name) if !members.is_empty() => vec![Member::Named(name, members)],
        _ => members,
    }
}

/// What these give for a name, or for any key.
fn item(members: Vec<Member>, name: Option<&str>) -> Vec<Member> {
    let mut found = Vec::new();
    extend(
        &mut found,
        elements(&entries(members), name).into_iter().cloned(),
    );
    found
}

impl Learner<'_> {
    fn set(&mut self, name: &'static str, mut members: Vec<Member>) {
        members.retain(|member| *member != Member::Own);
        match self
            .learnt
            .attributes
            .iter_mut()
            .find(|attribute| attribute.name == name)
        {
            Some(attribute) => extend(&mut attribute.members, members),
            None => self.learnt.attributes.push(Attribute { name, members }),
        }
    }

    fn note_change(&mut self, scope: &Scope, at: &'static Expr) {
        let change = Member::Change(
            brief(scope.module.text(at)).into(),
            scope.module.location(at),
        );
        self.set("", vec![change]);
    }

    fn note_repeated(&mut self, members: &[Member]) {
        for member in members {
            if let Member::Module(class) = member
                && !self.learnt.repeated.contains(class)
            {
                self.learnt.repeated.push(class);
            }
        }
    }

    fn in_loop<T>(&mut self, body: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.is_in_loop, true);
        let result = body(self);
        self.is_in_loop = outer;
        result
    }

    fn in_arm<T>(&mut self, is_ruled_out: bool, body: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.is_switched_off;
        self.is_switched_off |= is_ruled_out;
        let result = body(self);
        self.is_switched_off = outer;
        result
    }

    fn block(&mut self, scope: &mut Scope, body: &'static [Stmt]) {
        body.iter().for_each(|stmt| self.statement(scope, stmt));
    }

    fn statement(&mut self, scope: &mut Scope, stmt: &'static Stmt) {
        match stmt {
            _ if let Some((targets, value)) = assignment(stmt) => {
                targets
                    .iter()
                    .for_each(|target| self.assign(scope, target, value));
            }
            Stmt::AugAssign(it) => self.assign(scope, &it.target, &it.value),
            Stmt::Expr(it) => drop(self.of(scope, &it.value)),
            Stmt::Return(it) => {
                let members = self.of_all(scope, it.value.as_deref());
                extend(&mut scope.returned, members);
            }
            Stmt::FunctionDef(def) if let Some(around) = scope.function => {
                let code = Code {
                    parameters: Some(&def.parameters),
                    body: Ok(&def.body),
                    around,
                };
                scope
                    .locals
                    .insert(def.name.as_str(), vec![Member::Closure(code)]);
            }
            Stmt::If(it) => {
                let flag = scope.flag(&it.test);
                self.in_arm(flag == Some(false), |this| this.block(scope, &it.body));
                for arm in &it.elif_else_clauses {
                    self.in_arm(flag == Some(true), |this| this.block(scope, &arm.body));
                }
            }
            Stmt::For(it) => self.in_loop(|this| {
                this.iterate(scope, &it.target, &it.iter);
                this.block(scope, &it.body);
                this.block(scope, &it.orelse);
            }),
            Stmt::While(it) => self.in_loop(|this| this.block(scope, &it.body)),
            Stmt::Try(it) => {
                let handlers = it.handlers.iter().filter_map(|it| it.as_except_handler());
                let blocks = blocks_of(stmt)
                    .into_iter()
                    .chain(handlers.map(|it| &it.body[..]));
                blocks.for_each(|block| self.block(scope, block));
            }
            _ => blocks_of(stmt)
                .into_iter()
                .for_each(|block| self.block(scope, block)),
        }
    }

    /// Of several variables the last gets the element, as with `enumerate` and `items`.
    fn iterate(&mut self, scope: &mut Scope, target: &'static Expr, iterable: &'static Expr) {
        let mut members = item(self.of(scope, iterable), None);
        let targets = elements_of(target).unwrap_or(std::slice::from_ref(target));
        if targets.len() > 1 {
            members = item(members, None);
        }
        for target in targets.iter().rev() {
            self.store(scope, target, std::mem::take(&mut members));
        }
    }

    fn assign(&mut self, scope: &mut Scope, target: &'static Expr, value: &'static Expr) {
        match elements_of(target).zip(elements_of(value)) {
            Some((targets, values)) if targets.len() == values.len() => {
                targets
                    .iter()
                    .zip(values)
                    .for_each(|(target, value)| self.assign(scope, target, value));
            }
            _ => {
                let members = self.of(scope, value);
                self.store(scope, target, members);
            }
        }
    }

    fn store(&mut self, scope: &mut Scope, target: &'static Expr, members: Vec<Member>) {
        match target {
            _ if scope.is_own(target) => self.set(COMPUTED, members),
            Expr::Name(name) => {
                scope.flags.remove(name.id.as_str());
                extend(scope.locals.entry(name.id.as_str()).or_default(), members);
            }
            Expr::Attribute(it) => {
                self.store_in(scope, &it.value, Some(it.attr.as_str()), members, target)
            }
            Expr::Subscript(it) => {
                self.store(scope, &it.value, list(entry(text_of(&it.slice), members)))
            }
            // Which element is which is not followed, so only a module is taken to come first.
            _ if let Some([first, others @ ..]) = elements_of(target) => {
                let mut members = item(members, None);
                self.store(scope, first, members.clone());
                members.retain(|member| !member.is_module());
                others
                    .iter()
                    .for_each(|target| self.store(scope, target, members.clone()));
            }
            _ => {}
        }
    }

    /// Sets an attribute of `holder`, whose name may not be known.
    fn store_in(
        &mut self,
        scope: &mut Scope,
        holder: &'static Expr,
        name: Option<&'static str>,
        members: Vec<Member>,
        at: &'static Expr,
    ) {
        let is_code = matches!(name, Some("forward" | "__call__"));
        match name {
            _ if is_code => self.note_change(scope, at),
            Some(name) if scope.is_own(holder) => self.set(name, members),
            _ if members.iter().all(|it| *it == Member::Setting) => {}
            _ if scope.is_own(holder)
                || matches!(self.of(scope, holder)[..], [Member::List(_)]) =>
            {
                self.store(scope, holder, list(entry(name, members)));
            }
            _ if members.iter().any(Member::is_module) => self.note_change(scope, at),
            _ => {}
        }
    }

    /// The value of a global, or of a class's variable.
    fn of_constant(&mut self, module: &'static Module, value: &'static Expr) -> Vec<Member> {
        self.deeper(|this| this.of(&mut Scope::new(module, None), value))
    }

    fn deeper(&mut self, body: impl FnOnce(&mut Self) -> Vec<Member>) -> Vec<Member> {
        if self.depth == MAX_CALLS || self.fuel == 0 {
            return vec![Member::Unresolved];
        }
        (self.depth, self.fuel) = (self.depth + 1, self.fuel - 1);
        let members = body(self);
        self.depth -= 1;
        members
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

    fn of_attribute(&mut self, whole: Vec<Member>, name: &str) -> Vec<Member> {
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

    /// The entries of a list of these values.
    fn gather(&mut self, values: impl IntoIterator<Item = Vec<Member>>) -> Vec<Member> {
        let mut members = Vec::new();
        for value in values {
            let again: Vec<_> = value
                .iter()
                .filter(|it| members.contains(*it))
                .cloned()
                .collect();
            self.note_repeated(&again);
            extend(&mut members, value);
        }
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
    fn of(&mut self, scope: &mut Scope, expr: &'static Expr) -> Vec<Member> {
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
                vec![Member::Closure(Code {
                    parameters: it.parameters.as_deref(),
                    body: Err(&it.body),
                    around,
                })]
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
                let entry = |item: &'static ruff_python_ast::DictItem| match &item.key {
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
