//! What each name in a module means. A module is read when one of its names is first needed.

mod auto;
pub mod classes;
mod imports;
mod learn;
pub mod members;

use std::cell::{Cell, OnceCell, RefCell};
use std::path::PathBuf;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use ruff_python_ast::{Expr, Stmt, StmtClassDef, StmtFunctionDef};
use ruff_text_size::Ranged;
use shardable_analyzer::report::Location;

use crate::program::classes::Class;
use crate::syntax::{File, assignment, canonical, each_statement, leak, name_of};

#[derive(Clone, Copy)]
pub(crate) struct Function {
    pub def: &'static StmtFunctionDef,
    pub module: &'static Module,
    /// The class in whose body it is.
    pub class: Option<&'static Class>,
}

impl Function {
    pub fn is_decorated(&self, name: &str) -> bool {
        let mut decorators = self.def.decorator_list.iter();
        decorators.any(|decorator| self.module.text(&decorator.expression).ends_with(name))
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.def, other.def)
    }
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

impl PartialEq for Symbol {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Class(a), Self::Class(b)) => a == b,
            (Self::Function(a), Self::Function(b)) => a == b,
            (Self::Module(a), Self::Module(b)) => a.index == b.index,
            (Self::Global(a, _), Self::Global(b, _)) => std::ptr::eq(*a, *b),
            (Self::External(a), Self::External(b)) => a == b,
            _ => false,
        }
    }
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
    /// It is a class or an import in a function or a class. Such a name counts only if the module has no other.
    is_nested: bool,
    symbol: OnceCell<Symbol>,
    /// Imports and base classes can go in circles.
    is_being_resolved: Cell<bool>,
}

pub(crate) struct Module {
    pub file: &'static File,
    /// Its position among the program's modules.
    pub index: usize,
    pub is_reported: bool,
    /// Whether its text names `_no_split_modules`, or the argument by which accelerate takes such a list.
    pub mentions_list: bool,
    pub folder: PathBuf,
    /// The dotted name of its folder, which is empty outside a package.
    package: Vec<String>,
    names: HashMap<&'static str, Name>,
    stars: Vec<Import>,
    class_defs: Vec<&'static StmtClassDef>,
    classes: OnceCell<Vec<&'static Class>>,
}

impl Module {
    fn is_package(&self) -> bool {
        self.file.path.ends_with("__init__.py")
    }

    fn dotted_name(&self) -> String {
        let stem = self.file.path.file_stem().filter(|_| !self.is_package());
        let stem = stem.map(|it| it.to_string_lossy().into_owned());
        Vec::from_iter(self.package.iter().cloned().chain(stem)).join(".")
    }

    /// Whether it is a file of transformers or diffusers.
    pub fn is_in_library(&self) -> bool {
        self.package
            .first()
            .is_some_and(|top| crate::transformers::is_library(top))
    }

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
    by_path: RefCell<HashMap<PathBuf, &'static Module>>,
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
        let (mut names, mut stars, mut class_defs) =
            (HashMap::<_, Name>::default(), Vec::new(), Vec::new());
        let mut bind = |name, binding, is_nested| {
            let is_kept = names
                .get(name)
                .is_some_and(|known| match (&known.binding, &binding) {
                    _ if is_nested => true,
                    // A faster class stands in for this one where it is installed.
                    (Binding::Class(_), Binding::Global(Expr::Name(_))) => !known.is_nested,
                    _ => false,
                });
            if !is_kept {
                names.insert(
                    name,
                    Name {
                        binding,
                        is_nested,
                        symbol: OnceCell::new(),
                        is_being_resolved: Cell::new(false),
                    },
                );
            }
        };
        each_statement(file.body, false, &mut |stmt, is_nested| match stmt {
            Stmt::ClassDef(def) => {
                class_defs.push(def);
                bind(def.name.as_str(), Binding::Class(def), is_nested);
            }
            Stmt::Import(import) => {
                for alias in &import.names {
                    let top = alias.name.as_str().split('.').next().unwrap_or_default();
                    let (name, module) = alias
                        .asname
                        .as_ref()
                        .map_or((top, top), |name| (name.as_str(), alias.name.as_str()));
                    bind(
                        name,
                        Binding::Import(Import { level: 0, module }, None),
                        is_nested,
                    );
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
                            is_nested,
                        ),
                    }
                }
            }
            _ if is_nested => {}
            Stmt::FunctionDef(def) => bind(def.name.as_str(), Binding::Function(def), false),
            _ => {
                // `None` is what stands in for an optional import.
                let assigned = assignment(stmt).filter(|(_, value)| !value.is_none_literal_expr());
                if let Some((name, value)) =
                    assigned.and_then(|(targets, value)| Some((name_of(&targets[0])?, value)))
                {
                    bind(name, Binding::Global(value), false);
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
            mentions_list: file.text.contains("no_split_module"),
            folder,
            package,
            names,
            stars,
            class_defs,
            classes: OnceCell::new(),
        });
        self.modules.borrow_mut().push(module);
        self.by_path.borrow_mut().insert(path, module);
        module
    }

    /// What a module's global name means. `None` leaves it to be a builtin.
    pub fn lookup(&self, module: &'static Module, name: &str) -> Option<Symbol> {
        let Some(entry) = module.names.get(name) else {
            let may_be_starred = !module.stars.is_empty() && !crate::transformers::is_builtin(name);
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
