//! A class, with what it inherits.

use std::rc::Rc;

use ruff_python_ast::{Expr, Stmt};
use shardable_analyzer::report::Location;

use super::items::{Class, Function, Program, Symbol};
use crate::syntax::{assignment, last_of, name_of};
use crate::{torch, transformers};

impl Class {
    /// The class as it is written, whatever its arguments.
    pub fn written(&'static self) -> &'static Self {
        self.written.unwrap_or(self)
    }

    pub fn name(&self) -> &'static str {
        self.def.name.as_str()
    }

    pub fn location(&self) -> Location {
        self.module.location(&self.def.name)
    }

    /// Itself, and then its bases.
    pub fn lineage(&'static self) -> impl Iterator<Item = &'static Self> {
        std::iter::once(self.written()).chain(self.bases.iter().copied())
    }

    fn inherits(&self, test: impl Fn(&str) -> bool) -> bool {
        self.external_bases.iter().any(|(path, _)| test(path))
    }

    /// Whether it can be loaded with a device map.
    pub fn is_model(&self) -> bool {
        self.inherits(transformers::is_model)
    }

    /// A class with a `forward` and a base that cannot be seen is taken for a module too.
    pub fn is_module(&'static self) -> bool {
        self.is_model()
            || self.inherits(|path| {
                torch::is_module(path) || transformers::is_module_base(last_of(path))
            })
            || (self.unseen_base().is_some() && self.method("forward").is_some())
    }

    pub fn is_autograd_function(&self) -> bool {
        self.inherits(|path| path.starts_with("torch.autograd.") && path.ends_with("Function"))
    }

    /// Whether it is more than a record of values, though it is no module.
    pub fn has_behaviour(&'static self) -> bool {
        let is_record = |name: &str| {
            transformers::is_output(name) || name.ends_with("Cache") || name.ends_with("Config")
        };
        let mut statements = self.lineage().flat_map(|class| &class.def.body);
        statements.any(Stmt::is_function_def_stmt)
            && !is_record(self.name())
            && !self.inherits(|it| is_record(last_of(it)))
    }

    /// A base that may give it children and methods of which nothing is known.
    pub fn unseen_base(&self) -> Option<&(Rc<str>, Location)> {
        let is_known = |path: &str| {
            path.starts_with("torch.")
                || transformers::is_standard(path)
                || transformers::is_known_base(last_of(path))
        };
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
            let defs = class
                .def
                .body
                .iter()
                .rev()
                .filter_map(Stmt::as_function_def_stmt);
            defs.filter(|def| def.name.as_str() == name)
                .map(|def| Function {
                    def,
                    module: class.module,
                    class: Some(class),
                })
                .find(|it| !it.is_decorated(".setter") && !it.is_decorated(".deleter"))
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
}
