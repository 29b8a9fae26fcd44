//! Reading text as editors and shells save it.

use std::fs;
use std::io::{Cursor, Read};
use std::path::Path;

use crate::Error;

pub(crate) fn folder_of(file: &Path) -> &Path {
    match file.parent() {
        Some(folder) if !folder.as_os_str().is_empty() => folder,
        _ => Path::new("."),
    }
}

/// The first bytes of a file, by which its format is told, and a reader that still gives them.
pub(crate) fn peek(path: &Path, mut reader: impl Read) -> Result<(Vec<u8>, impl Read), Error> {
    let mut start = Vec::new();
    ((&mut reader).take(32).read_to_end(&mut start)).map_err(|e| Error::io(path, e))?;
    Ok((start.clone(), Cursor::new(start).chain(reader)))
}

/// Refuses the stand-in that `git clone` leaves for a large file.
pub(crate) fn refuse_lfs_pointer(path: &Path, start: &[u8]) -> Result<(), Error> {
    if start.starts_with(b"version https://git-lfs") {
        let cause = "a Git LFS pointer, not the file itself; run `git lfs pull` in its repository";
        return Err(Error::new(path, cause));
    }
    Ok(())
}

/// Reads UTF-8 text, or UTF-16 that has a byte order mark.
pub fn read_text(path: &Path) -> Result<String, Error> {
    decode(path, fs::read(path).map_err(|e| Error::io(path, e))?)
}

pub(crate) fn decode(path: &Path, bytes: Vec<u8>) -> Result<String, Error> {
    refuse_lfs_pointer(path, &bytes)?;
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) if !text.contains('\0') => Ok(text.into_owned()),
        _ => Err(Error::new(
            path,
            "not UTF-8 text, or UTF-16 with a byte order mark; save it as UTF-8",
        )),
    }
}

/// Reads a JSON file. The `NaN` and `Infinity` that Python writes become `null`.
pub fn read_json(path: &Path) -> Result<serde_json::Value, Error> {
    parse_json(path, &read_text(path)?)
}

pub(crate) fn parse_json(path: &Path, text: &str) -> Result<serde_json::Value, Error> {
    if text.trim().is_empty() {
        return Err(Error::new(path, "the file is empty; expected JSON"));
    }
    serde_json::from_str(text)
        .or_else(|_| serde_json::from_str(&without_python_floats(text)))
        .map_err(|e| Error::new(path, format!("not valid JSON: {e}")))
}

/// serde_json has no option for these words. The json5 crate reads them, but a deeply nested file overflows its stack,
/// and jiter would tie every program to one version of pyo3.
fn without_python_floats(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    let (mut rest, mut quoted, mut escaped) = (text, false, false);
    while let Some(c) = rest.chars().next() {
        let words = ["NaN", "Infinity", "-Infinity"];
        if !quoted && let Some(after) = words.iter().find_map(|word| rest.strip_prefix(word)) {
            out += "null";
            rest = after;
            continue;
        }
        quoted ^= c == '"' && !escaped;
        escaped = quoted && c == '\\' && !escaped;
        out.push(c);
        rest = &rest[c.len_utf8()..];
    }
    out
}
