//! A project's files, ready to be analysed.

use std::collections::HashMap;
use std::path::PathBuf;

use index_vec::{IndexVec, index_vec};

use super::macros::Shared;
use super::modules::{self, Inputs, Tree, identity};
use super::parse;
use super::threads::in_parallel;
use crate::ids::FileId;
use crate::ir;
use crate::program::Crates;
use crate::report::Location;
use crate::report::SourceFile;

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
    let problems = std::mem::take(&mut tree.missing);
    let id = |path: &PathBuf| tree.ids[&identity(path)];
    let mut loaded = Loaded {
        crates: Crates {
            libraries: inputs
                .libraries
                .iter()
                .map(|(name, root)| (name.clone(), id(root)))
                .collect(),
            tensorless: inputs.tensorless.clone(),
            is_fragment: false,
        },
        problems,
        macros,
        ..Loaded::default()
    };
    let mut reported: Vec<_> = inputs
        .files
        .iter()
        .filter(|(_, is_reported)| *is_reported)
        .map(|(path, _)| id(path))
        .collect();
    let mut is_orphan = index_vec![true; tree.paths.len()];
    tree.children
        .iter()
        .flatten()
        .for_each(|(file, _)| is_orphan[*file] = false);
    let orphans: Vec<_> = tree
        .paths
        .indices()
        .filter(|id| is_orphan[*id] && !tree.is_root(*id, inputs))
        .collect();
    for (id, parsed) in std::mem::take(&mut tree.parsed).into_iter_enumerated() {
        let at = |range: std::ops::Range<usize>| Location {
            file: id.index(),
            start: range.start,
            end: range.end,
        };
        loaded
            .problems
            .extend(parsed.problem.map(|(range, problem)| (at(range), problem)));
        loaded.problems.extend(
            parsed
                .lowered
                .unread
                .iter()
                .map(|(span, reason)| (Location::new(id, *span), reason.clone())),
        );
        loaded.files.push(parsed.file);
        loaded.lowered.push(parsed.lowered);
    }
    // A module for tests is left out, unless it is all that was asked for.
    if reported.len() > 1 {
        let for_tests: Vec<_> = tree
            .children
            .iter()
            .flatten()
            .filter(|(_, is_test)| *is_test)
            .collect();
        reported.retain(|file| !for_tests.contains(&&(*file, true)));
    }
    while let Some(file) = reported.pop() {
        if !std::mem::replace(&mut loaded.files[file].is_reported, true) {
            reported.extend(
                tree.children[file]
                    .iter()
                    .filter(|(_, is_test)| !is_test)
                    .map(|(child, _)| child),
            );
        }
    }
    loaded.adopt(&orphans, &tree);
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
        let files = tree
            .paths
            .into_iter()
            .map(|(_, identity)| identity)
            .zip(tree.parsed);
        let ready = files.filter(|(_, parsed)| !is_stale(parsed)).collect();
        tree = modules::find(inputs, &mut macros, ready);
    }
    (tree, macros)
}

impl Loaded {
    /// Makes each file that nothing declares a module of its folder, so that `super::` finds its neighbours.
    fn adopt(&mut self, orphans: &[FileId], tree: &Tree) {
        let mut folders: HashMap<PathBuf, FileId> = HashMap::new();
        for &orphan in orphans {
            let path = &tree.paths[orphan].1;
            let mut child = (
                orphan,
                if path.ends_with("mod.rs") {
                    path.with_file_name("")
                } else {
                    path.with_extension("")
                },
            );
            while let (Some(folder), Some(name)) = (child.1.parent(), child.1.file_name()) {
                let files = [
                    folder.join("mod.rs"),
                    folder.with_extension("rs"),
                    folder.join("lib.rs"),
                ];
                let known = files
                    .iter()
                    .find_map(|file| tree.ids.get(file))
                    .or(folders.get(folder))
                    .copied();
                let parent = known.unwrap_or_else(|| {
                    *folders
                        .entry(folder.into())
                        .or_insert(self.lowered.push(ir::File::default()))
                });
                let outline = ir::Outline {
                    name: name.to_string_lossy().into(),
                    file: Some(child.0),
                    ..ir::Outline::default()
                };
                self.lowered[parent].module.outline.push(outline);
                if known.is_some() {
                    break;
                }
                child = (parent, folder.into());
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
