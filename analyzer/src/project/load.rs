//! Finds a project's files by their `mod` items, parses them in parallel, and links them into trees.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};

use super::parse::{self, Parsed};
use super::{Project, SourceFile, in_parallel};
use crate::ir;
use crate::program::FileId;
use crate::report::Location;

#[derive(Default)]
pub(crate) struct Loaded {
    pub files: Vec<SourceFile>,
    /// One for each file, then one for each folder that has to stand in for a module.
    pub lowered: Vec<ir::File>,
    pub libraries: Vec<(String, FileId)>,
    pub problems: Vec<(Location, String)>,
}

/// One spelling for all the paths of a file.
pub(super) fn identity(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| {
        let mut folded = PathBuf::new();
        for component in std::path::absolute(path)
            .as_deref()
            .unwrap_or(path)
            .components()
        {
            match component {
                Component::ParentDir => drop(folded.pop()),
                other => folded.push(other),
            }
        }
        folded
    })
}

struct Loader<'a> {
    project: &'a Project,
    ids: HashMap<PathBuf, FileId>,
    /// Each file's path, loaded or not.
    paths: Vec<(PathBuf, PathBuf)>,
    /// The files that each file declares, and whether only for tests.
    children: Vec<Vec<(FileId, bool)>>,
    loaded: Loaded,
}

pub(crate) fn load(project: &Project) -> Loaded {
    let mut loader = Loader {
        project,
        ids: HashMap::new(),
        paths: Vec::new(),
        children: Vec::new(),
        loaded: Loaded::default(),
    };
    let mut reported: Vec<_> = project
        .files
        .iter()
        .filter(|(_, is_reported)| *is_reported)
        .map(|(path, _)| loader.add(path))
        .collect();
    for (path, _) in &project.files {
        loader.add(path);
    }
    while loader.loaded.files.len() < loader.paths.len() {
        for parsed in loader.parse_pending() {
            loader.link(parsed);
        }
    }
    let for_tests: Vec<_> = loader
        .children
        .iter()
        .flatten()
        .filter(|(_, is_test)| *is_test)
        .map(|(file, _)| *file)
        .collect();
    // A module for tests is left out, unless it is all that was asked for.
    if reported.len() > 1 {
        reported.retain(|file| !for_tests.contains(file));
    }
    while let Some(file) = reported.pop() {
        if !std::mem::replace(&mut loader.loaded.files[file].is_reported, true) {
            reported.extend(
                loader.children[file]
                    .iter()
                    .filter(|(_, is_test)| !is_test)
                    .map(|(child, _)| child),
            );
        }
    }
    loader.loaded.libraries = project
        .libraries
        .iter()
        .map(|(name, root)| (name.clone(), loader.ids[&identity(root)]))
        .collect();
    loader.adopt_orphans();
    loader.loaded
}

impl Loader<'_> {
    fn add(&mut self, path: &Path) -> FileId {
        *self
            .ids
            .entry(identity(path))
            .or_insert_with_key(|identity| {
                self.paths.push((path.into(), identity.clone()));
                self.paths.len() - 1
            })
    }

    fn parse_pending(&self) -> Vec<Parsed> {
        let pending = &self.paths[self.loaded.files.len()..];
        in_parallel(pending, |(path, identity)| {
            parse::parse(path, self.project.texts.get(identity))
        })
    }

    fn link(
        &mut self,
        Parsed {
            file,
            mut lowered,
            problem,
        }: Parsed,
    ) {
        let id = self.loaded.files.len();
        self.children.push(Vec::new());
        let parent = file.path.parent().unwrap_or(Path::new(""));
        // A crate's root may have any name, so both places where modules can be are tried.
        let folders = match is_index(&file.path) {
            true => vec![parent.to_owned()],
            false => vec![file.path.with_extension(""), parent.to_owned()],
        };
        self.link_module(id, &mut lowered.module, &folders, &[parent.to_owned()]);
        self.loaded.problems.extend(problem.map(|(range, problem)| {
            (
                Location {
                    file: id,
                    start: range.start,
                    end: range.end,
                },
                problem,
            )
        }));
        self.loaded.files.push(file);
        self.loaded.lowered.push(lowered);
    }

    /// `folders` may hold the module's own modules, and a `#[path]` is relative to one of `bases`.
    fn link_module(
        &mut self,
        id: FileId,
        module: &mut ir::Module,
        folders: &[PathBuf],
        bases: &[PathBuf],
    ) {
        for outline in &mut module.outline {
            let mut candidates: Vec<_> = outline
                .path
                .iter()
                .flat_map(|path| bases.iter().map(move |base| base.join(path)))
                .collect();
            candidates.extend(folders.iter().flat_map(|folder| {
                [
                    folder.join(format!("{}.rs", outline.name)),
                    folder.join(&*outline.name).join("mod.rs"),
                ]
            }));
            let found = candidates
                .into_iter()
                .find(|path| path.is_file() || self.project.texts.contains_key(&identity(path)));
            match found {
                Some(path) if outline.is_test => self.children[id]
                    .extend(self.ids.get(&identity(&path)).map(|file| (*file, true))),
                Some(path) => {
                    let file = self.add(&path);
                    outline.file = Some(file);
                    self.children[id].push((file, false));
                }
                None if outline.is_test || outline.span == ir::Span::default() => {}
                None => self.loaded.problems.push((
                    Location::new(id, outline.span),
                    format!("the file of module `{}` is missing", outline.name),
                )),
            }
        }
        for inner in &mut module.inline {
            let folders: Vec<_> = folders
                .iter()
                .map(|folder| folder.join(&*inner.name))
                .collect();
            self.link_module(id, inner, &folders, &folders);
        }
    }

    /// Makes each file that nothing declares a module of its folder, so that `super::` finds its neighbours.
    fn adopt_orphans(&mut self) {
        let mut has_parent = vec![false; self.paths.len()];
        self.children
            .iter()
            .flatten()
            .for_each(|(file, _)| has_parent[*file] = true);
        self.loaded
            .libraries
            .iter()
            .for_each(|(_, root)| has_parent[*root] = true);
        let mut folders: HashMap<PathBuf, FileId> = HashMap::new();
        for orphan in (0..self.paths.len()).filter(|file| !has_parent[*file]) {
            let path = self.paths[orphan].1.clone();
            if path.ends_with("lib.rs") || path.ends_with("main.rs") {
                continue;
            }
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
                    .find_map(|file| self.ids.get(file))
                    .or(folders.get(folder))
                    .copied();
                let parent = known.unwrap_or_else(|| {
                    self.loaded.lowered.push(ir::File::default());
                    folders.insert(folder.into(), self.loaded.lowered.len() - 1);
                    self.loaded.lowered.len() - 1
                });
                let outline = ir::Outline {
                    name: name.to_string_lossy().into(),
                    path: None,
                    is_test: false,
                    file: Some(child.0),
                    span: ir::Span::default(),
                };
                self.loaded.lowered[parent].module.outline.push(outline);
                if known.is_some() {
                    break;
                }
                child = (parent, folder.into());
            }
        }
    }
}

/// Whether a file's modules are beside it, and not in a folder of its name.
fn is_index(path: &Path) -> bool {
    ["mod.rs", "lib.rs", "main.rs"]
        .iter()
        .any(|name| path.ends_with(name))
}
