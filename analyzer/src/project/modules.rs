//! Finds a project's files as rustc does, parses them in parallel, and links them into trees.

use std::collections::{HashMap, HashSet};
use std::path::{Component, Path, PathBuf};

use index_vec::IndexVec;

use super::macros::Shared;
use super::parse::{self, Parsed};
use super::threads::in_parallel;
use crate::ids::FileId;
use crate::ir;
use crate::report::Location;

/// What a project is told to read.
#[derive(Clone, Default)]
pub(crate) struct Inputs {
    /// Each file, and whether it is reported on.
    pub files: Vec<(PathBuf, bool)>,
    pub libraries: Vec<(String, PathBuf)>,
    pub tensorless: HashSet<String>,
    pub texts: HashMap<PathBuf, String>,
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

/// The files, and which declares which.
#[derive(Default)]
pub(super) struct Tree {
    pub ids: HashMap<PathBuf, FileId>,
    /// Each file's path as it was reached, and its identity.
    pub paths: IndexVec<FileId, (PathBuf, PathBuf)>,
    /// The files that each file declares, and whether only for tests.
    pub children: IndexVec<FileId, Vec<(FileId, bool)>>,
    pub parsed: IndexVec<FileId, Parsed>,
    /// The modules whose files are missing.
    pub missing: Vec<(Location, String)>,
}

/// Where the `mod` items of a module are looked for.
struct Folders {
    /// Those that may hold its modules. There are two only for a file that nothing declares.
    modules: Vec<PathBuf>,
    /// Those that a `#[path]` may be relative to.
    paths: Vec<PathBuf>,
}

struct Linker<'a> {
    inputs: &'a Inputs,
    tree: Tree,
    is_placed: IndexVec<FileId, bool>,
    /// The files to link, each with the folders that may hold its modules.
    queue: Vec<(FileId, Vec<PathBuf>)>,
}

/// `ready` holds the files, by identity, that need not be parsed again. `shared` gains the macros that the others
/// define.
pub(super) fn find(
    inputs: &Inputs,
    shared: &mut Shared,
    mut ready: HashMap<PathBuf, Parsed>,
) -> Tree {
    let mut linker = Linker {
        inputs,
        tree: Tree::default(),
        is_placed: IndexVec::new(),
        queue: Vec::new(),
    };
    let (reported, others): (Vec<_>, Vec<_>) = inputs
        .files
        .iter()
        .partition(|(_, is_reported)| *is_reported);
    for (path, _) in reported.into_iter().chain(others) {
        linker.add(path);
    }
    linker.parse_pending(shared, &mut ready);
    // A file may be declared by another, so roots go first, and outer files before inner ones.
    let mut starts: Vec<_> = linker.tree.paths.indices().collect();
    starts.sort_by_cached_key(|id| {
        (
            !linker.tree.is_root(*id, inputs),
            linker.tree.paths[*id].1.iter().count(),
        )
    });
    for id in starts {
        let path = &linker.tree.paths[id].0;
        let own = (!linker.tree.is_root(id, inputs) && !path.ends_with("mod.rs"))
            .then(|| path.with_extension(""));
        linker.place(id, own.into_iter().chain([folder_of(path)]).collect());
        while !linker.queue.is_empty() {
            linker.parse_pending(shared, &mut ready);
            std::mem::take(&mut linker.queue)
                .into_iter()
                .for_each(|(id, modules)| linker.link(id, modules));
        }
    }
    linker.tree
}

fn folder_of(path: &Path) -> PathBuf {
    path.parent().unwrap_or(Path::new("")).into()
}

impl Tree {
    /// Whether a file that nothing declares is the root of a crate.
    pub fn is_root(&self, id: FileId, inputs: &Inputs) -> bool {
        let (path, functions) = (&self.paths[id].0, &self.parsed[id].lowered.module.functions);
        path.ends_with("lib.rs")
            || path.ends_with("main.rs")
            || functions.iter().any(|function| &*function.name == "main")
            || inputs.libraries.iter().any(|(_, root)| root == path)
    }
}

impl Linker<'_> {
    fn add(&mut self, path: &Path) -> FileId {
        *self
            .tree
            .ids
            .entry(identity(path))
            .or_insert_with_key(|identity| {
                self.is_placed.push(false);
                self.tree.children.push(Vec::new());
                self.tree.paths.push((path.into(), identity.clone()))
            })
    }

    fn place(&mut self, id: FileId, modules: Vec<PathBuf>) {
        if !std::mem::replace(&mut self.is_placed[id], true) {
            self.queue.push((id, modules));
        }
    }

    fn parse_pending(&mut self, shared: &mut Shared, ready: &mut HashMap<PathBuf, Parsed>) {
        let pending = &self.tree.paths.raw[self.tree.parsed.len()..];
        // Files that define macros go first, so that few of the others have to be read again.
        let defines_macros = |(path, _): &&(PathBuf, PathBuf)| {
            parse::read(path).is_ok_and(|text| text.contains("macro_rules"))
        };
        let new = pending
            .iter()
            .filter(|(_, identity)| !ready.contains_key(identity));
        for batch in <[Vec<_>; 2]>::from(new.partition(defines_macros)) {
            let parsed = in_parallel(&batch, |(path, identity)| {
                (
                    identity.clone(),
                    parse::parse(path, self.inputs.texts.get(identity), shared),
                )
            });
            parsed
                .iter()
                .for_each(|(_, file)| file.macros.share(shared));
            ready.extend(parsed);
        }
        self.tree.parsed.extend(
            pending
                .iter()
                .filter_map(|(_, identity)| ready.remove(identity)),
        );
    }

    fn link(&mut self, id: FileId, modules: Vec<PathBuf>) {
        let mut module = std::mem::take(&mut self.tree.parsed[id].lowered.module);
        let paths = vec![folder_of(&self.tree.paths[id].0)];
        self.link_module(id, &mut module, &Folders { modules, paths });
        self.tree.parsed[id].lowered.module = module;
    }

    fn link_module(&mut self, id: FileId, module: &mut ir::Module, folders: &Folders) {
        let within = |folders: &[PathBuf], name: &str| -> Vec<_> {
            folders.iter().map(|folder| folder.join(name)).collect()
        };
        for outline in &mut module.outline {
            let candidates = match &outline.path {
                Some(path) if outline.is_included => {
                    vec![folder_of(&self.tree.paths[id].0).join(path)]
                }
                Some(path) => within(&folders.paths, path),
                None => (within(&folders.modules, &outline.name).iter())
                    .flat_map(|own| [own.with_extension("rs"), own.join("mod.rs")])
                    .collect(),
            };
            let exists =
                |path: &PathBuf| path.is_file() || self.inputs.texts.contains_key(&identity(path));
            match candidates.into_iter().find(exists) {
                Some(path) if outline.is_test => self.tree.children[id].extend(
                    self.tree
                        .ids
                        .get(&identity(&path))
                        .map(|file| (*file, true)),
                ),
                Some(path) => {
                    let (file, is_index) = (
                        self.add(&path),
                        outline.path.is_some() || path.ends_with("mod.rs"),
                    );
                    outline.file = Some(file);
                    self.tree.children[id].push((file, false));
                    self.place(
                        file,
                        vec![if is_index {
                            folder_of(&path)
                        } else {
                            path.with_extension("")
                        }],
                    );
                }
                None if outline.is_test || outline.is_optional => {}
                None => {
                    let what = if outline.is_included {
                        "the included file"
                    } else {
                        "the file of module"
                    };
                    self.tree.missing.push((
                        Location::new(id, outline.span),
                        format!("{what} `{}` is missing", outline.name),
                    ));
                }
            }
        }
        for inner in module.inner_mut() {
            let modules = match &inner.path {
                Some(path) => within(&folders.paths, path),
                None if inner.name.is_empty() => {
                    self.link_module(id, inner, folders);
                    continue;
                }
                None => within(&folders.modules, &inner.name),
            };
            self.link_module(
                id,
                inner,
                &Folders {
                    paths: modules.clone(),
                    modules,
                },
            );
        }
    }
}
