//! A project's files, ready to be analysed.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;

use index_vec::IndexVec;

use super::macros::Shared;
use super::modules::{self, Inputs, Tree, identity};
use super::parse;
use super::threads::in_parallel;
use crate::ids::FileId;
use crate::ir;
use crate::program::{Crates, reached_from};
use crate::report::{Location, SourceFile};

/// How often files are read again because others define their macros. Each time follows one more level of those.
const MAX_PASSES: usize = 16;

#[derive(Default)]
pub(crate) struct Loaded {
    pub files: IndexVec<FileId, SourceFile>,
    /// One for each file, then one for each folder that has to stand in for a module.
    pub lowered: IndexVec<FileId, ir::File>,
    pub crates: Crates,
    pub problems: Vec<(Location, String)>,
    macros: Shared,
}

pub(crate) fn load(inputs: &Inputs) -> Loaded {
    let (mut tree, macros) = find_with_macros(inputs);
    let id = |path: &Path| tree.ids[&identity(path)];
    let libraries = (inputs.libraries.iter()).map(|(name, root)| (name.clone(), id(root)));
    let mut loaded = Loaded {
        crates: Crates {
            libraries: libraries.collect(),
            tensorless: inputs.tensorless.clone(),
            is_fragment: false,
        },
        problems: std::mem::take(&mut tree.missing),
        macros,
        ..Loaded::default()
    };
    for (id, parsed) in std::mem::take(&mut tree.parsed).into_iter_enumerated() {
        if let Some((Range { start, end }, problem)) = parsed.problem {
            let file = id.index();
            loaded
                .problems
                .push((Location { file, start, end }, problem));
        }
        for (span, reason) in parsed.lowered.unread.iter().cloned() {
            loaded.problems.push((Location::new(id, span), reason));
        }
        loaded.files.push(parsed.file);
        loaded.lowered.push(parsed.lowered);
    }
    let mut reported: Vec<_> = (inputs.files.iter())
        .filter(|(_, is_reported)| *is_reported)
        .map(|(path, _)| id(path))
        .collect();
    // A module for tests is left out, unless it is all that was asked for.
    if reported.len() > 1 {
        reported.retain(|file| !tree.nodes[*file].is_for_tests);
    }
    for file in reached_from(reported, |file| tree.nodes[file].children.clone()) {
        loaded.files[file].is_reported = true;
    }
    loaded.adopt_orphans(&tree);
    loaded
}

/// Finds the files, and reads again those that call a macro which another turns out to define.
fn find_with_macros(inputs: &Inputs) -> (Tree, Shared) {
    let mut macros = Shared::new();
    let mut tree = modules::find(inputs, &mut macros, HashMap::new());
    for _ in 0..MAX_PASSES {
        let is_stale = |parsed: &parse::Parsed| parsed.macros.is_stale(&macros);
        if !tree.parsed.iter().any(is_stale) {
            break;
        }
        let files = (tree.nodes.into_iter().map(|node| node.identity)).zip(tree.parsed);
        let ready = files.filter(|(_, parsed)| !is_stale(parsed)).collect();
        tree = modules::find(inputs, &mut macros, ready);
    }
    (tree, macros)
}

impl Loaded {
    /// Makes each file that nothing declares a module of its folder, so that `super::` finds its neighbours.
    fn adopt_orphans(&mut self, tree: &Tree) {
        let mut folders: HashMap<&Path, FileId> = HashMap::new();
        for (mut child, node) in tree.nodes.iter_enumerated().filter(|(_, it)| it.is_orphan) {
            let mut modules = node.identity.ancestors();
            if node.identity.ends_with("mod.rs") {
                modules.next();
            }
            for (module, folder) in modules.zip(modules.skip(1)) {
                let files = [
                    folder.join("mod.rs"),
                    folder.with_extension("rs"),
                    folder.join("lib.rs"),
                ];
                let known = files.iter().find_map(|file| tree.ids.get(file));
                let known = known.or(folders.get(folder)).copied();
                let parent = known.unwrap_or_else(|| self.lowered.push(ir::File::default()));
                folders.insert(folder, parent);
                let name = module.file_name().unwrap_or_default().to_string_lossy();
                self.lowered[parent].module.outline.push(ir::Outline {
                    name: name.trim_end_matches(".rs").into(),
                    file: Some(std::mem::replace(&mut child, parent)),
                    ..ir::Outline::default()
                });
                if known.is_some() {
                    break;
                }
            }
        }
    }

    /// Replaces texts, and reads no other file again. They must declare the same modules.
    ///
    /// It fails with the first that does not parse.
    pub fn replace(&mut self, texts: &[(FileId, String)]) -> Result<(), (FileId, String)> {
        let parsed = in_parallel(texts, |(id, text)| {
            parse::parse(&self.files[*id].path, Some(text), &self.macros)
        });
        for (&(id, _), mut parsed) in texts.iter().zip(parsed) {
            if let Some((_, problem)) = parsed.problem {
                return Err((id, problem));
            }
            take_links(&mut self.lowered[id].module, &mut parsed.lowered.module);
            parsed.file.is_reported = self.files[id].is_reported;
            (self.files[id], self.lowered[id]) = (parsed.file, parsed.lowered);
        }
        Ok(())
    }
}

fn take_links(old: &mut ir::Module, new: &mut ir::Module) {
    new.outline = std::mem::take(&mut old.outline);
    old.inner_mut()
        .zip(new.inner_mut())
        .for_each(|(old, new)| take_links(old, new));
}
