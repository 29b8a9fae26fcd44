//! The code that was selected, in both languages.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use cargo_metadata::Metadata;
use shardable_analyzer::{Analysis, Project};

use super::installed;
use crate::python_environment;

/// The code to analyse, and the cargo workspaces that it is in.
#[derive(Default)]
pub struct Selected {
    /// The Rust.
    pub project: Project,
    pub workspaces: Vec<Metadata>,
    pub(super) python_files: Vec<PathBuf>,
    /// The installed models that were named.
    pub classes: Vec<installed::Class>,
    pub(super) libraries: OnceLock<Vec<PathBuf>>,
}

impl Selected {
    pub fn rust(&self) -> Option<&Project> {
        self.project.reported().next().map(|_| &self.project)
    }

    pub fn python(&self) -> Option<shardable_python::Project> {
        self.python_paths().next()?;
        let project = shardable_python::Project::new(self.python_files.clone());
        let project = (self.classes.iter()).fold(project, |project, class| {
            project.class(class.file.clone(), &class.name)
        });
        Some((self.libraries().iter().cloned()).fold(project, shardable_python::Project::library))
    }

    pub fn python_paths(&self) -> impl Iterator<Item = &Path> {
        let installed = self.classes.iter().map(|class| &class.file);
        (self.python_files.iter().chain(installed)).map(PathBuf::as_path)
    }

    pub(super) fn libraries(&self) -> &[PathBuf] {
        self.libraries.get_or_init(python_environment::libraries)
    }

    /// One analysis for each language that was selected.
    pub fn lint(&self) -> anyhow::Result<Vec<Analysis>> {
        self.analyse(Project::lint, shardable_python::Project::lint)
    }

    pub fn infer(&self) -> anyhow::Result<Vec<Analysis>> {
        self.analyse(Project::infer, shardable_python::Project::infer)
    }

    fn analyse(
        &self,
        rust: fn(&Project) -> Analysis,
        python: fn(&shardable_python::Project) -> Analysis,
    ) -> anyhow::Result<Vec<Analysis>> {
        let python = self.python().as_ref().map(python);
        if let Some(analysis) = &python {
            installed::ensure_models(&self.classes, analysis)?;
        }
        Ok(self.rust().map(rust).into_iter().chain(python).collect())
    }
}
