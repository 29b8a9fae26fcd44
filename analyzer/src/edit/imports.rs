//! Names the items of `shardable` in a file, by an import where that is safe.

use std::collections::{BTreeMap, BTreeSet};

use super::changes::{Edit, Edits};
use super::code::Code;
use crate::ids::{FileId, ScopeId};

/// The derive and the attribute.
const MACROS: [&str; 2] = ["Shardable", "shardable"];

/// The names that each file has to import from each module.
#[derive(Default)]
pub(crate) struct Imports(BTreeMap<(FileId, &'static str), BTreeSet<&'static str>>);

impl Imports {
    pub fn add(&mut self, file: FileId, module: &'static str, name: &'static str) {
        self.0.entry((file, module)).or_default().insert(name);
    }

    /// How code in `scope` writes the derive or the attribute.
    pub fn path(&mut self, code: &Code, scope: ScopeId, name: &'static str) -> String {
        let file = code.program.file_of(scope);
        let module = &code.program.files[file].module;
        let defines = |name: &str| {
            let types = module.types.iter().map(|def| &def.name);
            (types.chain(module.traits.iter().map(|def| &def.name)))
                .chain(module.outline.iter().map(|def| &def.name))
                .chain(module.inline.iter().map(|def| &def.name))
                .any(|own| **own == *name)
        };
        let mut imports = module.imports.iter();
        match imports.find(|import| import.name.as_deref() == Some(name)) {
            _ if defines("shardable") => return format!("::shardable::{name}"),
            _ if scope != file.scope() || defines(name) || code.optional[file].is_some() => {
                return format!("shardable::{name}");
            }
            Some(import) if import.path == ["shardable".into(), name.into()] => {}
            Some(_) => return format!("shardable::{name}"),
            None => self.add(file, "shardable", name),
        }
        name.into()
    }

    pub fn write(self, code: &Code, edits: &mut Edits) {
        for ((file, module), names) in self.0 {
            let layout = code.layout(file);
            // If the file imports one of the two macros already, the other joins that import.
            let joined = layout.siblings(0).find(|at| {
                matches!(layout.before(*at, 1), "" | ";" | "}")
                    && matches!(layout.run(*at), ["use", from, ":", ":", other, ";"]
                        if from == module && MACROS.contains(&other))
            });
            let mut names = Vec::from_iter(names);
            names.extend(joined.map(|at| layout.token(at + 4)));
            let is_capital = |name: &str| name.starts_with(char::is_uppercase);
            names
                .sort_by_key(|name| (is_capital(name) != code.options.sorts_capitals_first, *name));
            let edit = match joined {
                Some(at) => Edit::replace(layout.span(at + 4), group(&names)),
                None => layout.import(&format!("use {module}::{};", group(&names))),
            };
            edits.add_first(file, edit);
        }
    }
}

/// The end of an import of these names.
pub(crate) fn group(names: &[&str]) -> String {
    match names {
        [only] => (*only).into(),
        _ => format!("{{{}}}", names.join(", ")),
    }
}
