//! Names the derive and the attribute in a file, by an import where that is safe.

use std::collections::BTreeMap;

use super::changes::{Edit, Edits};
use super::code::Code;
use crate::program::{FileId, ScopeId};

/// The derive and the attribute, as rustfmt sorts them since the 2024 edition.
const NAMES: [&str; 2] = ["Shardable", "shardable"];

/// The names that each file has to import.
#[derive(Default)]
pub(crate) struct Imports(BTreeMap<FileId, [bool; 2]>);

impl Imports {
    /// How code in `scope` writes the trait and its derive.
    pub fn derive(&mut self, code: &Code, scope: ScopeId) -> String {
        self.path(code, scope, 0)
    }

    /// How code in `scope` writes the attribute.
    pub fn attribute(&mut self, code: &Code, scope: ScopeId) -> String {
        self.path(code, scope, 1)
    }

    fn path(&mut self, code: &Code, scope: ScopeId, which: usize) -> String {
        let (program, name) = (code.program, NAMES[which]);
        let file = program.file_of(scope);
        let module = &program.files[file].module;
        let binding = |name: &str| {
            module
                .imports
                .iter()
                .find(|import| import.name.as_deref() == Some(name))
        };
        let defines = |name: &str| {
            module
                .types
                .iter()
                .map(|def| &def.name)
                .chain(module.traits.iter().map(|def| &def.name))
                .chain(module.outline.iter().map(|def| &def.name))
                .chain(module.inline.iter().map(|def| &def.name))
                .any(|own| **own == *name)
        };
        match binding(name) {
            _ if scope != file.scope() || defines(name) || defines("shardable") => {}
            Some(import) if matches!(&import.path[..], [krate, item] if &**krate == "shardable" && **item == *name) =>
            {
                return name.into();
            }
            Some(_) => {}
            None => {
                self.0.entry(file).or_default()[which] = true;
                return name.into();
            }
        }
        format!(
            "{}shardable::{name}",
            if defines("shardable") { "::" } else { "" }
        )
    }

    pub fn write(self, code: &Code, edits: &mut Edits) {
        let mut both = NAMES;
        if !code.sorts_capitals_first {
            both.reverse();
        }
        let both = format!("{{{}}}", both.join(", "));
        for (file, needed) in self.0 {
            let layout = code.layout(file);
            let (name, other) = if needed[0] {
                (NAMES[0], NAMES[1])
            } else {
                (NAMES[1], NAMES[0])
            };
            let imports_other = |index: &usize| {
                ["use", "shardable", ":", ":", other, ";"]
                    .iter()
                    .enumerate()
                    .all(|(ahead, token)| layout.token(index + ahead) == *token)
            };
            let edit = match layout
                .siblings(0)
                .filter(|index| matches!(layout.before(*index, 1), "" | ";" | "}"))
                .find(imports_other)
            {
                Some(index) => Edit::replace(layout.span(index + 4), both.clone()),
                None => layout.import(&format!(
                    "use shardable::{};",
                    if needed == [true; 2] { &both } else { name }
                )),
            };
            edits.add_first(file, edit);
        }
    }
}
