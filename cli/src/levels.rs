//! The levels that Cargo.toml sets, under `[package.metadata.shard-lint]` or `[workspace.metadata.shard-lint]`,
//! and those that pyproject.toml sets under `[tool.shard-lint]`.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use cargo_metadata::Metadata;
use serde_json::Value;
use shardable_analyzer::lints::{Level, Lint};

use crate::terminal::printable;

/// The settings of one manifest, which hold for the files under its folder.
#[derive(Clone)]
struct Table {
    folder: PathBuf,
    levels: Vec<(&'static str, Level)>,
}

/// The settings of each package, each followed by its workspace's.
pub struct Levels(Vec<[Table; 2]>);

impl Levels {
    pub fn of<'m>(workspaces: impl Iterator<Item = &'m Metadata>) -> anyhow::Result<Self> {
        let mut all = Vec::new();
        for metadata in workspaces {
            let root = metadata.workspace_root.as_std_path();
            let shared = Table::read(root, &metadata.workspace_metadata)?;
            for package in &metadata.packages {
                let folder = package
                    .manifest_path
                    .parent()
                    .map_or(root, |folder| folder.as_std_path());
                all.push([Table::read(folder, &package.metadata)?, shared.clone()]);
            }
            all.push([shared.clone(), shared.clone()]);
        }
        Ok(Self(all))
    }

    /// Adds the settings of the nearest pyproject.toml above each file.
    pub fn with_pyprojects(mut self, files: &[PathBuf]) -> anyhow::Result<Self> {
        let nearest = |file: &PathBuf| {
            let file = file.canonicalize().ok()?;
            file.ancestors()
                .map(|folder| folder.join("pyproject.toml"))
                .find(|it| it.is_file())
        };
        for path in files.iter().filter_map(nearest).collect::<BTreeSet<_>>() {
            let (text, mut levels) = (shardable_checkpoint::read_text(&path)?, Vec::new());
            let settings: Value = toml_edit::de::from_str(&text)
                .with_context(|| format!("cannot read {}", path.display()))?;
            read_levels(&settings["tool"]["shard-lint"], &mut levels)
                .with_context(|| format!("in `tool.shard-lint` of {}", path.display()))?;
            let table = Table {
                folder: path.with_file_name(""),
                levels,
            };
            self.0.push([table.clone(), table]);
        }
        Ok(self)
    }

    pub fn level(&self, lint: &Lint, file: &Path) -> Level {
        let file = file.canonicalize().unwrap_or_else(|_| file.into());
        let around = self
            .0
            .iter()
            .filter(|[own, _]| file.starts_with(&own.folder));
        let tables = around.min_by_key(|[own, _]| Reverse(own.folder.components().count()));
        let mut set = tables.into_iter().flatten().flat_map(|table| &table.levels);
        set.find(|(name, _)| *name == lint.name)
            .map_or(lint.level, |(_, level)| *level)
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
            folder: folder.canonicalize().unwrap_or_else(|_| folder.into()),
            levels,
        })
    }
}

fn read_levels(table: &Value, levels: &mut Vec<(&'static str, Level)>) -> anyhow::Result<()> {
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
