//! The levels that Cargo.toml sets, under `[package.metadata.shard-lint]` or `[workspace.metadata.shard-lint]`,
//! and those that pyproject.toml sets under `[tool.shard-lint]`.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail};
use cargo_metadata::Metadata;
use serde_json::Value;
use shardable_analyzer::lints::{Level, Lint};

use crate::cargo::folder_of;
use crate::paths::canonical;
use crate::pyproject::{Pyprojects, Settings};
use crate::selection::is_python;
use crate::terminal::printable;

/// The settings of one manifest, which hold for the files under its folder.
#[derive(Clone)]
struct Table {
    folder: PathBuf,
    levels: Vec<(&'static str, Level)>,
}

pub struct Levels {
    /// For Rust: the settings of each package, each followed by its workspace's.
    manifests: Vec<[Table; 2]>,
    pyprojects: Pyprojects,
}

impl Levels {
    pub fn of<'m>(workspaces: impl Iterator<Item = &'m Metadata>) -> anyhow::Result<Self> {
        let mut all = Vec::new();
        for metadata in workspaces {
            let root = metadata.workspace_root.as_std_path();
            let shared = Table::read(root, &metadata.workspace_metadata)?;
            for package in &metadata.packages {
                let folder = folder_of(package);
                all.push([Table::read(folder, &package.metadata)?, shared.clone()]);
            }
            all.push([shared.clone(), shared.clone()]);
        }
        Ok(Self {
            manifests: all,
            pyprojects: Pyprojects::default(),
        })
    }

    /// Reads the pyproject.toml files that hold for these files, so that a fault in one is an error.
    pub fn with_pyprojects<'f>(
        self,
        files: impl Iterator<Item = &'f Path>,
    ) -> anyhow::Result<Self> {
        for file in files {
            self.settings_of(file)?;
        }
        Ok(self)
    }

    /// A file outside any project, such as an installed one, has the settings of the working folder.
    fn settings_of(&self, file: &Path) -> anyhow::Result<Option<Arc<Settings>>> {
        let file = canonical(file);
        match self.pyprojects.of(file.parent().unwrap_or(&file))? {
            None => self.pyprojects.of(&std::env::current_dir()?),
            own => Ok(own),
        }
    }

    pub fn level(&self, lint: &Lint, file: &Path) -> Level {
        let level_in = |levels: &[(&str, Level)]| {
            let set = levels.iter().find(|(name, _)| *name == lint.name);
            set.map(|(_, level)| *level)
        };
        if is_python(file) {
            let settings = self.settings_of(file).unwrap_or_default();
            return (settings.and_then(|it| level_in(&it.levels))).unwrap_or(lint.level);
        }
        let file = canonical(file);
        let around = self
            .manifests
            .iter()
            .filter(|[own, _]| file.starts_with(&own.folder));
        let tables = around.min_by_key(|[own, _]| Reverse(own.folder.components().count()));
        (tables.into_iter().flatten())
            .find_map(|table| level_in(&table.levels))
            .unwrap_or(lint.level)
    }
}

impl Table {
    fn read(folder: &Path, metadata: &Value) -> anyhow::Result<Self> {
        let mut levels = Vec::new();
        let is_misspelt = |name: &&String| {
            *name != "shard-lint"
                && name.to_lowercase().starts_with("shard")
                && name.contains("lin")
        };
        for name in metadata
            .as_object()
            .into_iter()
            .flat_map(|table| table.keys())
            .filter(is_misspelt)
        {
            let manifest = folder.join("Cargo.toml");
            eprintln!(
                "{}",
                printable(&format!(
                    "warning: {} has `metadata.{name}`, which is ignored; write `metadata.shard-lint`",
                    manifest.display()
                ))
            );
        }
        read_levels(&metadata["shard-lint"], &mut levels).with_context(|| {
            format!(
                "in `metadata.shard-lint` of {}",
                folder.join("Cargo.toml").display()
            )
        })?;
        Ok(Self {
            folder: canonical(folder),
            levels,
        })
    }
}

pub fn read_levels(table: &Value, levels: &mut Vec<(&'static str, Level)>) -> anyhow::Result<()> {
    if table.is_null() {
        return Ok(());
    }
    for (key, value) in table
        .as_object()
        .context("expected a table of lint names and levels")?
    {
        match (key.as_str(), shardable_python::lints::named(key)) {
            ("plans", _) => {}
            ("lints", _) => read_levels(value, levels)?,
            (_, Some(lint)) => {
                let level = [Level::Allow, Level::Warn, Level::Deny]
                    .into_iter()
                    .find(|level| value == level.name());
                levels.push((
                    lint.name,
                    level.with_context(|| {
                        format!(
                            "the level of `{key}` is {value}; write \"allow\", \"warn\" or \"deny\""
                        )
                    })?,
                ));
            }
            (_, None) => bail!(crate::explain::no_such_lint(key)),
        }
    }
    Ok(())
}
