//! Finds where a PyTorch model can be cut between devices under accelerate. It imports and runs nothing.
//!
//! Each module imports only those before it:
//!
//! 1. `syntax` parses files, and `torch` and `transformers` are tables of what those libraries do.
//! 2. `program` resolves names and learns each class's children, and `lists` reads the declared lists.
//! 3. `value` and `bridge` serve `run`, which follows `forward` and notes the joins.
//! 4. `models` turns the joins into lists, for `lints` and then `fix`. `hazards` turns them into rules for a plan.
//!
//! `describer` stands apart, and has the Python files that the planner runs.
//!
//! Syntax trees and what refers to them are never freed: they refer to one another, and the command ends soon after.

mod bridge;
pub mod describer;
mod fix;
pub mod hazards;
pub mod lints;
mod lists;
mod models;
mod program;
mod run;
mod syntax;
mod torch;
mod transformers;
mod value;

use std::path::PathBuf;

use shardable_analyzer::report::Finding;
use shardable_analyzer::{Analysis, Fix};

use self::models::Survey;
use self::program::{Class, Program};
use self::syntax::with_deep_stack;

/// The Python files to analyse.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Project {
    files: Vec<PathBuf>,
    libraries: Vec<PathBuf>,
    /// The files of which only some classes are reported on, with each such class.
    classes: Vec<(PathBuf, String)>,
}

impl Project {
    /// Reports on these files. What they import is read as needed.
    pub fn new(files: impl IntoIterator<Item = PathBuf>) -> Self {
        Self {
            files: files.into_iter().collect(),
            ..Self::default()
        }
    }

    /// Adds a folder, such as `site-packages`, in which to look for the source of transformers and diffusers.
    pub fn library(mut self, folder: PathBuf) -> Self {
        self.libraries.push(folder);
        self
    }

    /// Also reports on one class of a file, and on what is under it. The fix is for whole files only.
    pub fn class(mut self, file: PathBuf, name: &str) -> Self {
        if !self.files.contains(&file) {
            self.files.push(file.clone());
        } else if self.classes.iter().all(|(known, _)| *known != file) {
            return self;
        }
        self.classes.push((file, name.into()));
        self
    }

    fn is_wanted(&self, class: &Class) -> bool {
        let named = || (self.classes.iter()).filter(|(file, _)| *file == class.module.file.path);
        named().next().is_none() || named().any(|(_, name)| name == class.name())
    }

    /// Each model's list and bridges. The findings are only of what could not be analysed.
    pub fn infer(&self) -> Analysis {
        self.analyse(|_| Vec::new())
    }

    /// The same, with the findings of every lint.
    pub fn lint(&self) -> Analysis {
        self.analyse(lints::run)
    }

    fn analyse(&self, check: fn(&Survey) -> Vec<Finding>) -> Analysis {
        with_deep_stack(|| {
            let program = Program::new(syntax::read_all(&self.files), &self.libraries);
            let survey = Survey::of_some(&program, &|class| self.is_wanted(class));
            let mut findings = check(&survey);
            findings.extend(lints::unanalysed(&survey));
            survey.report(findings)
        })
    }

    /// The edits that complete the lists and add the simple bridges. It writes nothing.
    pub fn fix(&self) -> Fix {
        with_deep_stack(|| fix::run(&self.files, &self.libraries))
    }
}
