//! What each name in a module means. A module is read when one of its names is first needed.

mod auto;
pub mod classes;
pub mod members;

use std::cell::{Cell, OnceCell, RefCell};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use foldhash::HashMap;
use ruff_python_ast::{Expr, Stmt, StmtClassDef, StmtFunctionDef};
use ruff_text_size::Ranged;
use shardable_analyzer::report::Location;

use crate::program::classes::Class;
use crate::syntax::{self, File, assignment, canonical, each_statement, name_of};
use crate::{leak, transformers};

#[derive(Clone, Copy)]
pub(crate) struct Function {
    pub def: &'static StmtFunctionDef,
    pub module: &'static Module,
    /// The class in whose body it is.
    pub class: Option<&'static Class>,
}

#[derive(Clone)]
pub(crate) enum Symbol {
    Class(&'static Class),
    Function(Function),
    Module(&'static Module),
    /// A variable of a module, with the expression that it was given.
    Global(&'static Expr, &'static Module),
    /// A builtin, or something whose source is not read, by its dotted name.
    External(Rc<str>),
}

#[derive(Clone, Copy)]
struct Import {
    level: u32,
    module: &'static str,
}

enum Binding {
    Class(&'static StmtClassDef),
    Function(&'static StmtFunctionDef),
    Global(&'static Expr),
    Import(Import, Option<&'static str>),
}

struct Name {
    binding: Binding,
    symbol: OnceCell<Symbol>,
    /// Imports and base classes can go in circles.
    is_being_resolved: Cell<bool>,
}

pub(crate) struct Module {
    pub file: &'static File,
    /// Its position among the program's modules.
    pub index: usize,
    pub is_reported: bool,
    folder: PathBuf,
    /// The dotted name of its folder, which is empty outside a package.
    package: Vec<String>,
    names: HashMap<&'static str, Name>,
    stars: Vec<Import>,
}

impl Module {
    pub fn location(&self, node: &impl Ranged) -> Location {
        Location {
            file: self.index,
            start: node.start().into(),
            end: node.end().into(),
        }
    }

    pub fn text(&self, node: &impl Ranged) -> &'static str {
        &self.file.text[node.range()]
    }
}

pub(crate) struct Program {
    modules: RefCell<Vec<&'static Module>>,
    by_path: RefCell<HashMap<PathBuf, Option<&'static Module>>>,
    libraries: Vec<PathBuf>,
}

impl Program {
    pub fn new(reported: Vec<&'static File>, libraries: &[PathBuf]) -> Self {
        let program = Self {
            modules: RefCell::default(),
            by_path: RefCell::default(),
            libraries: libraries.into(),
        };
        for file in reported {
            program.add(file, true);
        }
        program
    }

    /// Those that have been read so far, the reported ones first.
    pub fn modules(&self) -> Vec<&'static Module> {
        self.modules.borrow().clone()
    }

    pub fn module(&self, index: usize) -> &'static Module {
        self.modules.borrow()[index]
    }

    fn add(&self, file: &'static File, is_reported: bool) -> &'static Module {
        let (mut names, mut stars) = (HashMap::default(), Vec::new());
        let mut bind = |name, binding| {
            names.insert(
                name,
                Name {
                    binding,
                    symbol: OnceCell::new(),
                    is_being_resolved: Cell::new(false),
                },
            );
        };
        each_statement(file.body, &mut |stmt| match stmt {
            Stmt::ClassDef(def) => bind(def.name.as_str(), Binding::Class(def)),
            Stmt::FunctionDef(def) => bind(def.name.as_str(), Binding::Function(def)),
            Stmt::Import(import) => {
                for alias in &import.names {
                    let top = alias.name.as_str().split('.').next().unwrap_or_default();
                    let (name, module) = alias
                        .asname
                        .as_ref()
                        .map_or((top, top), |name| (name.as_str(), alias.name.as_str()));
                    bind(name, Binding::Import(Import { level: 0, module }, None));
                }
            }
            Stmt::ImportFrom(from) => {
                let import = Import {
                    level: from.level,
                    module: from.module.as_deref().unwrap_or_default(),
                };
                for alias in &from.names {
                    match alias.name.as_str() {
                        "*" => stars.push(import),
                        name => bind(
                            alias.asname.as_deref().unwrap_or(name),
                            Binding::Import(import, Some(name)),
                        ),
                    }
                }
            }
            _ => {
                // `None` is what stands in for an optional import.
                let assigned = assignment(stmt).filter(|(_, value)| !value.is_none_literal_expr());
                if let Some((name, value)) =
                    assigned.and_then(|(targets, value)| Some((name_of(&targets[0])?, value)))
                {
                    bind(name, Binding::Global(value));
                }
            }
        });
        let path = canonical(&file.path);
        let folder = path.parent().unwrap_or(&path).to_owned();
        let packages = folder
            .ancestors()
            .take_while(|folder| folder.join("__init__.py").is_file());
        let mut package: Vec<String> = packages
            .filter_map(|it| Some(it.file_name()?.to_string_lossy().into()))
            .collect();
        package.reverse();
        let index = self.modules.borrow().len();
        let module = leak(Module {
            file,
            index,
            is_reported,
            folder,
            package,
            names,
            stars,
        });
        self.modules.borrow_mut().push(module);
        self.by_path.borrow_mut().insert(path, Some(module));
        module
    }

    fn at(&self, path: PathBuf) -> Option<&'static Module> {
        if let Some(known) = self.by_path.borrow().get(&path) {
            return *known;
        }
        let module = path.is_file().then(|| self.add(syntax::read(&path), false));
        self.by_path.borrow_mut().insert(path, module);
        module
    }

    /// The module that an import names, or only its dotted name.
    pub fn import(
        &self,
        from: &Module,
        level: u32,
        dotted: &str,
    ) -> Result<&'static Module, String> {
        let up = level.saturating_sub(1) as usize;
        let kept = if level == 0 {
            0
        } else {
            from.package.len().saturating_sub(up)
        };
        let parts = || dotted.split('.').filter(|part| !part.is_empty());
        let name: Vec<&str> = from.package[..kept]
            .iter()
            .map(String::as_str)
            .chain(parts())
            .collect();
        let name = name.join(".");
        if name.split('.').next() == Some("torch") || transformers::is_in_table(&name) {
            return Err(name);
        }
        let above = |steps| from.folder.ancestors().nth(steps);
        let libraries = self
            .libraries
            .iter()
            .filter(|_| name.starts_with("transformers."));
        let folders: Vec<&Path> = match level {
            0 => above(from.package.len())
                .into_iter()
                .chain(libraries.map(PathBuf::as_path))
                .collect(),
            _ => above(up).into_iter().collect(),
        };
        let find = |folder: &Path| {
            let path = parts().fold(folder.to_owned(), |path, part| path.join(part));
            self.at(path.join("__init__.py"))
                .or_else(|| self.at(path.with_extension("py")))
        };
        folders.into_iter().find_map(find).ok_or(name)
    }

    /// What a module's global name means. `None` leaves it to be a builtin.
    pub fn lookup(&self, module: &'static Module, name: &str) -> Option<Symbol> {
        let Some(entry) = module.names.get(name) else {
            // The names that those modules define themselves.
            let starred = module
                .stars
                .iter()
                .filter_map(|it| self.import(module, it.level, it.module).ok());
            return starred
                .into_iter()
                .find(|other| other.names.contains_key(name))
                .and_then(|other| self.lookup(other, name));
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
                let imported = self.import(module, level, dotted);
                let inner = |name| self.import(module, level, &format!("{dotted}.{name}"));
                match (imported, name) {
                    (Ok(other), None) => Symbol::Module(other),
                    (Err(dotted), None) => Symbol::External(dotted.into()),
                    (imported, Some(name)) => (imported
                        .ok()
                        .and_then(|other| self.lookup(other, name)))
                    .unwrap_or_else(|| {
                        inner(name).map_or_else(|it| Symbol::External(it.into()), Symbol::Module)
                    }),
                }
            }
        };
        Some(entry.symbol.get_or_init(|| symbol).clone())
    }

    pub fn attribute(&self, symbol: &Symbol, name: &str) -> Option<Symbol> {
        match symbol {
            Symbol::External(path) => Some(Symbol::External([path, ".", name].concat().into())),
            Symbol::Module(module) => self
                .lookup(module, name)
                .or_else(|| self.import(module, 1, name).ok().map(Symbol::Module)),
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

    /// The classes that a module defines, in order.
    pub fn classes(&self, module: &'static Module) -> Vec<&'static Class> {
        let mut classes = Vec::new();
        each_statement(module.file.body, &mut |stmt| {
            if let Stmt::ClassDef(def) = stmt
                && let Some(Symbol::Class(class)) = self.lookup(module, &def.name)
                && std::ptr::eq(class.def, def)
            {
                classes.push(class);
            }
        });
        classes
    }
}
