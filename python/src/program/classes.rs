//! A class, with what it inherits.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;

use ruff_python_ast::{Expr, Stmt, StmtClassDef};
use shardable_analyzer::report::Location;

use crate::program::learn::{Given, Learnt, learn};
use crate::program::members::{Attribute, Member};
use crate::program::{Function, Module, Program, Symbol};
use crate::syntax::{assignment, brief, last_of, leak, name_of};
use crate::{torch, transformers};

/// The different sets of arguments for which one class is learnt anew.
const MAX_INSTANCES: usize = 64;

/// A class as it is written, or as one call builds it: `Residual(Attention())` has children that `Residual` does not show.
pub(crate) struct Class {
    pub def: &'static StmtClassDef,
    pub module: &'static Module,
    /// Its bases whose source is read, in the order in which Python looks for a method.
    bases: Vec<&'static Class>,
    /// The dotted names of the others, each with where it is written.
    pub external_bases: Vec<(Rc<str>, Location)>,
    /// The class as it is written, if this is not that.
    written: Option<&'static Class>,
    instances: RefCell<Vec<(Given, &'static Class)>>,
    learnt: OnceCell<Learnt>,
    is_being_learnt: Cell<bool>,
    is_weighted: Cell<Option<bool>>,
    has_stack: Cell<Option<bool>>,
    can_be_cut: Cell<Option<bool>>,
}

impl Class {
    pub fn new(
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

    fn unlearnt(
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

    /// The class as these arguments build it. That is itself, unless they change what it holds.
    pub(super) fn given(&'static self, program: &Program, given: Given) -> &'static Self {
        if let Some((_, known)) = self
            .instances
            .borrow()
            .iter()
            .find(|(known, _)| *known == given)
        {
            return known;
        }
        let at = self.instances.borrow().len();
        if at == MAX_INSTANCES || self.is_being_learnt.get() {
            return self;
        }
        self.instances.borrow_mut().push((given.clone(), self));
        let learnt = self.learn(program, Some(&given));
        let mut known: Vec<_> = self.instances.borrow().iter().map(|(_, it)| *it).collect();
        known.insert(0, self);
        let instance = known
            .into_iter()
            .find(|it| it.learnt(program) == Some(&learnt))
            .unwrap_or_else(|| {
                leak(Self {
                    written: Some(self),
                    learnt: OnceCell::from(learnt),
                    ..Self::unlearnt(
                        self.def,
                        self.module,
                        self.bases.clone(),
                        self.external_bases.clone(),
                    )
                })
            });
        self.instances.borrow_mut()[at].1 = instance;
        instance
    }

    fn learn(&'static self, program: &Program, given: Option<&Given>) -> Learnt {
        self.is_being_learnt.set(true);
        let learnt = learn(program, self, given);
        self.is_being_learnt.set(false);
        learnt
    }

    fn learnt(&'static self, program: &Program) -> Option<&'static Learnt> {
        if self.learnt.get().is_none() && !self.is_being_learnt.get() {
            self.learnt.get_or_init(|| self.learn(program, None));
        }
        self.learnt.get()
    }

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

    /// What `__init__` gives it, in order.
    pub fn attributes(&'static self, program: &Program) -> &'static [Attribute] {
        self.learnt(program).map_or(&[], |it| &it.attributes)
    }

    /// Whether it has many children of a class, as a stack has of its layers.
    pub fn repeats(&'static self, program: &Program, child: &Self) -> bool {
        self.learnt(program)
            .is_some_and(|it| it.repeated.contains(&child))
    }

    pub fn members(
        &'static self,
        program: &Program,
    ) -> impl Iterator<Item = &'static Member> + use<> {
        self.attributes(program)
            .iter()
            .flat_map(|attribute| &attribute.members)
    }

    /// Whether it has children, and weights somewhere.
    pub fn has_parts(&'static self, program: &Program) -> bool {
        self.members(program).any(Member::is_module) && self.is_weighted(program)
    }

    /// Whether accelerate cuts it unless it is listed.
    pub fn can_be_cut(&'static self, program: &Program) -> bool {
        remembered(&self.can_be_cut, || {
            self.has_parts(program) && !self.is_layer_with_tail(program)
        })
    }

    /// Children with no weights go with the layer before them. A map that has them all on one device names their
    /// parent in their place, which then gets the hook.
    fn is_layer_with_tail(&'static self, program: &Program) -> bool {
        let counts =
            |it: &Member| it.is_module() || it.is_weighted(program) || *it == Member::Unresolved;
        let parts = self
            .attributes(program)
            .iter()
            .filter(|it| it.members.iter().any(counts));
        let parts: Vec<_> = parts.map(|it| &it.members).collect();
        let is_layer = |it: &Member| {
            matches!(
                it,
                Member::Layer {
                    is_weighted: true,
                    ..
                }
            )
        };
        let is_bare = |it: &Member| !it.is_weighted(program) && *it != Member::Unresolved;
        matches!(&parts[..], [first, tail @ ..]
            if !tail.is_empty() && first.iter().all(is_layer) && tail.iter().copied().flatten().all(is_bare))
            && self.unseen_base().is_none()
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
