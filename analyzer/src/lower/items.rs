//! Items: modules, imports, types and traits.

use syn::visit::Visit;
use syn::{Ident, Item, UseTree, Visibility};

use super::{Lower, attributes, name, own_macros, types};
use crate::attrs::TypeAttrs;
use crate::ir::{self, Import, Module, Name};
use crate::routing::Routes;

impl Lower<'_> {
    pub(super) fn module(&mut self, name: &str, items: &[Item]) -> Module {
        let mut module = Module {
            name: name.into(),
            ..Module::default()
        };
        self.items(items, &mut module);
        module
    }

    pub(super) fn items(&mut self, items: &[Item], module: &mut Module) {
        // Imports come first, since they tell whose a macro is.
        let known = module.imports.len();
        for item in items {
            if let Item::Use(import) = item {
                imports(&import.tree, &mut Vec::new(), &mut module.imports);
            }
        }
        let is_foreign =
            |import: &&Import| (import.path.first()).is_some_and(|it| !own_macros::is_relative(it));
        let foreign = module.imports[known..].iter().filter(is_foreign);
        self.imported
            .extend(foreign.filter_map(|import| import.name.clone()));
        items.iter().for_each(|item| self.item(item, module));
    }

    fn item(&mut self, item: &Item, module: &mut Module) {
        match item {
            Item::ExternCrate(external) => {
                if attributes::uses_macros(&external.attrs) {
                    self.file.macro_crates.push(name(&external.ident));
                }
                if let Some((_, rename)) = &external.rename {
                    module.imports.push(Import {
                        name: Some(name(rename)),
                        path: vec![name(&external.ident)],
                    });
                }
            }
            Item::Struct(def) => {
                let start = (&def.vis, def.struct_token.span);
                let mut lowered = self.type_def(&def.attrs, start, &def.ident, &def.generics);
                self.fields(&def.fields, &mut lowered);
                module.types.push(lowered);
            }
            Item::Enum(def) => {
                let start = (&def.vis, def.enum_token.span);
                let mut lowered = self.type_def(&def.attrs, start, &def.ident, &def.generics);
                for variant in &def.variants {
                    self.fields(&variant.fields, &mut lowered);
                    lowered.variants.push(name(&variant.ident));
                }
                (lowered.fields.iter_mut()).for_each(|field| field.is_private = false);
                module.types.push(lowered);
            }
            Item::Type(alias) => module.aliases.push(ir::Alias {
                name: name(&alias.ident),
                generics: types::generics(&alias.generics),
                target: types::ty(&alias.ty),
            }),
            Item::Const(own) => self.value(&own.ident, &own.ty, &own.expr, false, module),
            Item::Static(own) => {
                let is_mutable = matches!(own.mutability, syn::StaticMutability::Mut(_));
                self.value(&own.ident, &own.ty, &own.expr, is_mutable, module)
            }
            Item::Fn(function) if !attributes::is_test(&function.attrs) => {
                let is_private = matches!(function.vis, Visibility::Inherited);
                module.functions.push(self.function(
                    &function.sig,
                    Some(&function.block),
                    is_private,
                    Routes::default(),
                ));
            }
            Item::Impl(block) if !attributes::is_test(&block.attrs) => {
                module.impls.push(self.implementation(block))
            }
            Item::Trait(def) => {
                let functions = def.items.iter().filter_map(|item| match item {
                    syn::TraitItem::Fn(function) => Some(self.function(
                        &function.sig,
                        function.default.as_ref(),
                        false,
                        Routes::default(),
                    )),
                    _ => None,
                });
                let functions = functions.collect();
                let associated = def.items.iter().filter_map(|item| match item {
                    syn::TraitItem::Type(own) => {
                        Some(types::generic(name(&own.ident), &own.bounds))
                    }
                    _ => None,
                });
                module.traits.push(ir::Trait {
                    name: name(&def.ident),
                    name_span: self.at(def.ident.span()),
                    supertraits: types::bounds(&def.supertraits),
                    types: associated.collect(),
                    functions,
                });
            }
            Item::Mod(inner) if !attributes::is_stand_in(inner) => self.submodule(inner, module),
            Item::Macro(call) if !attributes::is_test(&call.attrs) => match &call.ident {
                Some(defined) => self.define_macro(name(defined), call),
                None => {
                    let known = self.file.unread.len();
                    self.item_macro(&call.mac, module);
                    let allowed = TypeAttrs::parse(&attributes::expanded(&call.attrs)).allow;
                    if allowed.iter().any(|lint| lint == "unanalysed_code") {
                        self.file.unread.truncate(known);
                    }
                }
            },
            _ => {}
        }
    }

    fn submodule(&mut self, inner: &syn::ItemMod, module: &mut Module) {
        let is_test = attributes::is_test(&inner.attrs);
        let mut paths = attributes::module_paths(&inner.attrs);
        let Some((_, items)) = &inner.content else {
            // Where no `cfg_attr` holds, the file is in its usual place.
            let is_usual = !inner.attrs.iter().any(|attr| attr.path().is_ident("path"));
            let (has_paths, span) = (!paths.is_empty(), self.at(inner.ident.span()));
            let paths = paths.into_iter().map(Some).chain(is_usual.then_some(None));
            return module.outline.extend(paths.map(|path| ir::Outline {
                name: name(&inner.ident),
                is_optional: has_paths && path.is_none(),
                path,
                is_test,
                span,
                ..ir::Outline::default()
            }));
        };
        let outer = self.macros.len();
        module.inline.extend((!is_test).then(|| Module {
            path: paths.pop(),
            ..self.module(&name(&inner.ident), items)
        }));
        if !attributes::uses_macros(&inner.attrs) {
            self.macros.truncate(outer);
        }
    }

    /// A constant or a static. The items in its initializer are read as those in a function are.
    fn value(
        &mut self,
        ident: &Ident,
        ty: &syn::Type,
        value: &syn::Expr,
        is_mutable: bool,
        module: &mut Module,
    ) {
        struct HasItem(bool);
        impl Visit<'_> for HasItem {
            fn visit_item(&mut self, _: &Item) {
                self.0 = true;
            }
        }
        let (name, ty, mut search) = (name(ident), types::ty(ty), HasItem(false));
        module.values.push(ir::Value {
            name,
            ty,
            is_mutable,
        });
        search.visit_expr(value);
        if search.0 {
            let own: syn::ItemFn =
                syn::parse_quote_spanned!(ident.span()=> fn __initializer() { #value });
            self.item(&Item::Fn(own), module);
        }
    }
}

fn imports(tree: &UseTree, prefix: &mut Vec<Name>, found: &mut Vec<Import>) {
    let mut bind = |ident: &Ident, rename: Option<&Ident>| {
        let mut path = prefix.clone();
        if ident != "self" {
            path.push(name(ident));
        }
        let name = rename.map(name).or_else(|| path.last().cloned());
        found.push(Import {
            name: Some(name.unwrap_or_default()),
            path,
        });
    };
    match tree {
        UseTree::Name(leaf) => bind(&leaf.ident, None),
        UseTree::Rename(leaf) => bind(&leaf.ident, Some(&leaf.rename)),
        UseTree::Glob(_) => found.push(Import {
            name: None,
            path: prefix.clone(),
        }),
        UseTree::Group(group) => group
            .items
            .iter()
            .for_each(|tree| imports(tree, prefix, found)),
        UseTree::Path(step) => {
            prefix.push(name(&step.ident));
            imports(&step.tree, prefix, found);
            prefix.pop();
        }
    }
}
