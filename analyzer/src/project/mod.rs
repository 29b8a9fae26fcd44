//! Whole-crate analysis: what the command runs.

mod expand;
pub(crate) mod load;
mod macros;
mod modules;
mod offsets;
mod parse;
pub(crate) mod threads;

use std::path::{Path, PathBuf};

pub use parse::MAX_FILE_BYTES;

use self::modules::Inputs;
use self::threads::{drop_in_background, on_threads};
use crate::ids::{FileId, TypeId};
use crate::lints;
use crate::program::Program;
use crate::report::{self, Finding, SourceFile, Unknown};
use crate::verdicts::Verdicts;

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
    pub(crate) inputs: Inputs,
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
        self.inputs.files.push((path.into(), true));
        self
    }

    /// Adds a file that is read, with its modules, only to understand the others.
    pub fn context(mut self, path: impl Into<PathBuf>) -> Self {
        self.inputs.files.push((path.into(), false));
        self
    }

    /// Adds the root of a library as context, and lets other files import from it by `name`.
    pub fn library(mut self, name: &str, root: impl AsRef<Path>) -> Self {
        self.inputs
            .libraries
            .push((name.replace('-', "_"), root.as_ref().into()));
        self.context(root.as_ref())
    }

    /// Tells that a dependency is built without candle, so that its types hold no tensors of their own.
    pub fn tensorless(mut self, name: &str) -> Self {
        self.inputs.tensorless.insert(name.replace('-', "_"));
        self
    }

    /// Uses `text` in place of what is on disk at `path`.
    pub fn text(mut self, path: impl AsRef<Path>, text: impl Into<String>) -> Self {
        self.inputs
            .texts
            .insert(modules::identity(path.as_ref()), text.into());
        self
    }

    /// The files that were added to be reported on.
    pub fn reported(&self) -> impl Iterator<Item = &Path> {
        self.inputs
            .files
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
        let loaded = load::load(&self.inputs);
        let is_reported = |file: FileId| loaded.files[file].is_reported;
        let mut results = on_threads(1, || {
            let program = Program::new(&loaded.lowered, &loaded.crates);
            let is_wanted = |id: TypeId| is_reported(program.types[id].file);
            let mut verdicts = Verdicts::of(&program, is_wanted);
            if !lints {
                verdicts.infer_apart();
            }
            let roots = verdicts.structure.roots.iter().filter(|id| is_wanted(**id));
            let roots: Vec<_> = roots.map(|root| verdicts.root(*root)).collect();
            let findings = lints.then(|| lints::run(&verdicts, &is_reported));
            let joins = verdicts.types.iter().flat_map(|ty| &ty.joins);
            let unseen = joins.filter(|join| join.operands.is_empty());
            let unknowns: Vec<_> = (verdicts
                .seen
                .iter()
                .flat_map(|seen| &seen.coverage.unknowns))
            .map(|found| (found.location, found.what.clone()))
            .chain(unseen.map(|join| (join.location, join.operation.clone())))
            .filter(|(location, _)| is_reported(location.file_id()))
            .map(|(location, name)| Unknown { location, name })
            .collect();
            (
                verdicts.types.raw,
                roots,
                findings.unwrap_or_default(),
                unknowns,
            )
        });
        drop_in_background(loaded.lowered);
        let (types, roots, mut findings, mut unknowns) = results.remove(0);
        let problems = (loaded.problems.into_iter()).filter(|(at, _)| is_reported(at.file_id()));
        findings.extend(problems.map(|(location, problem)| lints::unreadable(location, problem)));
        let path = |finding: &Finding| &loaded.files[finding.location.file_id()].path;
        findings.sort_by_key(|finding| (path(finding), finding.location, finding.lint.name));
        findings
            .dedup_by(|one, other| one.location == other.location && one.message == other.message);
        unknowns.sort_by_key(|unknown| unknown.location);
        unknowns.dedup_by_key(|unknown| unknown.location);
        Analysis {
            files: loaded.files.raw,
            types,
            roots,
            findings,
            unknowns,
        }
    }
}
