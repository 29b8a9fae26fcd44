//! Adds a file to the program, and notes what each of its global names is bound to.

use std::cell::{Cell, OnceCell, RefCell};
use std::path::PathBuf;

use foldhash::HashMap;
use ruff_python_ast::{Expr, Stmt};
use shardable_analyzer::report::Location;

use super::items::{Binding, Import, Module, Name, Program};
use crate::syntax::{File, assignment, canonical, each_statement, leak, name_of};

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

    /// The modules that are reported on.
    pub fn reported(&self) -> impl Iterator<Item = &'static Module> + use<> {
        self.modules().into_iter().filter(|it| it.is_reported)
    }

    pub fn module(&self, index: usize) -> &'static Module {
        self.modules.borrow()[index]
    }

    /// The code at a location.
    pub fn text(&self, at: Location) -> &'static str {
        &self.module(at.file).file.text[at.start..at.end]
    }

    /// The file of a location, and its line there.
    pub fn line(&self, at: Location) -> (PathBuf, usize) {
        let file = self.module(at.file).file;
        (
            file.path.clone(),
            1 + file.text[..at.start].matches('\n').count(),
        )
    }

    pub(super) fn add(&self, file: &'static File, is_reported: bool) -> &'static Module {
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
}
