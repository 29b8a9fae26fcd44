//! Turns paths and cargo's package flags into the files to analyse.

mod cargo_flags;
mod python;

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use cargo_metadata::{Metadata, MetadataCommand, Package, Target};
use shardable_analyzer::{Analysis, Project};

use self::cargo_flags::{CargoFlags, names};
use crate::cargo::copies;
use crate::cargo::lockfile::Lockfile;

/// Which code to analyse.
#[derive(clap::Args)]
#[group(skip)]
pub struct Selection {
    /// `.rs` or `.py` files, or folders [default: the packages that cargo would build]
    #[arg(value_name = "PATH", conflicts_with_all = ["package", "workspace", "exclude"])]
    paths: Vec<PathBuf>,
    #[command(flatten, next_help_heading = "Package selection")]
    manifest: clap_cargo::Manifest,
    #[command(flatten)]
    workspace: clap_cargo::Workspace,
    #[command(flatten)]
    cargo: CargoFlags,
    #[command(flatten, next_help_heading = None)]
    end_of_heading: EndOfHeading,
}

/// Returns the options that follow to clap's default heading.
#[derive(clap::Args)]
struct EndOfHeading {}

/// The code to analyse, and the cargo workspaces that it is in.
pub struct Selected {
    pub project: Project,
    pub workspaces: Vec<Metadata>,
    /// If there are any, they are analysed in place of `project`.
    pub python_files: Vec<PathBuf>,
}

impl Selected {
    pub fn python(&self) -> Option<shardable_python::Project> {
        (!self.python_files.is_empty()).then(|| python::project(self.python_files.clone()))
    }

    pub fn lint(&self) -> Analysis {
        self.python()
            .map_or_else(|| self.project.lint(), |python| python.lint())
    }

    pub fn infer(&self) -> Analysis {
        self.python()
            .map_or_else(|| self.project.infer(), |python| python.infer())
    }
}

impl Selection {
    /// Finds the files. Cargo is asked about a path only if `needs_manifest`, or if imports depend on it.
    pub fn resolve(&self, needs_manifest: bool) -> anyhow::Result<Selected> {
        if self.cargo.quiet {
            crate::progress::silence();
        }
        let is_python_project = || {
            let here = std::env::current_dir().unwrap_or_default();
            self.manifest.manifest_path.is_none()
                && !here
                    .ancestors()
                    .any(|folder| folder.join("Cargo.toml").exists())
                && here.join("pyproject.toml").exists()
        };
        let here = Vec::from_iter(
            (self.paths.is_empty() && is_python_project()).then(|| PathBuf::from(".")),
        );
        if let Some(python_files) =
            python::files(if here.is_empty() { &self.paths } else { &here })?
        {
            return Ok(Selected {
                project: Project::new(),
                workspaces: Vec::new(),
                python_files,
            });
        }
        if self.paths.is_empty() {
            self.packages()
        } else {
            self.files(needs_manifest)
        }
    }

    fn packages(&self) -> anyhow::Result<Selected> {
        let metadata = read_metadata(self.manifest.manifest_path.as_deref()).context(
            "cannot read the cargo workspace (to analyse loose files, give their paths)",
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
        let is_all = self.workspace.workspace
            || self.workspace.all
            || self.workspace.package.is_empty() && !self.workspace.exclude.is_empty();
        let mut packages = match (is_all, &self.workspace.package[..]) {
            (true, _) => members,
            (false, []) => metadata.workspace_default_packages(),
            (false, wanted) => members
                .into_iter()
                .filter(|member| wanted.iter().any(|spec| names(spec, member)))
                .collect(),
        };
        packages.retain(|package| {
            !self
                .workspace
                .exclude
                .iter()
                .any(|spec| names(spec, package))
        });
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
            project = project.file(shorten(target.src_path.as_std_path()));
        }
        Ok(Selected {
            project: with_libraries(project, &metadata, packages),
            workspaces: vec![metadata],
            python_files: Vec::new(),
        })
    }

    fn files(&self, needs_manifest: bool) -> anyhow::Result<Selected> {
        let mut project = Project::new();
        let mut workspaces: Vec<Metadata> = Vec::new();
        let mut known = HashSet::new();
        for path in &self.paths {
            let files = rust_files(path)?;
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
                project = roots.fold(project, |project, root| project.context(shorten(&root)));
                if is_inside && !needs_manifest {
                    continue;
                }
                match read_metadata(Some(&manifest)) {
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
                        return Err(error);
                    }
                    Err(_) if needs_manifest => eprintln!(
                        "warning: cargo cannot read {}, so the lints have their default levels",
                        manifest.display()
                    ),
                    Err(_) => {}
                }
            }
        }
        Ok(Selected {
            project,
            workspaces,
            python_files: Vec::new(),
        })
    }
}

fn read_metadata(manifest: Option<&Path>) -> anyhow::Result<Metadata> {
    let mut command = MetadataCommand::new();
    if let Some(manifest) = manifest {
        command.manifest_path(manifest);
    }
    Ok(command.no_deps().exec()?)
}

fn is_library(target: &Target) -> bool {
    target.is_lib()
        || target.is_rlib()
        || target.is_dylib()
        || target.is_cdylib()
        || target.is_staticlib()
}

/// Lets the packages import from their own libraries, and from those that they depend on by path.
fn with_libraries<'m>(
    mut project: Project,
    metadata: &'m Metadata,
    mut pending: Vec<&'m Package>,
) -> Project {
    let library = |package: &'m Package| package.targets.iter().find(|target| is_library(target));
    let mut seen = HashSet::new();
    while let Some(package) = pending.pop() {
        if !seen.insert(&package.id) {
            continue;
        }
        if let Some(target) = library(package) {
            project = project.library(&target.name, shorten(target.src_path.as_std_path()));
        }
        // The analysis knows candle and the runtime without reading them.
        for dependency in package.dependencies.iter().filter(|dependency| {
            !matches!(&*dependency.name, "shardable" | "candle-core" | "candle-nn")
        }) {
            let Some(folder) = &dependency.path else {
                continue;
            };
            let member = metadata
                .packages
                .iter()
                .find(|member| member.manifest_path.parent() == Some(folder));
            let root = member.and_then(library).map_or_else(
                || folder.join("src/lib.rs"),
                |target| target.src_path.clone(),
            );
            if root.is_file() {
                project = project.library(
                    dependency.rename.as_ref().unwrap_or(&dependency.name),
                    shorten(root.as_std_path()),
                );
            }
            pending.extend(member);
        }
    }
    let tensorless = Lockfile::of(metadata).tensorless(metadata);
    let project = tensorless.into_iter().fold(project, Project::tensorless);
    copies::with_copies(project, metadata)
}

/// A path relative to the working folder, if it is under it.
fn shorten(path: &Path) -> PathBuf {
    std::env::current_dir()
        .ok()
        .and_then(|here| path.strip_prefix(here).ok())
        .unwrap_or(path)
        .into()
}

fn rust_files(path: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let is_rust =
        |path: &Path| path.extension().is_some_and(|extension| extension == "rs") && path.is_file();
    if !path
        .metadata()
        .with_context(|| format!("cannot read {}", path.display()))?
        .is_dir()
    {
        ensure!(
            is_rust(path),
            "{} is not a `.rs` file or a folder (for a Cargo.toml, use --manifest-path; \
             lint Python in a run of its own)",
            path.display()
        );
        return Ok(vec![path.into()]);
    }
    let (mut files, mut folders) = (Vec::new(), vec![path.to_owned()]);
    while let Some(folder) = folders.pop() {
        for entry in folder
            .read_dir()
            .with_context(|| format!("cannot read {}", folder.display()))?
        {
            let entry = entry?;
            let path = entry.path();
            if entry.file_name().as_encoded_bytes().starts_with(b".") {
                continue;
            }
            let is_built = || {
                path.join("CACHEDIR.TAG").exists()
                    || path.ends_with("target") && folder.join("Cargo.toml").exists()
            };
            // Links to folders are not followed, so a cycle of them ends.
            if entry.file_type()?.is_dir() && !is_built() {
                folders.push(path);
            } else if is_rust(&path) {
                files.push(path.strip_prefix(".").unwrap_or(&path).to_owned());
            }
        }
    }
    ensure!(
        !files.is_empty(),
        "there is no `.rs` file under {}",
        path.display()
    );
    files.sort();
    Ok(files)
}
