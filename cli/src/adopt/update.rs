//! Works out how to bring a copy up to date without losing an edit of the user's.

use std::collections::BTreeSet;
use std::fs::Permissions;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use shardable_analyzer::Apart;
use walkdir::WalkDir;

use super::record::{Record, digest};
use super::upstream::Files;
use crate::paths::shown;
use crate::write::{self, Edit};

/// Ends the name of the new text of a file that both the user and the dependency changed.
const SUFFIX: &str = ".upstream";

/// The edits that put `files` into the folder `copy`.
pub fn edits(copy: &Path, files: &Files, apart: &Apart) -> anyhow::Result<Vec<Edit>> {
    let record = Record::read(copy)?;
    let recorded = record.iter().flat_map(|record| record.files.keys());
    let mut edits = Vec::new();
    for name in recorded.chain(files.keys()).collect::<BTreeSet<_>>() {
        let (path, file) = (copy.join(name), files.get(name));
        let (present, next) = (write::read(&path)?, file.map(|file| file.contents.clone()));
        let written = record
            .as_ref()
            .and_then(|record| record.files.get(name).cloned());
        let (ours, theirs) = (present.as_deref().map(digest), next.as_deref().map(digest));
        if ours == theirs || written == theirs {
            continue;
        }
        if ours == written || ours.is_none() {
            let permissions = file.and_then(|file| executable(&file.source));
            edits.push(Edit {
                permissions,
                ..Edit::new(path, present, next)
            });
            continue;
        }
        ensure!(
            record.is_some(),
            "{} exists, and `adopt` did not write it; move it away, and adopt again",
            shown(&path).display()
        );
        if next.is_none() {
            eprintln!(
                "note: {} is gone from the dependency, and stays because you edited it",
                shown(&path).display()
            );
            continue;
        }
        let beside = copy.join(format!("{name}{SUFFIX}"));
        let waiting = write::read(&beside)?;
        ensure!(
            waiting.is_none() || waiting == next,
            "{} is left from an earlier upgrade; merge and remove it, and adopt again",
            shown(&beside).display()
        );
        if waiting.is_none() {
            edits.push(Edit::new(beside, None, next));
        }
    }
    let digests = files
        .iter()
        .map(|(name, file)| (name.clone(), digest(&file.contents)));
    edits.extend(Record::new(digests.collect(), apart).edit(copy)?);
    Ok(edits)
}

/// The new texts that wait for the user to merge them, once `edits` are made.
pub fn unmerged(copy: &Path, edits: &[Edit]) -> BTreeSet<PathBuf> {
    let present = WalkDir::new(copy)
        .into_iter()
        .flatten()
        .map(|entry| entry.into_path());
    let all = present.chain(edits.iter().map(|edit| edit.path.clone()));
    all.filter(|path| path.to_string_lossy().ends_with(SUFFIX) && path.with_extension("").is_file())
        .collect()
}

/// The permissions for the copy of a script. Others are not copied, since a cache may be read-only.
#[cfg(unix)]
fn executable(source: &Path) -> Option<Permissions> {
    use std::os::unix::fs::PermissionsExt;

    (source.metadata().ok()?.permissions().mode() & 0o100 != 0)
        .then(|| Permissions::from_mode(0o755))
}

#[cfg(not(unix))]
fn executable(_: &Path) -> Option<Permissions> {
    None
}
