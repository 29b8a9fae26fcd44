//! Turns paths, class names and cargo's package flags into the code to analyse.

mod cargo_flags;
mod installed;
mod libraries;
mod patterns;
mod selected;
mod walk;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use cargo_metadata::{Metadata, Package};
use shardable_analyzer::Project;

use self::cargo_flags::{CargoFlags, names};
use self::libraries::{is_library, with_libraries};
pub use self::patterns::Patterns;
pub use self::selected::Selected;
use self::walk::Walker;
pub use self::walk::is_python;
use crate::cargo;
use crate::paths::{canonical, shown};
use crate::terminal::printable;

/// A folder with one of these is a Python project.
const PYTHON_MANIFESTS: [&str; 4] = [
    "pyproject.toml",
    "setup.py",
    "setup.cfg",
    "requirements.txt",
];

const EXCLUDE_HELP: &str =
    "Leave out these cargo packages, or these paths in place of `exclude` in pyproject.toml";

/// Which code to analyse.
#[derive(clap::Args)]
#[group(skip)]
#[command(mut_arg("exclude", |arg| arg.value_name("PATTERN").value_delimiter(',').help(EXCLUDE_HELP)))]
pub struct Selection {
    /// `.rs` or `.py` files, folders, or installed models such as LlamaForCausalLM [default: this project]
    #[arg(value_name = "PATH", conflicts_with_all = ["package", "workspace"])]
    paths: Vec<PathBuf>,
    #[command(flatten, next_help_heading = "Selection")]
    manifest: clap_cargo::Manifest,
    #[command(flatten)]
    workspace: clap_cargo::Workspace,
    #[command(flatten)]
    walk: walk::Flags,
    #[command(flatten)]
    cargo: CargoFlags,
    #[command(flatten, next_help_heading = None)]
    end_of_heading: EndOfHeading,
}

/// Returns the options that follow to clap's default heading.
#[derive(clap::Args)]
struct EndOfHeading {}

impl Selection {
    /// Finds the files. Cargo is asked about a path only if `needs_manifest`, or if imports depend on it.
    pub fn resolve(&self, needs_manifest: bool) -> anyhow::Result<Selected> {
        if self.cargo.quiet {
            crate::progress::silence();
        }
        let flags = &self.workspace;
        if !self.paths.is_empty() {
            self.files(&self.paths, needs_manifest)
        } else if !flags.package.is_empty() || self.manifest.manifest_path.is_some() {
            self.packages()
        } else if flags.workspace || flags.all {
            self.packages_alone()
        } else {
            self.this_project(needs_manifest)
        }
    }

    /// What a bare command means: the packages that cargo would build, or the working folder, as for ruff.
    fn this_project(&self, needs_manifest: bool) -> anyhow::Result<Selected> {
        let here = std::env::current_dir().context("cannot read the working folder")?;
        let is_rust = |folder: &Path| folder.join("Cargo.toml").is_file();
        // `cargo shard-lint` speaks of the cargo workspace, wherever there is one.
        let is_python_project = |folder: &Path| {
            !crate::is_run_by_cargo()
                && PYTHON_MANIFESTS
                    .iter()
                    .any(|name| folder.join(name).is_file())
        };
        let whole_folder = || self.files(&[".".into()], needs_manifest);
        let nearest = here
            .ancestors()
            .find(|it| is_rust(it) || is_python_project(it));
        let root = match nearest {
            Some(root) if is_rust(root) => root,
            None if !walk::every_file(&here).any(|file| is_python(&file)) => {
                return self.packages();
            }
            _ => return whole_folder(),
        };
        if !is_python_project(root) {
            return self.packages_alone();
        }
        match self.packages() {
            Ok(selected) => Ok(Selected {
                python_files: self.python_here()?,
                ..selected
            }),
            // The user of a Python package need not have cargo.
            Err(_) => whole_folder(),
        }
    }

    /// Cargo's packages, with a note if that leaves out Python that looks like a model.
    fn packages_alone(&self) -> anyhow::Result<Selected> {
        let selected = self.packages()?;
        let has_model = |file: &PathBuf| {
            let text = std::fs::read_to_string(file).unwrap_or_default();
            ["def forward(", "_no_split_modules =", "PreTrainedModel)"]
                .iter()
                .any(|sign| text.contains(sign))
        };
        if let Some(file) = self.python_here().into_iter().flatten().find(has_model) {
            eprintln!(
                "note: only cargo's packages are checked, and not Python such as {}; for both, run `{} .`",
                printable(&file.to_string_lossy()),
                crate::command_name()
            );
        }
        Ok(selected)
    }

    fn python_here(&self) -> anyhow::Result<Vec<PathBuf>> {
        let files = self.walker()?.files(Path::new("."))?;
        Ok(files.into_iter().filter(|it| is_python(it)).collect())
    }

    fn walker(&self) -> anyhow::Result<Arc<Walker>> {
        Walker::new(&self.walk, &self.workspace.exclude)
    }

    fn packages(&self) -> anyhow::Result<Selected> {
        let metadata = cargo::metadata(self.manifest.manifest_path.as_deref()).context(
            "cannot read the cargo workspace (to analyse loose files or Python, give their paths)",
        )?;
        let members = metadata.workspace_packages();
        if let Some(missing) = self
            .workspace
            .package
            .iter()
            .find(|name| members.iter().all(|member| !names(name, member)))
        {
            let names: Vec<_> = members.iter().map(|member| member.name.as_str()).collect();
            bail!(
                "the workspace has no package `{missing}`; it has {}",
                names.join(", ")
            );
        }
        let is_excluded =
            |package: &Package| (self.workspace.exclude.iter()).any(|spec| names(spec, package));
        let is_all = self.workspace.workspace
            || self.workspace.all
            || self.workspace.package.is_empty() && members.iter().any(|it| is_excluded(it));
        let mut packages = match (is_all, &self.workspace.package[..]) {
            (true, _) => members,
            (false, []) => metadata.workspace_default_packages(),
            (false, wanted) => members
                .into_iter()
                .filter(|member| wanted.iter().any(|spec| names(spec, member)))
                .collect(),
        };
        packages.retain(|package| !is_excluded(package));
        let mut project = Project::new();
        for target in packages
            .iter()
            .flat_map(|package| &package.targets)
            .filter(|target| {
                is_library(target)
                    || target.is_bin()
                    || target.is_example()
                    || self.cargo.adds(target)
            })
        {
            project = project.file(shown(target.src_path.as_std_path()));
        }
        Ok(Selected {
            project: with_libraries(project, &metadata, packages),
            workspaces: vec![metadata],
            ..Selected::default()
        })
    }

    fn files(&self, paths: &[PathBuf], needs_manifest: bool) -> anyhow::Result<Selected> {
        let (mut selected, walker) = (Selected::default(), self.walker()?);
        let (mut rust, mut seen) = (Vec::new(), HashSet::new());
        for path in paths {
            if let Some(name) = installed::class_name(path) {
                let classes = installed::find(name, selected.libraries())?;
                selected.classes.extend(classes);
                continue;
            }
            let mut files = walker.files(path)?;
            if files.is_empty() && path.is_dir() {
                ensure!(
                    walk::every_file(path).next().is_some(),
                    "there is no `.rs` file or `.py` file under {}",
                    path.display()
                );
                eprintln!(
                    "warning: every file under {} is excluded or ignored",
                    path.display()
                );
            }
            files.retain(|file| seen.insert(canonical(file)));
            selected
                .python_files
                .extend(files.extract_if(.., |file| is_python(file)));
            rust.extend((!files.is_empty()).then_some((path, files)));
        }
        (selected.project, selected.workspaces) = self.loose_rust(rust, needs_manifest)?;
        Ok(selected)
    }

    /// The project of the Rust files that were found under each path, and the workspaces that they are in.
    fn loose_rust(
        &self,
        found: Vec<(&PathBuf, Vec<PathBuf>)>,
        needs_manifest: bool,
    ) -> anyhow::Result<(Project, Vec<Metadata>)> {
        let mut project = Project::new();
        let mut workspaces: Vec<Metadata> = Vec::new();
        let mut known = HashSet::new();
        for (path, files) in found {
            let absolute = path.canonicalize()?;
            let mut manifests: Vec<_> = absolute
                .ancestors()
                .map(|folder| folder.join("Cargo.toml"))
                .find(|manifest| manifest.is_file())
                .into_iter()
                .collect();
            manifests.extend(self.manifest.manifest_path.clone());
            project = files.into_iter().fold(project, Project::file);
            for manifest in manifests
                .into_iter()
                .filter(|manifest| known.insert(manifest.clone()))
            {
                let sources = manifest.with_file_name("src");
                let is_inside = absolute.starts_with(&sources);
                let roots = ["lib.rs", "main.rs"]
                    .map(|root| sources.join(root))
                    .into_iter()
                    .filter(|root| is_inside && root.is_file());
                project = roots.fold(project, |project, root| project.context(shown(&root)));
                if is_inside && !needs_manifest {
                    continue;
                }
                match cargo::metadata(Some(&manifest)) {
                    Ok(metadata) => {
                        let is_near = |package: &&Package| {
                            package.manifest_path == manifest
                                || package.manifest_path.starts_with(&absolute)
                        };
                        project = with_libraries(
                            project,
                            &metadata,
                            metadata.packages.iter().filter(is_near).collect(),
                        );
                        workspaces.push(metadata);
                    }
                    Err(error) if self.manifest.manifest_path.as_ref() == Some(&manifest) => {
                        return Err(error.into());
                    }
                    Err(_) if needs_manifest => eprintln!(
                        "warning: cargo cannot read {}, so the lints have their default levels",
                        manifest.display()
                    ),
                    Err(_) => {}
                }
            }
        }
        Ok((project, workspaces))
    }
}
