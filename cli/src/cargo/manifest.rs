//! Edits a Cargo.toml, and keeps its comments and layout.

use std::path::PathBuf;

use anyhow::Context;
use toml_edit::{Array, DocumentMut, Item, Table, TableLike, Value};

use crate::write::Edit;

pub struct Manifest {
    pub path: PathBuf,
    pub document: DocumentMut,
    before: String,
}

impl Manifest {
    pub fn read(path: impl Into<PathBuf>) -> anyhow::Result<Self> {
        let path = path.into();
        let failed = || format!("cannot read {}", path.display());
        let before = std::fs::read_to_string(&path).with_context(failed)?;
        let document = before.parse().with_context(failed)?;
        Ok(Self {
            path,
            document,
            before,
        })
    }

    pub fn get(&self, keys: &[&str]) -> Option<&Item> {
        keys.iter()
            .try_fold(self.document.as_item(), |item, key| item.get(key))
    }

    /// The table under these keys, which is added if it is missing.
    pub fn table(&mut self, keys: &[&str]) -> anyhow::Result<&mut dyn TableLike> {
        let mut table: &mut dyn TableLike = self.document.as_table_mut();
        for key in keys {
            if !table.contains_key(key) {
                let mut new = Table::new();
                new.set_implicit(true);
                table.insert(key, new.into());
            }
            table = (table.get_mut(key).and_then(Item::as_table_like_mut))
                .with_context(|| format!("`{key}` in {} must be a table", self.path.display()))?;
        }
        Ok(table)
    }

    /// Adds a text to the list under these keys, unless it is there.
    pub fn push(&mut self, table: &str, key: &str, text: &str) -> anyhow::Result<()> {
        let list = self
            .table(&[table])?
            .entry(key)
            .or_insert(toml_edit::value(Array::new()));
        let list =
            (list.as_array_mut()).with_context(|| format!("`{table}.{key}` must be a list"))?;
        if list.iter().all(|entry| entry.as_str() != Some(text)) {
            // In a list with an entry on each line, it gets a line too.
            let before = list
                .iter()
                .last()
                .and_then(|last| last.decor().prefix()?.as_str());
            match before.and_then(|before| Some(before[before.rfind('\n')?..].to_owned())) {
                Some(line) => list.push_formatted(Value::from(text).decorated(line, "")),
                None => list.push(text),
            }
        }
        Ok(())
    }

    /// The present text, with the line ends that the file had.
    pub fn text(&self) -> String {
        let text = self.document.to_string();
        match self.before.contains("\r\n") {
            true => text.replace("\r\n", "\n").replace('\n', "\r\n"),
            false => text,
        }
    }

    /// What to write, if anything was changed.
    pub fn edit(&self) -> Option<Edit> {
        let untouched = self.before.parse::<DocumentMut>().ok()?;
        (untouched.to_string() != self.document.to_string()).then(|| {
            Edit::new(
                self.path.clone(),
                Some(self.before.clone().into()),
                Some(self.text().into()),
            )
        })
    }
}

/// Each table of dependencies in a manifest, for every kind and platform.
pub fn dependency_tables(document: &mut DocumentMut) -> Vec<&mut dyn TableLike> {
    let mut items = Vec::new();
    for (key, item) in document.iter_mut() {
        if key != "target" {
            items.push((key, item));
        } else if let Some(targets) = item.as_table_like_mut() {
            let platforms = targets
                .iter_mut()
                .filter_map(|(_, platform)| platform.as_table_like_mut());
            items.extend(platforms.flat_map(|platform| platform.iter_mut()));
        }
    }
    let tables = items
        .into_iter()
        .filter(|(key, _)| key.ends_with("dependencies"));
    tables
        .filter_map(|(_, item)| item.as_table_like_mut())
        .collect()
}

/// A dependency in its long form, however it is written.
pub fn long_form(dependency: &Item) -> toml_edit::InlineTable {
    let mut table = match dependency.clone().into_value() {
        Ok(toml_edit::Value::InlineTable(table)) => table,
        version => version
            .into_iter()
            .map(|version| ("version", version))
            .collect(),
    };
    table.set_dotted(false);
    table.decor_mut().clear();
    table.fmt();
    table
}
