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
        let absolute = std::path::absolute(path).unwrap_or_else(|_| path.into());
        let mut folded = PathBuf::new();
        for component in absolute.components() {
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
    pub nodes: IndexVec<FileId, Node>,
    pub parsed: IndexVec<FileId, Parsed>,
    /// The modules whose files are missing.
    pub missing: Vec<(Location, String)>,
}

#[derive(Default)]
pub(super) struct Node {
    /// The path by which the file was reached.
    path: PathBuf,
    pub identity: PathBuf,
    /// The files that it declares, other than for tests.
    pub children: Vec<FileId>,
    /// Whether a file declares it for tests.
    pub is_for_tests: bool,
    /// Whether nothing declares it, and it is no root of a crate.
    pub is_orphan: bool,
    is_placed: bool,
}

struct Linker<'a> {
    inputs: &'a Inputs,
    tree: Tree,
    /// The files to link, each with the folders that may hold its modules. Only an orphan has two.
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
        queue: Vec::new(),
    };
    let mut given = Vec::from_iter(&inputs.files);
    given.sort_by_key(|(_, is_reported)| !is_reported);
    for (path, _) in given {
        linker.add(path);
    }
    linker.parse_pending(shared, &mut ready);
    // A file may be declared by another, so roots go first, and outer files before inner ones.
    let mut starts: Vec<_> = linker.tree.nodes.indices().collect();
    for &id in &starts {
        linker.tree.nodes[id].is_orphan = !linker.is_root(id);
    }
    starts.sort_by_cached_key(|id| {
        let node = &linker.tree.nodes[*id];
        (node.is_orphan, node.identity.iter().count())
    });
    for id in starts {
        let path = &linker.tree.nodes[id].path;
        let own =
            (!linker.is_root(id) && !path.ends_with("mod.rs")).then(|| path.with_extension(""));
        linker.place(id, own.into_iter().chain([folder_of(path)]).collect());
        while !linker.queue.is_empty() {
            linker.parse_pending(shared, &mut ready);
            for (id, folders) in std::mem::take(&mut linker.queue) {
                let mut module = std::mem::take(&mut linker.tree.parsed[id].lowered.module);
                linker.link(
                    id,
                    &mut module,
                    &folders,
                    &[folder_of(&linker.tree.nodes[id].path)],
                );
                linker.tree.parsed[id].lowered.module = module;
            }
        }
    }
    linker.tree
}

fn folder_of(path: &Path) -> PathBuf {
    path.parent().unwrap_or(Path::new("")).into()
}

impl Linker<'_> {
    /// Whether a file that nothing declares is the root of a crate.
    fn is_root(&self, id: FileId) -> bool {
        let (path, module) = (
            &self.tree.nodes[id].path,
            &self.tree.parsed[id].lowered.module,
        );
        path.ends_with("lib.rs")
            || path.ends_with("main.rs")
            || module.functions.iter().any(|it| &*it.name == "main")
            || self.inputs.libraries.iter().any(|(_, root)| root == path)
    }

    fn add(&mut self, path: &Path) -> FileId {
        *(self.tree.ids.entry(identity(path))).or_insert_with_key(|identity| {
            self.tree.nodes.push(Node {
                path: path.into(),
                identity: identity.clone(),
                ..Node::default()
            })
        })
    }

    fn place(&mut self, id: FileId, folders: Vec<PathBuf>) {
        if !std::mem::replace(&mut self.tree.nodes[id].is_placed, true) {
            self.queue.push((id, folders));
        }
    }

    fn parse_pending(&mut self, shared: &mut Shared, ready: &mut HashMap<PathBuf, Parsed>) {
        let pending = &self.tree.nodes.raw[self.tree.parsed.len()..];
        // Files that define macros go first, so that few of the others have to be read again.
        let defines_macros = |node: &&Node| {
            parse::read(&node.path)
                .is_ok_and(|text| String::from_utf8_lossy(&text).contains("macro_rules"))
        };
        let new = pending
            .iter()
            .filter(|it| !ready.contains_key(&it.identity));
        for batch in <[Vec<_>; 2]>::from(new.partition(defines_macros)) {
            let parsed = in_parallel(&batch, |node| {
                parse::parse(&node.path, self.inputs.texts.get(&node.identity), shared)
            });
            for (node, file) in batch.into_iter().zip(parsed) {
                file.macros.share(shared);
                ready.insert(node.identity.clone(), file);
            }
        }
        let parsed = pending.iter().filter_map(|it| ready.remove(&it.identity));
        self.tree.parsed.extend(parsed);
    }

    /// The files of the module's `mod` items are in one of `folders`. A `#[path]` starts from one of `bases`.
    fn link(
        &mut self,
        id: FileId,
        module: &mut ir::Module,
        folders: &[PathBuf],
        bases: &[PathBuf],
    ) {
        let within = |folders: &[PathBuf], name: &str| -> Vec<_> {
            folders.iter().map(|folder| folder.join(name)).collect()
        };
        for outline in &mut module.outline {
            let candidates = match &outline.path {
                Some(path) if outline.is_included => {
                    vec![folder_of(&self.tree.nodes[id].path).join(path)]
                }
                Some(path) => within(bases, path),
                None => (within(folders, &outline.name).iter())
                    .flat_map(|own| [own.with_extension("rs"), own.join("mod.rs")])
                    .collect(),
            };
            let exists =
                |path: &PathBuf| path.is_file() || self.inputs.texts.contains_key(&identity(path));
            match candidates.into_iter().find(exists) {
                Some(path) if !outline.is_test => {
                    let file = *outline.file.insert(self.add(&path));
                    self.tree.nodes[file].is_orphan = false;
                    self.tree.nodes[id].children.push(file);
                    let folder = match outline.path.is_some() || path.ends_with("mod.rs") {
                        true => folder_of(&path),
                        false => path.with_extension(""),
                    };
                    self.place(file, vec![folder]);
                }
                Some(path) if let Some(&file) = self.tree.ids.get(&identity(&path)) => {
                    let node = &mut self.tree.nodes[file];
                    (node.is_for_tests, node.is_orphan) = (true, false);
                }
                _ if outline.is_test || outline.is_optional => {}
                _ => {
                    let what = match outline.is_included {
                        true => "the included file",
                        false => "the file of module",
                    };
                    let problem = format!("{what} `{}` is missing", outline.name);
                    (self.tree.missing).push((Location::new(id, outline.span), problem));
                }
            }
        }
        for inner in module.inner_mut() {
            let own = match &inner.path {
                Some(path) => within(bases, path),
                None => within(folders, &inner.name),
            };
            // The items in a function's body are in a module with no name.
            let bases = if inner.name.is_empty() { bases } else { &own };
            self.link(id, inner, &own, bases);
        }
    }
}
