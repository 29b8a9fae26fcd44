//! A class, with what it inherits.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;

use ruff_python_ast::{Expr, Stmt, StmtClassDef};
use shardable_analyzer::report::Location;

use crate::program::members::{self, Attribute, Member};
use crate::program::{Function, Module, Program, Symbol};
use crate::syntax::last_of;
use crate::syntax::{assignment, name_of};
use crate::{leak, torch, transformers};

pub(crate) struct Class {
    pub def: &'static StmtClassDef,
    pub module: &'static Module,
    /// Its bases whose source is read, in the order in which Python looks for a method.
    bases: Vec<&'static Class>,
    /// The dotted names of the others, each with where it is written.
    pub external_bases: Vec<(Rc<str>, Location)>,
    attributes: OnceCell<Vec<Attribute>>,
    is_being_learnt: Cell<bool>,
    is_weighted: Cell<Option<bool>>,
    has_stack: Cell<Option<bool>>,
}

impl Class {
    pub fn new(
        program: &Program,
        module: &'static Module,
        def: &'static StmtClassDef,
    ) -> &'static Self {
        let (mut bases, mut external_bases) = (Vec::<&Self>::new(), Vec::new());
        for base in def.bases() {
            match program.resolve(module, base) {
                Some(Symbol::Class(class)) => {
                    // A base that two share comes after both.
                    bases.retain(|known| class.lineage().all(|other| other != *known));
                    bases.extend(class.lineage());
                    external_bases.extend(class.external_bases.iter().cloned());
                }
                Some(Symbol::External(path)) => external_bases.push((path, module.location(base))),
                _ => {}
            }
        }
        external_bases.sort();
        external_bases.dedup_by(|a, b| a.0 == b.0);
        leak(Self {
            def,
            module,
            bases,
            external_bases,
            attributes: OnceCell::new(),
            is_being_learnt: Cell::new(false),
            is_weighted: Cell::new(None),
            has_stack: Cell::new(None),
        })
    }

    pub fn name(&self) -> &'static str {
        self.def.name.as_str()
    }

    pub fn location(&self) -> Location {
        self.module.location(&self.def.name)
    }

    /// Itself, and then its bases.
    pub fn lineage(&'static self) -> impl Iterator<Item = &'static Self> {
        std::iter::once(self).chain(self.bases.iter().copied())
    }

    fn inherits(&self, test: impl Fn(&str) -> bool) -> bool {
        self.external_bases.iter().any(|(path, _)| test(path))
    }

    /// Whether it can be loaded with a device map.
    pub fn is_model(&self) -> bool {
        self.inherits(|path| transformers::is_model_base(last_of(path)))
    }

    /// A class with a `forward` and a base that cannot be seen is taken for a module too.
    pub fn is_module(&'static self) -> bool {
        self.is_model()
            || self.inherits(|path| {
                torch::is_module(path) || transformers::is_module_base(last_of(path))
            })
            || (self.unseen_base().is_some() && self.method("forward").is_some())
    }

    /// A base that may give it children and methods of which nothing is known.
    pub fn unseen_base(&self) -> Option<&(Rc<str>, Location)> {
        let is_known =
            |path: &str| path.starts_with("torch.") || transformers::is_known_base(last_of(path));
        self.external_bases.iter().find(|(path, _)| !is_known(path))
    }

    /// The layer of torch that it extends, such as `Embedding`.
    pub fn torch_base(&self) -> Option<&str> {
        let bases = self.external_bases.iter().map(|(path, _)| &**path);
        bases
            .filter(|path| torch::is_module(path))
            .map(last_of)
            .find(|name| *name != "Module")
    }

    pub fn method(&'static self, name: &str) -> Option<Function> {
        self.method_after(None, name)
    }

    /// The method that `super()` finds in the body of `after`.
    pub fn method_after(&'static self, after: Option<&Self>, name: &str) -> Option<Function> {
        let skipped = after
            .and_then(|after| self.lineage().position(|class| class == after))
            .map_or(0, |at| at + 1);
        self.lineage().skip(skipped).find_map(|class| {
            let mut defs = class.def.body.iter().filter_map(Stmt::as_function_def_stmt);
            let def = defs.find(|def| def.name.as_str() == name)?;
            Some(Function {
                def,
                module: class.module,
                class: Some(class),
            })
        })
    }

    /// A variable of the class, with the class in whose body it is set.
    pub fn constant(&'static self, name: &str) -> Option<(&'static Expr, &'static Self)> {
        self.lineage().find_map(|class| {
            let mut assignments = class.def.body.iter().rev().filter_map(assignment);
            assignments
                .find(|(targets, _)| name_of(&targets[0]) == Some(name))
                .map(|(_, value)| (value, class))
        })
    }

    /// The class of a model's config.
    pub fn config(&'static self, program: &Program) -> Option<&'static Self> {
        let named = |class: &'static Self| {
            let name = class
                .def
                .body
                .iter()
                .find_map(|stmt| match (stmt, assignment(stmt)) {
                    (Stmt::AnnAssign(field), _) if name_of(&field.target) == Some("config") => {
                        Some(&*field.annotation)
                    }
                    (_, Some((targets, value))) if name_of(&targets[0]) == Some("config_class") => {
                        Some(value)
                    }
                    _ => None,
                });
            program.resolve(class.module, name?)
        };
        match self.lineage().find_map(named)? {
            Symbol::Class(config) => Some(config),
            _ => None,
        }
    }

    /// What `__init__` gives it, in order.
    pub fn attributes(&'static self, program: &Program) -> &'static [Attribute] {
        if self.attributes.get().is_none() && !self.is_being_learnt.replace(true) {
            self.attributes
                .get_or_init(|| members::learn(program, self));
        }
        self.attributes.get().map_or(&[], Vec::as_slice)
    }

    pub fn members(
        &'static self,
        program: &Program,
    ) -> impl Iterator<Item = &'static Member> + use<> {
        self.attributes(program)
            .iter()
            .flat_map(|attribute| &attribute.members)
    }

    /// Whether accelerate cuts it unless it is listed: it has children, and weights somewhere.
    pub fn can_be_cut(&'static self, program: &Program) -> bool {
        self.members(program).any(Member::is_module) && self.is_weighted(program)
    }

    pub fn is_weighted(&'static self, program: &Program) -> bool {
        remembered(&self.is_weighted, || {
            self.unseen_base().is_some()
                || self
                    .members(program)
                    .any(|member| member.is_weighted(program))
        })
    }

    /// Whether it holds a list of layers, at any depth.
    pub fn has_stack(&'static self, program: &Program) -> bool {
        remembered(&self.has_stack, || {
            self.members(program)
                .any(|member| member.has_stack(program))
        })
    }
}

/// Caches the result of `find`. The answer is `false` while `find` runs, so a class that holds itself cannot loop.
fn remembered(answer: &Cell<Option<bool>>, find: impl FnOnce() -> bool) -> bool {
    if answer.get().is_none() {
        answer.set(Some(false));
        answer.set(Some(find()));
    }
    answer.get() == Some(true)
}

impl PartialEq for Class {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Class {}

impl std::hash::Hash for Class {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        std::ptr::hash(self, state);
    }
}
