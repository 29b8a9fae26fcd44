//! Finds the Rust and Python files under a path, less those that are ignored or excluded.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use ignore::WalkBuilder;

use super::patterns::{Patterns, normalized};
use crate::paths::repository_of;
use crate::pyproject::Pyprojects;

#[derive(clap::Args)]
#[group(skip)]
pub struct Flags {
    /// Leave out these files and folders, as well as those that pyproject.toml excludes
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    extend_exclude: Vec<String>,
    /// Leave out an excluded path even if it is named
    #[arg(long)]
    force_exclude: bool,
    /// Also check what .gitignore and .ignore files list
    #[arg(long)]
    no_respect_gitignore: bool,
}

pub struct Walker {
    here: PathBuf,
    /// It takes the place of `exclude` in pyproject.toml.
    exclude: Option<Patterns>,
    extend_exclude: Patterns,
    is_forced: bool,
    respects_gitignore: bool,
    pyprojects: Pyprojects,
}

impl Walker {
    pub fn new(flags: &Flags, exclude: &[String]) -> anyhow::Result<Arc<Self>> {
        let here = std::env::current_dir().context("cannot read the working folder")?;
        Ok(Arc::new(Self {
            exclude: (!exclude.is_empty())
                .then(|| Patterns::new(exclude, &here))
                .transpose()?,
            extend_exclude: Patterns::new(&flags.extend_exclude, &here)?,
            is_forced: flags.force_exclude,
            respects_gitignore: !flags.no_respect_gitignore,
            pyprojects: Pyprojects::default(),
            here,
        }))
    }

    /// The files under a path that the user named, in order.
    pub fn files(self: &Arc<Self>, path: &Path) -> anyhow::Result<Vec<PathBuf>> {
        let cannot_read = || format!("cannot read {}", path.display());
        let is_folder = path.metadata().with_context(cannot_read)?.is_dir();
        let root = normalized(&self.here.join(path));
        if self.is_forced {
            let is_below = |it: &&Path| !self.here.starts_with(it);
            for step in root.ancestors().take_while(is_below) {
                if self.is_excluded(step)? || is_modular(step) {
                    return Ok(Vec::new());
                }
            }
        }
        if !is_folder {
            ensure!(
                is_source(path),
                "{} is not a `.rs` file, a `.py` file or a folder (for a Cargo.toml, use --manifest-path)",
                path.display()
            );
            return Ok(vec![without_dot(path)]);
        }
        // `..` leads out of the folder that a link points to.
        let real = path.canonicalize().with_context(cannot_read)?;
        let root = match root.canonicalize() {
            Ok(same) if same == real => root,
            _ => real,
        };
        let walker = self.clone();
        let walk = sorted_walk(&root)
            .standard_filters(self.respects_gitignore && !is_ignored(&root))
            .hidden(false)
            .filter_entry(move |entry| {
                let path = entry.path();
                !is_foreign(path) && !walker.is_excluded(path).unwrap_or(false)
            })
            .build();
        let mut files = Vec::new();
        for entry in walk {
            let entry = match entry {
                // git, too, passes over a line of .gitignore that it cannot parse.
                Err(error) if error.io_error().is_none() => continue,
                entry => entry.with_context(cannot_read)?,
            };
            if entry.path().is_dir() {
                // The filter cannot report a fault in the settings.
                self.pyprojects.of(entry.path())?;
            } else if is_source(entry.path()) && !is_modular(entry.path()) {
                files.push(without_dot(&path.join(entry.path().strip_prefix(&root)?)));
            }
        }
        Ok(files)
    }

    fn is_excluded(&self, path: &Path) -> anyhow::Result<bool> {
        let settings = self.pyprojects.of(path.parent().unwrap_or(path))?;
        let settings = settings.as_deref();
        let lists = [
            self.exclude.as_ref().or(settings.map(|it| &it.exclude)),
            settings.map(|it| &it.extend_exclude),
            Some(&self.extend_exclude),
        ];
        Ok(lists.into_iter().flatten().any(|it| it.matches(path)))
    }
}

/// Every source file under a folder that is not foreign, whatever is ignored or excluded.
pub fn every_file(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let walk = sorted_walk(folder)
        .standard_filters(false)
        .filter_entry(|entry| !is_foreign(entry.path()))
        .build();
    (walk.flatten().map(ignore::DirEntry::into_path)).filter(|it| is_source(it) && !is_modular(it))
}

/// Links to folders are not followed, so a cycle of them ends.
fn sorted_walk(folder: &Path) -> WalkBuilder {
    let mut builder = WalkBuilder::new(folder);
    builder.sort_by_file_name(Ord::cmp);
    builder
}

/// Whether a walk from the top of its repository would miss a folder. The repository's rules are then not about what
/// is in it: `models/` does not mean that of an installed transformers.
fn is_ignored(folder: &Path) -> bool {
    let Some(top) = repository_of(folder) else {
        return false;
    };
    let goal = folder.to_owned();
    let walk = WalkBuilder::new(top)
        .hidden(false)
        .filter_entry(move |entry| goal.starts_with(entry.path()))
        .build();
    !walk.flatten().any(|entry| entry.path() == folder)
}

pub fn is_python(path: &Path) -> bool {
    path.extension().is_some_and(|it| it == "py")
}

fn is_source(path: &Path) -> bool {
    (is_python(path) || path.extension().is_some_and(|it| it == "rs")) && path.is_file()
}

/// What is hidden, installed or built.
fn is_foreign(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let has = |name: &&str| path.join(name).exists();
    name.starts_with('.')
        || matches!(&*name, "site-packages" | "__pypackages__" | "node_modules")
        || name == "target" && path.with_file_name("Cargo.toml").exists()
        || path.is_dir() && ["pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"].iter().any(has)
}

/// transformers makes its modeling files from these, which are not complete by themselves.
fn is_modular(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let made = |rest| path.with_file_name(format!("modeling_{rest}"));
    is_python(path) && (name.strip_prefix("modular_")).is_some_and(|rest| made(rest).exists())
}

fn without_dot(path: &Path) -> PathBuf {
    path.strip_prefix(".").unwrap_or(path).into()
}
