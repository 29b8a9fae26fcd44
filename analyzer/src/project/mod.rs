//! Whole-crate analysis: what the command runs.

pub(crate) mod load;
mod parse;
mod reload;
mod source_file;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

pub use parse::MAX_FILE_BYTES;
pub use source_file::SourceFile;

use crate::lints;
use crate::program::{Mode, Program};
use crate::report::{self, Finding, Unknown};
use crate::verdicts::Verdicts;

/// The stack of the threads that recurse on syntax. Only the part that is used takes memory.
const STACK_BYTES: usize = 512 << 20;

/// The files to analyse. The modules that they declare are read too.
///
/// ```
/// let code = "struct Block { mlp: Linear }
///     impl Block { fn forward(&self, x: &Tensor) -> Result<Tensor> { x + self.mlp.forward(x)? } }";
/// let analysis = shardable_analyzer::Project::new().text("block.rs", code).file("block.rs").infer();
/// assert_eq!(analysis.types[0].joins[0].kind.name(), "residual");
/// ```
#[derive(Clone, Default)]
pub struct Project {
    /// Each file, and whether it is reported on.
    files: Vec<(PathBuf, bool)>,
    libraries: Vec<(String, PathBuf)>,
    texts: HashMap<PathBuf, String>,
}

/// The results for a [`Project`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Analysis {
    /// Every file that was read.
    pub files: Vec<SourceFile>,
    /// Every struct and enum. Only those in reported files, and those under them, have their joins.
    pub types: Vec<report::Type>,
    /// The models in reported files.
    pub roots: Vec<report::Root>,
    /// What is wrong in reported files and is not allowed in the source, in order of place.
    pub findings: Vec<Finding>,
    /// What had to be treated as unknown.
    pub unknowns: Vec<Unknown>,
}

impl Project {
    /// A project with no files.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a file to report on, with the modules that it declares.
    pub fn file(mut self, path: impl Into<PathBuf>) -> Self {
        self.files.push((path.into(), true));
        self
    }

    /// Adds a file that is read, with its modules, only to understand the others.
    pub fn context(mut self, path: impl Into<PathBuf>) -> Self {
        self.files.push((path.into(), false));
        self
    }

    /// Adds the root of a library as context, and lets other files import from it by `name`.
    pub fn library(mut self, name: &str, root: impl AsRef<Path>) -> Self {
        self.libraries
            .push((name.replace('-', "_"), root.as_ref().into()));
        self.context(root.as_ref())
    }

    /// Uses `text` in place of what is on disk at `path`.
    pub fn text(mut self, path: impl AsRef<Path>, text: impl Into<String>) -> Self {
        self.texts
            .insert(load::identity(path.as_ref()), text.into());
        self
    }

    /// The files that were added to be reported on.
    pub fn reported(&self) -> impl Iterator<Item = &Path> {
        self.files
            .iter()
            .filter(|(_, is_reported)| *is_reported)
            .map(|(path, _)| path.as_path())
    }

    /// Finds verdicts and roots. The only findings are files that could not be analysed.
    pub fn infer(&self) -> Analysis {
        self.analyse(false)
    }

    /// Finds verdicts and roots, and runs every lint.
    pub fn lint(&self) -> Analysis {
        self.analyse(true)
    }

    fn analyse(&self, lints: bool) -> Analysis {
        let loaded = load::load(self);
        let mut results = on_threads(1, || {
            let program = Program::new(&loaded.lowered, &loaded.libraries, Mode::Suspect);
            let is_reported = |file: usize| loaded.files[file].is_reported;
            let verdicts = Verdicts::of(&program, |id| is_reported(program.types[id].file), lints);
            let roots = verdicts
                .structure
                .roots
                .iter()
                .filter(|root| is_reported(program.types[**root].file));
            let roots: Vec<_> = roots.map(|root| verdicts.root(*root)).collect();
            let findings = if lints {
                lints::run(&verdicts, &is_reported)
            } else {
                Vec::new()
            };
            let unknowns = verdicts
                .seen
                .iter()
                .flat_map(|seen| &seen.unknowns)
                .filter(|unknown| is_reported(unknown.location.file));
            let unknowns: Vec<_> = unknowns
                .map(|unknown| Unknown {
                    location: unknown.location,
                    name: unknown.what.clone(),
                })
                .collect();
            (verdicts.types, roots, findings, unknowns)
        });
        drop_in_background(loaded.lowered);
        let (types, roots, mut findings, mut unknowns) = results.remove(0);
        let problems = loaded
            .problems
            .into_iter()
            .filter(|(location, _)| loaded.files[location.file].is_reported);
        findings.extend(problems.map(|(location, problem)| lints::unreadable(location, problem)));
        findings.sort_by(|one, other| {
            let key = |finding: &Finding| {
                (
                    &loaded.files[finding.location.file].path,
                    finding.location,
                    finding.lint.name,
                )
            };
            key(one).cmp(&key(other))
        });
        findings
            .dedup_by(|one, other| one.location == other.location && one.message == other.message);
        unknowns.sort_by_key(|unknown| unknown.location);
        unknowns.dedup_by_key(|unknown| unknown.location);
        Analysis {
            files: loaded.files,
            types,
            roots,
            findings,
            unknowns,
        }
    }
}

/// Freeing the syntax takes a tenth as long as analysing it, and nobody needs to wait for that.
fn drop_in_background(value: impl Send + 'static) {
    // If no thread starts, the closure and its value are dropped here.
    let builder = std::thread::Builder::new().stack_size(STACK_BYTES);
    drop(builder.spawn(move || drop(value)));
}

/// Maps the items in order, on threads with deep stacks.
fn in_parallel<I: Sync, T: Send>(items: &[I], work: impl Fn(&I) -> T + Sync) -> Vec<T> {
    let next = AtomicUsize::new(0);
    let threads = std::thread::available_parallelism()
        .map_or(1, usize::from)
        .min(items.len())
        .min(8);
    let batches = on_threads(threads, || {
        let claimed = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        claimed
            .map_while(|at| Some((at, work(items.get(at)?))))
            .collect::<Vec<_>>()
    });
    let mut done: Vec<_> = batches.into_iter().flatten().collect();
    done.sort_by_key(|(at, _)| *at);
    done.into_iter().map(|(_, result)| result).collect()
}

/// Runs `work` on each of `count` threads with deep stacks, and gives one result at least.
pub(crate) fn on_threads<T: Send>(count: usize, work: impl Fn() -> T + Sync) -> Vec<T> {
    std::thread::scope(|scope| {
        let spawn = |_| {
            std::thread::Builder::new()
                .stack_size(STACK_BYTES)
                .spawn_scoped(scope, &work)
                .ok()
        };
        let threads: Vec<_> = (0..count).filter_map(spawn).collect();
        if threads.is_empty() {
            return vec![work()];
        }
        threads
            .into_iter()
            .map(|thread| {
                thread
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })
            .collect()
    })
}
