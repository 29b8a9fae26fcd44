//! Numbers the items of all files, and attaches each impl to its types.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;

use index_vec::{IndexSlice, IndexVec};

use super::names::{Binding, Scope};
use super::{
    Context, Crates, Def, Facts, FnInfo, ImplInfo, Program, TraitInfo, Ty, TypeInfo, written,
};
use crate::ids::{FileId, FnId, ImplId, ScopeId};
use crate::ir;

impl<'p> Program<'p> {
    pub fn new(files: &'p IndexSlice<FileId, [ir::File]>, crates: &'p Crates) -> Self {
        let mut program = Self {
            writes_in_place: files.iter().any(|file| file.mutates_in_place),
            files,
            types: IndexVec::new(),
            impls: IndexVec::new(),
            functions: IndexVec::new(),
            traits: IndexVec::new(),
            macros: Vec::new(),
            extensions: HashMap::new(),
            implicit: HashMap::new(),
            scopes: files.indices().map(|file| Scope::new(file, None)).collect(),
            tensorless: &crates.tensorless,
            is_fragment: crates.is_fragment,
            crates: crates
                .libraries
                .iter()
                .map(|(name, file)| (name.as_str(), file.scope()))
                .collect(),
            states: OnceCell::new(),
            callers: OnceCell::new(),
            resolved: RefCell::default(),
        };
        for (id, file) in files.iter_enumerated() {
            program.index(id.scope(), &file.module);
        }
        for id in program.impls.indices() {
            program.attach(id);
        }
        for id in program.types.indices() {
            let TypeInfo { def, scope, .. } = program.types[id];
            let context = Context::of_type(scope, id, &def.generics);
            for field in &def.fields {
                let mut ty = program.ty(&field.ty, &context);
                if field.opaque {
                    let hidden = program.named_in(&ty);
                    program.types[id].hidden.extend(hidden);
                    ty = written::opaque(&field.ty);
                }
                program.types[id].fields.push(ty);
            }
        }
        program.gather_facts();
        program.find_raw_weights();
        program
    }

    fn index(&mut self, scope: ScopeId, module: &'p ir::Module) {
        let file = self.scopes[scope].file;
        for import in &module.imports {
            match &import.name {
                Some(name) => self.scopes[scope].bind(name, Binding::Import(&import.path)),
                None => self.scopes[scope].globs.push(&import.path),
            }
        }
        for def in &module.types {
            self.define(scope, &def.name, Def::Type(self.types.next_idx()));
            self.types.push(TypeInfo {
                def,
                scope,
                file,
                fields: Vec::new(),
                impls: Vec::new(),
                functions: Vec::new(),
                is_shardable: def.derives,
                is_builder: false,
                hidden: Vec::new(),
                facts: Facts::default(),
            });
        }
        for alias in &module.aliases {
            self.define(scope, &alias.name, Def::Alias(scope, alias));
        }
        for value in &module.values {
            self.define(scope, &value.name, Def::Value(scope, value));
        }
        for id in self.add_functions(scope, &module.functions, None) {
            self.define(scope, &self.functions[id].def.name, Def::Function(id));
        }
        for def in &module.traits {
            let functions = self.add_functions(scope, &def.functions, None);
            self.define(scope, &def.name, Def::Trait(self.traits.next_idx()));
            self.traits.push(TraitInfo {
                def,
                scope,
                functions,
                implementors: Vec::new(),
                is_open: false,
                is_numeric: false,
            });
        }
        for def in &module.impls {
            let id = self.impls.next_idx();
            self.impls.push(ImplInfo {
                def,
                scope,
                file,
                target: Ty::Unknown,
                functions: Vec::new(),
            });
            self.impls[id].functions = self.add_functions(scope, &def.functions, Some(id));
        }
        for inner in &module.inline {
            let id = self.add_scope(scope, inner, false);
            self.define(scope, &inner.name, Def::Module(id));
        }
        for outline in &module.outline {
            let inner = outline.file.map(FileId::scope);
            match inner {
                Some(inner) if outline.is_included => {
                    self.scopes[scope].included.push(inner);
                    self.scopes[inner].is_block = true;
                }
                None if outline.is_optional => {}
                _ => self.define(
                    scope,
                    &outline.name,
                    inner.map_or(Def::Missing, Def::Module),
                ),
            }
            // A file has one parent, and is never its own ancestor.
            if let Some(inner) = inner.filter(|inner| {
                self.scopes[*inner].parent.is_none()
                    && self.ancestors(scope).all(|outer| outer != *inner)
            }) {
                self.scopes[inner].parent = Some(scope);
            }
        }
        self.macros
            .extend(module.macros.iter().map(|call| (scope, call)));
    }

    fn define(&mut self, scope: ScopeId, name: &'p str, def: Def<'p>) {
        self.scopes[scope].bind(name, Binding::Item(def));
    }

    fn add_scope(&mut self, parent: ScopeId, module: &'p ir::Module, is_block: bool) -> ScopeId {
        let id = self.scopes.next_idx();
        self.scopes.push(Scope {
            is_block,
            ..Scope::new(self.scopes[parent].file, Some(parent))
        });
        self.index(id, module);
        id
    }

    fn add_functions(
        &mut self,
        outer: ScopeId,
        defs: &'p [ir::Function],
        owner: Option<ImplId>,
    ) -> Vec<FnId> {
        let add = |def: &'p ir::Function| {
            let scope = (def.items.as_ref()).map_or(outer, |own| self.add_scope(outer, own, true));
            self.functions.push(FnInfo {
                def,
                scope,
                file: self.scopes[scope].file,
                owner,
                signature: OnceCell::new(),
            })
        };
        defs.iter().map(add).collect()
    }

    /// Gives an impl's functions to the types that it is for.
    fn attach(&mut self, id: ImplId) {
        let ImplInfo { def, scope, .. } = self.impls[id];
        let target = self.ty(&def.target, &Context::of_impl(scope, &def.generics));
        let of_trait = def.of_trait.as_ref();
        let traits = of_trait.map_or(Vec::new(), |path| self.traits_named(scope, path));
        let mut functions = self.impls[id].functions.clone();
        if def.of_trait.is_some() && traits.is_empty() {
            for &function in &functions {
                let name = &self.functions[function].def.name;
                self.implicit.entry(name).or_default().push(function);
            }
        }
        let inherited = traits.iter().flat_map(|id| &self.traits[*id].functions);
        functions.extend(inherited.filter(|id| {
            let default = self.functions[**id].def;
            default.body.is_some() && def.functions.iter().all(|own| own.name != default.name)
        }));
        let types = target.candidates();
        for &ty in &types {
            let info = &mut self.types[ty];
            info.impls.push(id);
            info.functions.extend(&functions);
            info.is_shardable |= of_trait.is_some_and(|path| path.last() == "Shardable");
        }
        for &implemented in &traits {
            let info = &mut self.traits[implemented];
            info.is_numeric = target == Ty::Plain
                && (info.is_numeric || !info.is_open && info.implementors.is_empty());
            info.implementors.extend(&types);
            info.is_open |= types.is_empty();
        }
        if types.is_empty() {
            for function in functions {
                let name = &self.functions[function].def.name;
                self.extensions.entry(name).or_default().push(function);
            }
        }
        self.impls[id].target = target;
    }
}
