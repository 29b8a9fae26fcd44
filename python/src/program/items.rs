//! The things that a program is made of. They are declared together because each can hold the others.

use std::cell::{Cell, OnceCell, RefCell};
use std::path::PathBuf;
use std::rc::Rc;

use foldhash::HashMap;
use ruff_python_ast::{
    Expr, ExprLambda, ParameterWithDefault, Parameters, Stmt, StmtClassDef, StmtFunctionDef,
};
use ruff_text_size::Ranged;
use shardable_analyzer::report::Location;

use crate::syntax::File;
use crate::transformers;

pub(crate) struct Program {
    pub(super) modules: RefCell<Vec<&'static Module>>,
    pub(super) by_path: RefCell<HashMap<PathBuf, &'static Module>>,
    pub(super) libraries: Vec<PathBuf>,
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
    pub(super) package: Vec<String>,
    pub(super) names: HashMap<&'static str, Name>,
    pub(super) stars: Vec<Import>,
    pub(super) class_defs: Vec<&'static StmtClassDef>,
    pub(super) classes: OnceCell<Vec<&'static Class>>,
}

impl Module {
    pub(super) fn is_package(&self) -> bool {
        self.file.path.ends_with("__init__.py")
    }

    pub(super) fn dotted_name(&self) -> String {
        let stem = self.file.path.file_stem().filter(|_| !self.is_package());
        let stem = stem.map(|it| it.to_string_lossy().into_owned());
        Vec::from_iter(self.package.iter().cloned().chain(stem)).join(".")
    }

    /// Whether it is a file of transformers or diffusers.
    pub fn is_in_library(&self) -> bool {
        self.package
            .first()
            .is_some_and(|top| transformers::is_library(top))
    }

    pub fn location(&self, node: &impl Ranged) -> Location {
        Location {
            file: self.index,
            start: node.start().into(),
            end: node.end().into(),
        }
    }

    /// A parameter's annotation as it is written, or nothing.
    pub fn annotation(&self, parameter: &ParameterWithDefault) -> &'static str {
        parameter.annotation().map_or("", |it| self.text(it))
    }

    pub fn text(&self, node: &impl Ranged) -> &'static str {
        &self.file.text[node.range()]
    }
}

#[derive(Clone, Copy)]
pub(super) struct Import {
    pub(super) level: u32,
    pub(super) module: &'static str,
}

pub(super) enum Binding {
    Class(&'static StmtClassDef),
    Function(&'static StmtFunctionDef),
    Global(&'static Expr),
    Import(Import, Option<&'static str>),
}

pub(super) struct Name {
    pub(super) binding: Binding,
    /// It is a class or an import in a function or a class. Such a name counts only if the module has no other.
    pub(super) is_nested: bool,
    pub(super) symbol: OnceCell<Symbol>,
    /// Imports and base classes can go in circles.
    pub(super) is_being_resolved: Cell<bool>,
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

/// A class as it is written, or as one call builds it: `Residual(Attention())` has children that `Residual` does not
/// show.
pub(crate) struct Class {
    pub def: &'static StmtClassDef,
    pub module: &'static Module,
    /// Its bases whose source is read, in the order in which Python looks for a method.
    pub(super) bases: Vec<&'static Class>,
    /// The dotted names of the others, each with where it is written.
    pub external_bases: Vec<(Rc<str>, Location)>,
    /// The class as it is written, if this is not that.
    pub(super) written: Option<&'static Class>,
    pub(super) instances: RefCell<Vec<(Given, &'static Class)>>,
    pub(super) learnt: OnceCell<Learnt>,
    pub(super) is_being_learnt: Cell<bool>,
    pub(super) is_weighted: Cell<Option<bool>>,
    pub(super) has_stack: Cell<Option<bool>>,
    pub(super) can_be_cut: Cell<Option<bool>>,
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

#[derive(Default, PartialEq)]
pub(super) struct Learnt {
    pub attributes: Vec<Attribute>,
    /// The classes of which it has many instances.
    pub repeated: Vec<&'static Class>,
}

#[derive(PartialEq)]
pub(crate) struct Attribute {
    pub name: &'static str,
    /// None, if it is set to something such as a number of the config.
    pub members: Vec<Member>,
}

/// One thing that an attribute may hold.
#[derive(Clone, PartialEq)]
pub(crate) enum Member {
    Module(&'static Class),
    /// One of torch's own layers, which has no children.
    Layer {
        /// Its class, or nothing if that is not known.
        name: Rc<str>,
        is_weighted: bool,
    },
    /// A layer of torch that has children and joins them, by its class: a `TransformerEncoderLayer`, or a layer under
    /// `weight_norm`. It is cut unless listed.
    Composite(Rc<str>),
    /// A child whose code cannot be seen, with what made it.
    Unknown(Rc<str>, Location),
    /// A `ModuleList`, a `ModuleDict` or a `Sequential`, with all that it may hold.
    List(Vec<Member>),
    /// What a list holds under this name.
    Named(&'static str, Vec<Member>),
    Parameter,
    Buffer {
        is_persistent: bool,
    },
    /// A tensor that is neither a parameter nor a buffer, and so stays on the CPU.
    Tensor,
    /// An instance of a class that is no module.
    Object(&'static Class),
    /// A class or a function, to be called later.
    Symbol(Symbol),
    /// One of the module's own methods.
    Method(Function),
    Closure(Code),
    /// The module that is being built.
    Own,
    /// Something that the outermost caller gave, such as a part of the config.
    Setting,
    /// What code that cannot be seen gave. It may be a child, a weight or a number.
    Unresolved,
    /// No value, but a change to the module's children or calls that is not followed.
    Change(Rc<str>, Location),
}

/// A lambda, or a function in another.
#[derive(Clone, Copy)]
pub(crate) struct Code {
    pub parameters: Option<&'static Parameters>,
    pub body: Result<&'static [Stmt], &'static Expr>,
    pub around: Function,
}

impl Code {
    pub fn of_def(def: &'static StmtFunctionDef, around: Function) -> Self {
        Self {
            parameters: Some(&def.parameters),
            body: Ok(&def.body),
            around,
        }
    }

    pub fn of_lambda(lambda: &'static ExprLambda, around: Function) -> Self {
        Self {
            parameters: lambda.parameters.as_deref(),
            body: Err(&lambda.body),
            around,
        }
    }
}

impl PartialEq for Code {
    fn eq(&self, other: &Self) -> bool {
        let address = |code: &Self| code.body.map(<[_]>::as_ptr).map_err(std::ptr::from_ref);
        address(self) == address(other)
    }
}

/// The arguments of a call.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Given {
    pub(super) positional: Vec<Argument>,
    pub(super) named: Vec<(&'static str, Argument)>,
    /// It has a `*` or a `**`, so a parameter's default may not hold.
    pub(super) is_open: bool,
}

#[derive(Clone, Default, PartialEq)]
pub(super) struct Argument {
    pub(super) members: Vec<Member>,
    pub(super) flag: Option<bool>,
}
