//! Keeps the fix out of code that is in the tree but is not the user's to change.

use std::collections::BTreeSet;
use std::path::Path;

use shardable_analyzer::Fix;

use crate::cargo::candle;
use crate::cargo::manifest::Manifest;
use crate::terminal::printable;

/// Drops the changes and notes for such code, and says so.
pub fn leave_out(fix: &mut Fix) {
    let mut reasons = BTreeSet::new();
    let mut is_own = |path: &Path| reason(path).map(|reason| reasons.insert(reason)).is_none();
    fix.changes.retain(|change| is_own(&change.path));
    fix.notes.retain(|note| is_own(&note.path));
    for reason in reasons {
        eprintln!("note: {}", printable(&reason));
    }
}

fn reason(file: &Path) -> Option<String> {
    let file = file.canonicalize().ok()?;
    let folder = file
        .ancestors()
        .find(|folder| folder.join("Cargo.toml").is_file())?;
    let manifest = Manifest::read(folder.join("Cargo.toml")).ok()?;
    let name = manifest.get(&["package", "name"])?.as_str()?;
    if candle::is_framework(name) {
        return Some(format!(
            "`{name}` was left as it is: it is candle itself, whose layers shardable knows"
        ));
    }
    folder.join(".cargo-checksum.json").exists().then(|| {
        format!(
            "`{name}` was left as it is: cargo rejects edits to what `cargo vendor` wrote; \
             run `cargo shard-lint adopt {name}`"
        )
    })
}
