//! Resolves paths through modules, imports, renames and globs.

use std::rc::Rc;

use foldhash::{HashMap, HashMapExt};

use super::Program;
use crate::ids::{FileId, FnId, ScopeId, TraitId, TypeId};
use crate::ir::{self, Name};
use crate::library;

/// What a path may mean.
#[derive(Clone)]
pub(crate) enum Def<'p> {
    Module(ScopeId),
    Type(TypeId),
    Variant(TypeId, usize),
    Alias(ScopeId, &'p ir::Alias),
    Trait(TraitId),
    Function(FnId),
    Value(ScopeId, &'p ir::Value),
    /// Something of a type or a trait that the program does not spell out, such as a derived `default`.
    Associated(Option<TypeId>, &'p str),
    /// An item of another crate. The crate is empty for a name that nothing imports.
    Foreign {
        krate: &'p str,
        owner: &'p str,
        name: &'p str,
    },
    /// In a part of this crate that was not read.
    Missing,
}

impl<'p> Def<'p> {
    /// An item at the top of another crate, or with no name the crate itself.
    fn foreign(krate: &'p str, name: &'p str) -> Self {
        let owner = "";
        Self::Foreign { krate, owner, name }
    }

    fn is_missing(&self) -> bool {
        matches!(self, Self::Missing)
    }
}

/// A name has several meanings under `#[cfg]`, or as both a module and a function.
pub(super) type Defs<'p> = Rc<[Def<'p>]>;

pub(super) enum Binding<'p> {
    Item(Def<'p>),
    Import(&'p [Name]),
}

pub(super) struct Scope<'p> {
    pub file: FileId,
    pub parent: Option<ScopeId>,
    /// A function's body or an included file, which also sees the names around it.
    pub is_block: bool,
    pub names: HashMap<&'p str, Vec<Binding<'p>>>,
    pub globs: Vec<&'p [Name]>,
    /// The files that it names in `include!`.
    pub included: Vec<ScopeId>,
}

impl<'p> Scope<'p> {
    pub fn new(file: FileId, parent: Option<ScopeId>) -> Self {
        Self {
            file,
            parent,
            is_block: false,
            names: HashMap::new(),
            globs: Vec::new(),
            included: Vec::new(),
        }
    }

    pub fn bind(&mut self, name: &'p str, binding: Binding<'p>) {
        self.names.entry(name).or_default().push(binding);
    }
}

/// The lookups in progress, so that cyclic imports end.
type Open<'p> = Vec<(ScopeId, &'p str)>;

/// The longest chain of imports and aliases that is followed.
const MAX_CHAIN: usize = 64;

impl<'p> Program<'p> {
    /// A scope and those around it, innermost first.
    pub(super) fn ancestors(&self, scope: ScopeId) -> impl Iterator<Item = ScopeId> {
        std::iter::successors(Some(scope), |scope| self.scopes[*scope].parent)
    }

    /// Whether `outer` is `scope` or a module around it.
    pub fn encloses(&self, outer: ScopeId, scope: ScopeId) -> bool {
        self.ancestors(scope).any(|around| around == outer)
    }

    pub fn file_of(&self, scope: ScopeId) -> FileId {
        self.scopes[scope].file
    }

    /// The root module of the crate that a file is in.
    pub fn crate_of(&self, file: FileId) -> ScopeId {
        self.root_of(file.scope())
    }

    fn root_of(&self, scope: ScopeId) -> ScopeId {
        self.ancestors(scope).last().unwrap_or(scope)
    }

    pub fn resolve(&self, scope: ScopeId, path: &'p [Name]) -> Vec<Def<'p>> {
        self.path(scope, path, &mut Vec::new())
    }

    pub(super) fn traits_named(&self, scope: ScopeId, path: &'p ir::Path) -> Vec<TraitId> {
        let defs = self.resolve(scope, &path.segments).into_iter();
        defs.filter_map(|def| match def {
            Def::Trait(id) => Some(id),
            _ => None,
        })
        .collect()
    }

    /// Whether a path leads to the macro that the tables know by its name.
    pub fn is_known_macro(&self, scope: ScopeId, path: &'p ir::Path) -> bool {
        let mut imported = self.files.iter().flat_map(|file| &file.macro_crates);
        let are_all_known =
            imported.all(|krate| library::is_known(krate) || &**krate == "serde_derive");
        self.resolve(scope, &path.segments)
            .iter()
            .all(|def| match *def {
                Def::Foreign { krate, name, .. } if !krate.is_empty() => {
                    name == path.last() && library::macro_of(krate, name)
                }
                Def::Missing => false,
                _ => are_all_known,
            })
    }

    pub fn module_of(&self, scope: ScopeId) -> ScopeId {
        self.ancestors(scope)
            .find(|scope| !self.scopes[*scope].is_block)
            .unwrap_or(scope)
    }

    fn path(&self, scope: ScopeId, path: &'p [Name], open: &mut Open<'p>) -> Vec<Def<'p>> {
        let Some((first, rest)) = path.split_first() else {
            return vec![Def::Missing];
        };
        let start = match &**first {
            "crate" => return self.absolute(scope, rest, open),
            "self" => vec![Def::Module(self.module_of(scope))],
            "super" => self.member(Def::Module(self.module_of(scope)), first, open),
            name => self.lexical(scope, name, !rest.is_empty(), open),
        };
        self.descend(start, rest, open)
    }

    fn descend(
        &self,
        mut defs: Vec<Def<'p>>,
        path: &'p [Name],
        open: &mut Open<'p>,
    ) -> Vec<Def<'p>> {
        for segment in path {
            let members = defs
                .into_iter()
                .flat_map(|it| self.member(it, segment, open));
            defs = members.take(MAX_CHAIN).collect();
        }
        defs.extend(defs.is_empty().then_some(Def::Missing));
        defs
    }

    fn absolute(&self, scope: ScopeId, path: &'p [Name], open: &mut Open<'p>) -> Vec<Def<'p>> {
        if self.is_fragment {
            return vec![Def::Missing];
        }
        // A folder may have been copied out of its crate, and then only the end of a path is in it.
        let guesses = (0..path.len().saturating_sub(1).max(1))
            .flat_map(|skipped| self.ancestors(scope).map(move |outer| (outer, skipped)));
        ([(self.root_of(scope), 0)].into_iter().chain(guesses))
            .map(|(module, skipped)| {
                self.descend(vec![Def::Module(module)], &path[skipped..], open)
            })
            .find(|defs| !matches!(defs[..], [Def::Missing]))
            .unwrap_or_else(|| vec![Def::Missing])
    }

    /// The first segment of a path.
    fn lexical(
        &self,
        scope: ScopeId,
        name: &'p str,
        is_prefix: bool,
        open: &mut Open<'p>,
    ) -> Vec<Def<'p>> {
        let is_crate =
            is_prefix && name.starts_with(char::is_lowercase) && !library::is_primitive(name);
        let mut unseen = false;
        for outer in self.ancestors(scope) {
            let defs = self.lookup(outer, name, open);
            unseen |= defs.iter().any(Def::is_missing);
            let is_named = self.scopes[outer].names.contains_key(name);
            let found: Vec<_> = defs
                .iter()
                .filter(|def| is_named || !def.is_missing())
                .filter(|def| !is_prefix || !matches!(def, Def::Function(_)))
                // `use anyhow::anyhow` names a macro, and does not hide its crate.
                .filter(|def| {
                    !(is_crate && matches!(def, Def::Foreign { krate, .. } if *krate == name))
                })
                .cloned()
                .collect();
            if !found.is_empty() {
                return found;
            }
            if !self.scopes[outer].is_block {
                break;
            }
        }
        vec![match self.crates.get(name) {
            Some(root) if !library::is_candle(name) => Def::Module(*root),
            _ if is_crate || library::is_candle(name) => Def::foreign(name, ""),
            _ if unseen && !library::is_prelude(name) => Def::Missing,
            _ => Def::foreign("", name),
        }]
    }

    /// What a module calls `name`. It includes [`Def::Missing`] if a glob may hide more.
    fn lookup(&self, scope: ScopeId, name: &'p str, open: &mut Open<'p>) -> Defs<'p> {
        if let Some(known) = self.resolved.borrow().get(&(scope, name)) {
            return known.clone();
        }
        if open.contains(&(scope, name)) || open.len() > MAX_CHAIN {
            // `use pick::pick` asks for the module `pick` while that name is being looked up.
            let bindings = self.scopes[scope].names.get(name).into_iter().flatten();
            return bindings
                .filter_map(|binding| match binding {
                    Binding::Item(def) => Some(def.clone()),
                    Binding::Import(_) => None,
                })
                .collect();
        }
        open.push((scope, name));
        let mut found = Vec::new();
        // Globs are searched breadth first, each module once, so that cycles of them cost little.
        let (mut modules, mut next) = (vec![scope], 0);
        while let Some(&module) = modules.get(next) {
            next += 1;
            let Scope { names, globs, .. } = &self.scopes[module];
            for binding in names.get(name).into_iter().flatten() {
                match binding {
                    Binding::Item(def) => found.push(def.clone()),
                    Binding::Import(path) => found.extend(self.path(module, path, open)),
                }
            }
            let included = self.scopes[module].included.iter();
            let mut imported: Vec<_> = included.map(|inner| Def::Module(*inner)).collect();
            for glob in globs.iter().filter(|_| !names.contains_key(name)) {
                imported.extend(self.glob(module, glob, open));
            }
            for def in imported {
                match def {
                    Def::Module(inner) if !modules.contains(&inner) => modules.push(inner),
                    Def::Type(ty) => found.extend(self.variant(ty, name)),
                    Def::Missing => found.push(Def::Missing),
                    Def::Foreign {
                        krate, name: owner, ..
                    } if library::has(krate, owner, name) => {
                        found.push(Def::Foreign { krate, owner, name })
                    }
                    Def::Foreign { krate, .. } if !library::is_known(krate) => {
                        found.push(Def::Missing)
                    }
                    _ => {}
                }
            }
        }
        open.pop();
        found.truncate(MAX_CHAIN);
        let found: Defs = found.into();
        // An empty answer inside a cycle may be incomplete.
        if open.is_empty() || !found.is_empty() {
            self.resolved
                .borrow_mut()
                .insert((scope, name), found.clone());
        }
        found
    }

    /// The module that a glob names. Its path is not looked up through other globs of the same module.
    fn glob(&self, scope: ScopeId, path: &'p [Name], open: &mut Open<'p>) -> Vec<Def<'p>> {
        let Some(first) = path.first().map(|first| &**first) else {
            return Vec::new();
        };
        let is_bound = self.scopes[scope].is_block || self.scopes[scope].names.contains_key(first);
        match self.crates.get(first) {
            _ if is_bound || matches!(first, "crate" | "self" | "super") => {
                self.path(scope, path, open)
            }
            _ if library::is_known(first) => {
                vec![Def::foreign(
                    first,
                    path[1..].last().map_or("", |last| last),
                )]
            }
            Some(root) => self.descend(vec![Def::Module(*root)], &path[1..], open),
            None => vec![Def::Missing],
        }
    }

    fn variant(&self, ty: TypeId, name: &str) -> Option<Def<'p>> {
        let mut variants = self.types[ty].def.variants.iter();
        (variants.position(|variant| **variant == *name)).map(|at| Def::Variant(ty, at))
    }

    /// What `name` means inside a type.
    pub fn associated(&self, ty: TypeId, name: &'p str) -> Vec<Def<'p>> {
        let mut found = Vec::from_iter(self.variant(ty, name));
        found.extend(self.methods(ty, name).into_iter().map(Def::Function));
        if found.is_empty() {
            found.push(Def::Associated(Some(ty), name));
        }
        found
    }

    fn member(&self, def: Def<'p>, name: &'p str, open: &mut Open<'p>) -> Vec<Def<'p>> {
        match def {
            Def::Module(module) if name == "super" => {
                let parent = self.scopes[module].parent;
                vec![parent.map_or(Def::Missing, |parent| Def::Module(self.module_of(parent)))]
            }
            Def::Module(module) => {
                let mut defs = self.lookup(module, name, open).to_vec();
                match defs.iter().all(Def::is_missing) {
                    true => defs.truncate(1),
                    false => defs.retain(|def| !def.is_missing()),
                }
                defs
            }
            Def::Type(ty) => self.associated(ty, name),
            Def::Trait(_) => vec![Def::Associated(None, name)],
            Def::Alias(scope, alias)
                if let ir::Type::Path(target) = &alias.target
                    && open.len() < MAX_CHAIN
                    && !open.contains(&(scope, &alias.name)) =>
            {
                let targets = self.path(scope, &target.segments, open).into_iter();
                open.push((scope, &alias.name));
                let found = targets.flat_map(|it| self.member(it, name, open)).collect();
                open.pop();
                found
            }
            Def::Foreign { krate, .. } if krate != name && library::is_often_reexported(name) => {
                vec![Def::foreign(name, "")]
            }
            Def::Foreign {
                krate, name: owner, ..
            } => vec![Def::Foreign { krate, owner, name }],
            Def::Missing => vec![Def::Missing],
            _ => Vec::new(),
        }
    }
}
