//! Remembers what `adopt` wrote into a copy, so that a later run can tell the user's edits from its own.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path};

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use shardable_analyzer::Apart;

use crate::cargo::copies::RECORD;
use crate::write::{self, Edit};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Record {
    format: u32,
    /// Whether a bare `--apart` was given.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    apart_all: bool,
    /// The fields that `--apart` has named.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    apart: BTreeSet<String>,
    /// The digest of each file as it was written, by its path in the copy.
    pub files: BTreeMap<String, String>,
}

impl Record {
    pub fn new(files: BTreeMap<String, String>, apart: &Apart) -> Self {
        Self {
            format: FORMAT,
            apart_all: apart.all,
            apart: apart.fields.clone(),
            files,
        }
    }

    /// What `--apart` asks for now, with what earlier runs on this copy asked for.
    pub fn apart(copy: &Path, mut asked: Apart) -> anyhow::Result<Apart> {
        if let Some(record) = Self::read(copy)? {
            asked.all |= record.apart_all;
            asked.fields.extend(record.apart);
        }
        Ok(asked)
    }

    pub fn read(copy: &Path) -> anyhow::Result<Option<Self>> {
        let path = copy.join(RECORD);
        let parse = |bytes: Vec<u8>| {
            let record: Self = serde_json::from_slice(&bytes)?;
            ensure!(
                record.format == FORMAT,
                "another version of this command wrote it"
            );
            let is_plain = |part| matches!(part, Component::Normal(_));
            let is_inside = record
                .files
                .keys()
                .all(|name| Path::new(name).components().all(is_plain));
            ensure!(is_inside, "it lists a file outside the copy");
            Ok(record)
        };
        (write::read(&path)?.map(parse).transpose()).with_context(|| {
            format!(
                "cannot use {}; restore it, or move the copy away",
                path.display()
            )
        })
    }

    /// What to write, unless the file already says the same.
    pub fn edit(&self, copy: &Path) -> anyhow::Result<Option<Edit>> {
        let path = copy.join(RECORD);
        let (before, after) = (
            write::read(&path)?,
            serde_json::to_string_pretty(self)? + "\n",
        );
        let is_same = before.as_deref().map(digest) == Some(digest(after.as_bytes()));
        Ok((!is_same).then(|| Edit::new(path, before, Some(after.into()))))
    }
}

/// Line ends do not count, since git may change them.
pub fn digest(contents: &[u8]) -> String {
    let digest = match str::from_utf8(contents) {
        Ok(text) => Sha256::digest(text.replace("\r\n", "\n")),
        Err(_) => Sha256::digest(contents),
    };
    format!("{digest:x}")
}
