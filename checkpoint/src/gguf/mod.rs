//! GGUF files, whole or split into parts.

mod config;
mod fields;
mod header;
pub(crate) mod names;
mod projector;
mod types;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use self::header::Header;
pub(crate) use self::header::MAGIC;
pub use self::types::GgmlType;
use crate::store::{Opened, Store};
use crate::{Checkpoint, Entry, Error, files};

/// What a GGUF checkpoint says of itself. It is in the first part.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Metadata {
    /// Each key. Long strings, long lists and lists of strings are `null`.
    pub values: Map<String, Value>,
    /// Where all of it lies in the first file.
    pub range: Range<u64>,
}

/// Opens the checkpoint that a file is, or is a part of.
pub(crate) fn open(store: &dyn Store, path: &Path) -> Result<Checkpoint, Error> {
    let files = parts(store, path)?;
    let headers = store.read_each(&files, |path, number| read(store, path, number))?;
    let (mut first, mut tensors) = (None, BTreeMap::<String, Entry>::new());
    for (number, (path, mut header)) in files.iter().zip(headers).enumerate() {
        check_part(&header.metadata, number, files.len()).map_err(|e| Error::new(path, e))?;
        let mut names = header.tensors.keys();
        if let Some((name, other)) = names.find_map(|name| tensors.get_key_value(name)) {
            let other = files[other.file].display();
            return Err(Error::new(
                path,
                mixed(&format!("`{name}` is also in {other}")),
            ));
        }
        tensors.append(&mut header.tensors);
        first.get_or_insert(Metadata {
            values: header.metadata,
            range: header.metadata_range,
        });
    }
    let metadata = first.expect("there is at least one part");
    if let Some(expected) = (metadata.values.get("split.tensors.count")).and_then(Value::as_u64)
        && files.len() > 1
        && expected != tensors.len() as u64
    {
        let cause = format!("its parts hold {} tensors, not {expected}", tensors.len());
        return Err(Error::new(&files[0], mixed(&cause)));
    }
    Ok(Checkpoint {
        source: files[0].clone(),
        config: config::config(&metadata.values, &tensors),
        gguf: Some(metadata),
        files,
        tensors,
    })
}

fn mixed(cause: &str) -> String {
    format!("{cause}; the parts are from different splits, so download them all again")
}

fn read(store: &dyn Store, path: &Path, number: usize) -> Result<Header, Error> {
    let Opened { reader, length } = store.open(path)?;
    let (start, reader) = files::peek(path, reader)?;
    files::refuse_lfs_pointer(path, &start)?;
    header::read(reader, length, number).map_err(|cause| Error::new(path, cause))
}

/// The files of a set, by the names that llama.cpp's `gguf-split` gives them.
fn parts(store: &dyn Store, path: &Path) -> Result<Vec<PathBuf>, Error> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    match names::split_of(&name) {
        Some((stem, count @ 2..=0xFFFF)) => {
            let name = |number| format!("{stem}-{number:05}-of-{count:05}.gguf");
            let parts: Vec<_> = (1..=count).map(|n| path.with_file_name(name(n))).collect();
            let absent: Vec<_> = parts.iter().filter(|part| !store.has(part)).collect();
            match absent.first() {
                None => Ok(parts),
                Some(first) => {
                    let cause = format!(
                        "this part is missing, and {} of the {count} are; finish the download",
                        absent.len()
                    );
                    Err(Error::new(first, cause))
                }
            }
        }
        _ => Ok(vec![path.to_owned()]),
    }
}

/// Checks that a file knows itself as part `number` of `count`. A merged file says that there are none.
fn check_part(metadata: &Map<String, Value>, number: usize, count: usize) -> Result<(), String> {
    let get = |key: &str| metadata.get(key).and_then(Value::as_u64).unwrap_or(0);
    let (own_number, own_count) = (get("split.no"), get("split.count").max(1));
    if (own_number, own_count) == (number as u64, count as u64) {
        return Ok(());
    }
    let cause = format!("it is part {} of {own_count}", own_number.saturating_add(1));
    Err(match count {
        1 => format!(
            "{cause}, and the other parts are missing; keep them together, under names that end as in \
             `-00001-of-{own_count:05}.gguf`"
        ),
        _ => mixed(&format!("{cause}, not what its name says")),
    })
}
