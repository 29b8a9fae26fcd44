//! Finds the module that an import names, and the names that `import *` gives.

use std::cmp::Reverse;
use std::fs;
use std::path::{Path, PathBuf};

use foldhash::HashSet;

use super::items::{Module, Program, Symbol};
use crate::syntax::{self, last_of};
use crate::transformers;

impl Program {
    fn at(&self, path: PathBuf) -> &'static Module {
        let known = self.by_path.borrow().get(&path).copied();
        known.unwrap_or_else(|| {
            let module = self.add(syntax::read(&path), false);
            self.by_path.borrow_mut().insert(path, module);
            module
        })
    }

    /// The module that an import names, or only its dotted name.
    pub fn import(
        &self,
        from: &Module,
        level: u32,
        dotted: &str,
    ) -> Result<&'static Module, String> {
        self.locate(from, level, dotted).map(|path| self.at(path))
    }

    fn locate(&self, from: &Module, level: u32, dotted: &str) -> Result<PathBuf, String> {
        let up = level.saturating_sub(1) as usize;
        let kept = match level {
            0 => 0,
            _ => from.package.len().saturating_sub(up),
        };
        let parts = || dotted.split('.').filter(|part| !part.is_empty());
        let name: Vec<&str> = from.package[..kept]
            .iter()
            .map(String::as_str)
            .chain(parts())
            .collect();
        let name = name.join(".");
        let is_known = name.split('.').next() == Some("torch")
            || transformers::is_standard(&name)
            || transformers::is_kernel_library(&name);
        if (is_known && level == 0) || transformers::is_in_table(&name) {
            return Err(name);
        }
        let above = |steps| from.folder.ancestors().nth(steps);
        let libraries = self
            .libraries
            .iter()
            .filter(|_| transformers::is_library(&name));
        let folders: Vec<&Path> = match level {
            0 => above(from.package.len())
                .into_iter()
                .chain(libraries.map(PathBuf::as_path))
                .collect(),
            _ => above(up).into_iter().collect(),
        };
        let find = |folder: &Path| {
            let path = parts().fold(folder.to_owned(), |path, part| path.join(part));
            [path.join("__init__.py"), path.with_extension("py")]
                .into_iter()
                .find(|it| it.is_file())
        };
        folders
            .into_iter()
            .find_map(find)
            .ok_or_else(|| match level {
                // A file that was copied out of transformers still reaches up for its shared code.
                3.. if kept == 0 => format!("transformers.{name}"),
                _ => name,
            })
    }

    /// What `from module import name` gives.
    pub(super) fn exported(&self, module: &'static Module, name: &str) -> Symbol {
        let own = module
            .names
            .contains_key(name)
            .then(|| self.lookup(module, name));
        own.flatten()
            .unwrap_or_else(|| match self.import(module, 1, name) {
                Ok(inner) if module.is_package() => Symbol::Module(inner),
                Err(dotted)
                    if transformers::is_in_table(&dotted) || transformers::is_auto(name) =>
                {
                    Symbol::External(dotted.into())
                }
                _ => self
                    .starred(module, name, &mut HashSet::default())
                    .unwrap_or_else(|| {
                        Symbol::External(format!("{}.{name}", module.dotted_name()).into())
                    }),
            })
    }

    /// Looks for a name among what a module imports with `*`, at any depth. transformers exports thousands of files in
    /// this way, so those with a like name come first, and a file is parsed only if it has the word.
    pub(super) fn starred(
        &self,
        module: &'static Module,
        name: &str,
        seen: &mut HashSet<usize>,
    ) -> Option<Symbol> {
        if module.stars.is_empty() || !seen.insert(module.index) {
            return None;
        }
        let letters = |text: &'_ str| text.replace('_', "").to_ascii_lowercase();
        let (wanted, mut stars) = (letters(name), module.stars.clone());
        stars.reverse();
        stars.sort_by_cached_key(|star| {
            let own = letters(last_of(star.module));
            Reverse(if wanted.starts_with(&own) {
                own.len()
            } else {
                0
            })
        });
        let may_have = |path: &PathBuf| {
            self.by_path.borrow().contains_key(path)
                || fs::read_to_string(path).map_or(true, |text| {
                    text.contains(name) || text.contains("import *")
                })
        };
        stars.iter().find_map(|star| {
            let other = self.at(self
                .locate(module, star.level, star.module)
                .ok()
                .filter(may_have)?);
            match other.names.get(name) {
                Some(entry) if !entry.is_nested => self.lookup(other, name),
                _ => self.starred(other, name, seen),
            }
        })
    }
}
