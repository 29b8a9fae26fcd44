//! Reads a class's `_no_split_modules`, wherever it is set: in its body, in its `__init__`, or from outside.

use ruff_python_ast::visitor::{Visitor, walk_expr, walk_stmt};
use ruff_python_ast::{Expr, Operator, Stmt};
use shardable_analyzer::report::Location;

use crate::program::{Class, Module, Program, Symbol};
use crate::syntax::{assignment, elements_of, lists, name_of, text_of};

pub(crate) const LIST: &str = "_no_split_modules";
/// The parameter by which accelerate takes the list of a plain module.
const ARGUMENT: &str = "no_split_module_classes";
const MAX_STEPS: usize = 256;

/// One place where a list is set or added to.
#[derive(Clone, Copy)]
pub(crate) struct Setting {
    pub value: &'static Expr,
    pub module: &'static Module,
    /// It replaces the list, and does not add to it.
    is_whole: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Declared {
    pub names: Vec<(&'static str, Location)>,
    /// A part whose names are not known.
    pub unread: Option<Location>,
    /// The last place that replaces it, with the class whose list it sets. That may be a base.
    pub setting: Option<(Setting, &'static Class)>,
    /// It is `None`, or is set nowhere.
    pub is_missing: bool,
}

pub(crate) struct Lists<'p> {
    program: &'p Program,
    /// What the reported files set on a class, or on an instance of it.
    outside: Vec<(&'static Class, Setting)>,
    /// What they pass to accelerate.
    arguments: Vec<Setting>,
}

/// Finds the settings in some code, each with the holder of its list. An argument has none.
struct Settings {
    module: &'static Module,
    found: Vec<(Option<&'static Expr>, Setting)>,
    /// The variables that are given the result of a call, with the callee.
    made: Vec<(&'static str, &'static Expr)>,
}

impl Settings {
    fn of(module: &'static Module, body: &'static [Stmt]) -> Self {
        let mut settings = Self {
            module,
            found: Vec::new(),
            made: Vec::new(),
        };
        if module.mentions_list {
            settings.visit_body(body);
        }
        settings
    }

    fn add(&mut self, target: &'static Expr, value: &'static Expr, is_whole: bool) {
        if let Some(list) = target
            .as_attribute_expr()
            .filter(|it| it.attr.as_str() == LIST)
        {
            self.found.push((
                Some(&list.value),
                Setting {
                    value,
                    module: self.module,
                    is_whole,
                },
            ));
        }
    }
}

impl Visitor<'static> for Settings {
    fn visit_stmt(&mut self, stmt: &'static Stmt) {
        if let Some((targets, value)) = assignment(stmt) {
            targets
                .iter()
                .for_each(|target| self.add(target, value, true));
            self.made
                .extend(name_of(&targets[0]).zip(value.as_call_expr().map(|call| &*call.func)));
        } else if let Stmt::AugAssign(it) = stmt {
            self.add(&it.target, &it.value, false);
        }
        walk_stmt(self, stmt);
    }

    fn visit_expr(&mut self, expr: &'static Expr) {
        if let Expr::Call(call) = expr {
            let setting = |value| Setting {
                value,
                module: self.module,
                is_whole: true,
            };
            self.found.extend(
                call.arguments
                    .find_keyword(ARGUMENT)
                    .map(|it| (None, setting(&it.value))),
            );
            match (&*call.func, &call.arguments.args[..]) {
                (Expr::Attribute(method), [.., value])
                    if lists("append extend add update insert", &method.attr) =>
                {
                    self.add(&method.value, value, false)
                }
                (callee, [holder, name, value])
                    if name_of(callee) == Some("setattr") && text_of(name) == Some(LIST) =>
                {
                    self.found.push((Some(holder), setting(value)))
                }
                _ => {}
            }
        }
        walk_expr(self, expr);
    }
}

impl<'p> Lists<'p> {
    pub fn of(program: &'p Program) -> Self {
        let (mut outside, mut arguments) = (Vec::new(), Vec::new());
        for module in program.reported() {
            let Settings { found, made, .. } = Settings::of(module, module.file.body);
            let class = |expr: &Expr| match program.resolve(module, expr) {
                Some(Symbol::Class(class)) => Some(class),
                _ => None,
            };
            // `Net(...)` or `Net.from_pretrained(...)`.
            let instance = |holder: &Expr| {
                let mut callees = made
                    .iter()
                    .filter(|(name, _)| Some(*name) == name_of(holder));
                callees.find_map(|(_, callee)| {
                    class(callee).or_else(|| class(&callee.as_attribute_expr()?.value))
                })
            };
            for (holder, setting) in found {
                match holder {
                    Some(holder) => outside.extend(
                        class(holder)
                            .or_else(|| instance(holder))
                            .map(|it| (it, setting)),
                    ),
                    None => arguments.push(setting),
                }
            }
        }
        Self {
            program,
            outside,
            arguments,
        }
    }

    /// Whether the class or a base is given a list, or `None` for one.
    pub fn is_set_on(&self, class: &'static Class) -> bool {
        class.constant(LIST).is_some()
            || self
                .outside
                .iter()
                .any(|(it, _)| class.lineage().any(|base| base == *it))
    }

    pub fn declared(&self, class: &'static Class) -> Declared {
        self.read(class, &mut { MAX_STEPS })
    }

    /// The settings of a class, in the order in which they run.
    fn settings(&self, class: &'static Class) -> Vec<(Setting, &'static Class)> {
        let (mut on_class, mut on_instance) = (Vec::new(), Vec::new());
        let lineage: Vec<_> = class.lineage().collect();
        for &owner in lineage.iter().rev() {
            let whole = |value| {
                (
                    Setting {
                        value,
                        module: owner.module,
                        is_whole: true,
                    },
                    owner,
                )
            };
            on_class.extend(
                owner
                    .constant(LIST)
                    .filter(|(_, it)| *it == owner)
                    .map(|(value, _)| whole(value)),
            );
            let own = |name| {
                owner
                    .method(name)
                    .filter(|it| it.class == Some(owner))
                    .map(|it| &it.def.body[..])
            };
            let property =
                own(LIST).and_then(|body| body.last()?.as_return_stmt()?.value.as_deref());
            on_class.extend(property.map(whole));
            on_class.extend(
                self.outside
                    .iter()
                    .filter(|(it, _)| *it == owner)
                    .map(|(_, it)| (*it, owner)),
            );
            let in_init = Settings::of(owner.module, own("__init__").unwrap_or_default()).found;
            let is_own =
                |holder: &Expr| lists("self self.__class__ type(self)", owner.module.text(holder));
            on_instance.extend(
                in_init
                    .into_iter()
                    .filter(|(it, _)| it.is_some_and(is_own))
                    .map(|it| (it.1, owner)),
            );
        }
        // Which model an argument is for is not followed, so it is for each that has no list of its own.
        let arguments = self
            .arguments
            .iter()
            .filter(|_| !class.is_model() && on_class.is_empty());
        let arguments: Vec<_> = arguments.map(|it| (*it, class)).collect();
        [arguments, on_class, on_instance].concat()
    }

    fn read(&self, class: &'static Class, fuel: &mut usize) -> Declared {
        let mut list = Declared {
            is_missing: true,
            ..Declared::default()
        };
        for (setting, owner) in self.settings(class) {
            let mut reader = Reader {
                lists: self,
                owner,
                before: &list,
                read: Declared::default(),
                fuel,
            };
            reader.names(setting.module, setting.value);
            let read = reader.read;
            if setting.is_whole {
                list = Declared {
                    setting: Some((setting, owner)),
                    ..read
                };
            } else {
                list.names.extend(read.names);
                list.unread = list.unread.or(read.unread);
            }
            list.is_missing = setting.value.is_none_literal_expr();
        }
        list
    }
}

/// Evaluates one setting.
struct Reader<'a> {
    lists: &'a Lists<'a>,
    owner: &'static Class,
    before: &'a Declared,
    read: Declared,
    fuel: &'a mut usize,
}

impl Reader<'_> {
    fn all(&mut self, module: &'static Module, exprs: impl IntoIterator<Item = &'static Expr>) {
        exprs.into_iter().for_each(|expr| self.names(module, expr));
    }

    fn names(&mut self, module: &'static Module, expr: &'static Expr) {
        let (program, location) = (self.lists.program, module.location(expr));
        let class_name = |expr| match program.resolve(module, expr)? {
            Symbol::Class(class) => Some(class.name()),
            _ => module.text(expr).rsplit('.').next(),
        };
        let is_name = |expr: &Expr| {
            expr.as_attribute_expr()
                .is_some_and(|it| it.attr.as_str() == "__name__")
        };
        *self.fuel = self
            .fuel
            .saturating_sub(usize::from(!expr.is_string_literal_expr()));
        match expr {
            _ if let Some(name) = text_of(expr) => self.read.names.push((name, location)),
            _ if *self.fuel == 0 => self.read.unread = Some(location),
            _ if let Some(elements) = elements_of(expr) => self.all(module, elements),
            Expr::NoneLiteral(_) => {}
            Expr::Starred(it) => self.names(module, &it.value),
            Expr::BinOp(it) if matches!(it.op, Operator::Add | Operator::BitOr) => {
                self.all(module, [&*it.left, &*it.right])
            }
            Expr::BoolOp(it) => self.all(module, &it.values),
            Expr::Call(call)
                if lists("list set tuple frozenset sorted", module.text(&*call.func)) =>
            {
                self.all(module, &call.arguments.args)
            }
            Expr::Call(call)
                if let Expr::Attribute(method) = &*call.func
                    && lists("copy union", &method.attr) =>
            {
                self.all(module, call.arguments.args.iter().chain([&*method.value]))
            }
            Expr::ListComp(it)
                if is_name(&it.elt)
                    && let Some(classes) = elements_of(&it.generators[0].iter) =>
            {
                self.read.names.extend(
                    classes
                        .iter()
                        .filter_map(|it| Some((class_name(it)?, module.location(it)))),
                )
            }
            Expr::Attribute(it)
                if is_name(expr)
                    && let Some(name) = class_name(&it.value) =>
            {
                self.read.names.push((name, location))
            }
            Expr::Attribute(it) if it.attr.as_str() == LIST => {
                let other = match program.resolve(module, &it.value) {
                    Some(Symbol::Class(class)) if class != self.owner => {
                        self.lists.read(class, self.fuel)
                    }
                    // A child's list counts in any case.
                    _ => self.before.clone(),
                };
                self.read.names.extend(other.names);
                self.read.unread = self.read.unread.or(other.unread);
            }
            _ => {
                let variable = name_of(expr).or(module.text(expr).strip_prefix("self."));
                match (
                    variable.and_then(|name| self.owner.constant(name)),
                    program.resolve(module, expr),
                ) {
                    (Some((value, class)), _) if variable != Some(LIST) => {
                        self.names(class.module, value)
                    }
                    (_, Some(Symbol::Global(value, module))) => self.names(module, value),
                    _ => self.read.unread = Some(location),
                }
            }
        }
    }
}
