//! Suggests `adopt` when the fix has a note about a dependency's type.

use std::collections::BTreeSet;
use std::fs;

use shardable_analyzer::Fix;

use super::manifest::package_of;
use crate::cargo::candle;
use crate::cargo::copies;
use crate::cargo::features;
use crate::cargo::lockfile::Lockfile;
use crate::selection::Selected;

pub fn adoption(selected: &Selected, fix: &Fix) {
    let mut with_models = BTreeSet::from(["candle-transformers".to_owned()]);
    for workspace in &selected.workspaces {
        let locked = Lockfile::of(workspace).package.into_iter();
        let users = locked.filter(|package| package.depends_on("candle-core"));
        with_models.extend(users.map(|package| package.name));
        with_models.retain(|name| !copies::has_copy(workspace, name));
    }
    with_models.retain(|name| !candle::is_framework(name) && name != "shardable");
    let mut suggested = BTreeSet::new();
    for note in &fix.notes {
        let Some(package) = package_of(selected, &note.path) else {
            continue;
        };
        let change = fix.changes.iter().find(|change| change.path == note.path);
        let text = match change {
            Some(change) => change.after.clone(),
            None => fs::read_to_string(&note.path).unwrap_or_default(),
        };
        let line = text
            .lines()
            .nth(note.line.saturating_sub(1))
            .unwrap_or_default();
        for dependency in &package.dependencies {
            let name = features::key(dependency);
            if dependency.path.is_none()
                && with_models.contains(&dependency.name)
                && names_item_of(&name.replace('-', "_"), line, &text)
            {
                suggested.insert(&dependency.name);
            }
        }
    }
    for name in suggested {
        eprintln!(
            "help: to make the types of `{name}` placeable, run `cargo shard-lint adopt {name}`, and fix again"
        );
    }
}

/// Whether a line names the library, or something that its file may import from it.
fn names_item_of(library: &str, line: &str, file: &str) -> bool {
    let start = format!("use {library}::");
    let mut imports = file
        .split(&start)
        .skip(1)
        .filter_map(|rest| rest.split(';').next());
    words(line).any(|word| word == library)
        || imports.any(|import| {
            import.contains('*') || words(import).any(|name| words(line).any(|word| word == name))
        })
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|character: char| !character.is_alphanumeric() && character != '_');
    words.filter(|word| !matches!(*word, "" | "self" | "as"))
}
