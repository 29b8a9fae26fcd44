//! What a name means, and which bases a class has.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;

use foldhash::HashSet;
use ruff_python_ast::{Expr, StmtClassDef};
use shardable_analyzer::report::Location;

use super::items::{Binding, Class, Function, Import, Module, Program, Symbol};
use crate::syntax::{brief, leak};
use crate::transformers;

impl Program {
    /// What a module's global name means. `None` leaves it to be a builtin.
    pub fn lookup(&self, module: &'static Module, name: &str) -> Option<Symbol> {
        let Some(entry) = module.names.get(name) else {
            let may_be_starred = !module.stars.is_empty() && !transformers::is_builtin(name);
            return may_be_starred.then(|| self.starred(module, name, &mut HashSet::default()))?;
        };
        if let Some(symbol) = entry.symbol.get() {
            return Some(symbol.clone());
        }
        if entry.is_being_resolved.replace(true) {
            return None;
        }
        let symbol = match entry.binding {
            Binding::Class(def) => Symbol::Class(Class::new(self, module, def)),
            Binding::Function(def) => Symbol::Function(Function {
                def,
                module,
                class: None,
            }),
            Binding::Global(value @ (Expr::Name(_) | Expr::Attribute(_))) => self
                .resolve(module, value)
                .unwrap_or(Symbol::Global(value, module)),
            Binding::Global(value) => Symbol::Global(value, module),
            Binding::Import(
                Import {
                    level,
                    module: dotted,
                },
                name,
            ) => {
                match (self.import(module, level, dotted), name) {
                    (Ok(other), None) => Symbol::Module(other),
                    (Err(dotted), None) => Symbol::External(dotted.into()),
                    (Ok(other), Some(name)) => self.exported(other, name),
                    // A folder with no `__init__.py` may have such a file.
                    (Err(_), Some(name)) => self
                        .import(module, level, &format!("{dotted}.{name}"))
                        .map_or_else(|it| Symbol::External(it.into()), Symbol::Module),
                }
            }
        };
        Some(entry.symbol.get_or_init(|| symbol).clone())
    }

    pub fn attribute(&self, symbol: &Symbol, name: &str) -> Option<Symbol> {
        match symbol {
            Symbol::External(path) => Some(Symbol::External([path, ".", name].concat().into())),
            Symbol::Module(module) => Some(self.exported(module, name)),
            // A function of autograd is called through `apply`, and in no other way.
            Symbol::Class(class) if name == "apply" && class.is_autograd_function() => {
                Some(symbol.clone())
            }
            Symbol::Class(class) => class.method(name).map(Symbol::Function),
            Symbol::Function(_) | Symbol::Global(..) => None,
        }
    }

    /// What a dotted name means among a module's globals.
    pub fn resolve(&self, module: &'static Module, expr: &Expr) -> Option<Symbol> {
        match expr {
            Expr::Name(name) => Some(
                self.lookup(module, &name.id)
                    .unwrap_or_else(|| Symbol::External(name.id.as_str().into())),
            ),
            Expr::Attribute(it) => self.attribute(&self.resolve(module, &it.value)?, &it.attr),
            _ => None,
        }
    }

    /// The classes that a module defines, in order, with those whose name another has taken.
    pub fn classes(&self, module: &'static Module) -> &'static [&'static Class] {
        let class = |def: &&'static StmtClassDef| match self.lookup(module, &def.name) {
            Some(Symbol::Class(class)) if std::ptr::eq(class.def, *def) => class,
            _ => Class::new(self, module, def),
        };
        module
            .classes
            .get_or_init(|| module.class_defs.iter().map(class).collect())
    }
}
impl Class {
    fn new(
        program: &Program,
        module: &'static Module,
        def: &'static StmtClassDef,
    ) -> &'static Self {
        let (mut bases, mut external_bases) = (Vec::<&Self>::new(), Vec::new());
        for base in def.bases() {
            // `Generic[T]`.
            let base = base.as_subscript_expr().map_or(base, |it| &it.value);
            match program.resolve(module, base) {
                Some(Symbol::Class(class)) => {
                    // A base that two share comes after both.
                    bases.retain(|known| class.lineage().all(|other| other != *known));
                    bases.extend(class.lineage());
                    external_bases.extend(class.external_bases.iter().cloned());
                }
                Some(Symbol::External(path)) => external_bases.push((path, module.location(base))),
                _ => external_bases.push((brief(module.text(base)).into(), module.location(base))),
            }
        }
        external_bases.sort();
        external_bases.dedup_by(|a, b| a.0 == b.0);
        leak(Self::unlearnt(def, module, bases, external_bases))
    }

    pub(super) fn unlearnt(
        def: &'static StmtClassDef,
        module: &'static Module,
        bases: Vec<&'static Self>,
        external_bases: Vec<(Rc<str>, Location)>,
    ) -> Self {
        Self {
            def,
            module,
            bases,
            external_bases,
            written: None,
            instances: RefCell::default(),
            learnt: OnceCell::new(),
            is_being_learnt: Cell::new(false),
            is_weighted: Cell::new(None),
            has_stack: Cell::new(None),
            can_be_cut: Cell::new(None),
        }
    }
}
