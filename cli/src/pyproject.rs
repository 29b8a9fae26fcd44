//! The `[tool.shard-lint]` tables of pyproject.toml files. As in ruff, a path has the nearest one above it, alone.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::Context;
use serde_json::Value;
use shardable_analyzer::lints::Level;

use crate::levels::read_levels;
use crate::selection::Patterns;

/// One table.
pub struct Settings {
    pub levels: Vec<(&'static str, Level)>,
    pub exclude: Patterns,
    pub extend_exclude: Patterns,
}

/// Reads each file once.
#[derive(Default)]
pub struct Pyprojects(Mutex<HashMap<PathBuf, Option<Arc<Settings>>>>);

impl Pyprojects {
    /// The settings for what is in a folder, whose path is absolute.
    pub fn of(&self, folder: &Path) -> anyhow::Result<Option<Arc<Settings>>> {
        let mut known = self.0.lock().expect("no reader panics");
        for folder in folder.ancestors() {
            if !known.contains_key(folder) {
                known.insert(folder.into(), Settings::read(folder)?.map(Arc::new));
            }
            if let Some(settings) = &known[folder] {
                return Ok(Some(settings.clone()));
            }
        }
        Ok(None)
    }
}

impl Settings {
    fn read(folder: &Path) -> anyhow::Result<Option<Self>> {
        let path = folder.join("pyproject.toml");
        if !path.is_file() {
            return Ok(None);
        }
        let text = shardable_checkpoint::read_text(&path)?;
        // A file that says nothing to us, such as a template, need not be valid.
        if !text.contains("shard-lint") && !text.contains("shard_lint") {
            return Ok(None);
        }
        let mut file: Value = toml_edit::de::from_str(&text)
            .with_context(|| format!("cannot read {}", path.display()))?;
        if file.pointer("/tool/shard_lint").is_some() {
            eprintln!(
                "warning: {} has `tool.shard_lint`, which is ignored; write `tool.shard-lint`",
                path.display()
            );
        }
        (file.pointer_mut("/tool/shard-lint"))
            .map(|table| Self::parse(table, folder))
            .transpose()
            .with_context(|| format!("in `tool.shard-lint` of {}", path.display()))
    }

    fn parse(table: &mut Value, folder: &Path) -> anyhow::Result<Self> {
        let mut patterns = |key: &str| {
            let list = table.as_object_mut().and_then(|table| table.remove(key));
            let list: Vec<String> = (list.map_or(Ok(Vec::new()), serde_json::from_value).ok())
                .with_context(|| format!("`{key}` must be a list, such as [\"tests\"]"))?;
            Patterns::new(&list, folder)
        };
        let mut settings = Self {
            levels: Vec::new(),
            exclude: patterns("exclude")?,
            extend_exclude: patterns("extend-exclude")?,
        };
        read_levels(table, &mut settings.levels)?;
        Ok(settings)
    }
}
