//! Reading text as editors and shells save it, and writing files without leaving half of one.

use std::fs;
use std::io::{Cursor, Read, Write};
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

/// Reads UTF-8 or UTF-16 text, with or without a byte order mark.
pub fn read_text(path: &Path) -> Result<String, Error> {
    decode(path, fs::read(path).map_err(|e| Error::io(path, e))?)
}

pub(crate) fn decode(path: &Path, bytes: Vec<u8>) -> Result<String, Error> {
    refuse_lfs_pointer(path, &bytes)?;
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let (pairs, rest) = bytes.as_chunks::<2>();
        let units: Vec<u16> = pairs.iter().copied().map(unit).collect();
        String::from_utf16(&units).ok().filter(|_| rest.is_empty())
    };
    let text = match bytes.as_slice() {
        [0xFF, 0xFE, ..] | [1..=0x7F, 0, ..] => utf16(u16::from_le_bytes),
        [0xFE, 0xFF, ..] | [0, 1..=0x7F, ..] => utf16(u16::from_be_bytes),
        _ => String::from_utf8(bytes).ok(),
    };
    let text =
        text.ok_or_else(|| Error::new(path, "not UTF-8 or UTF-16 text; save it as UTF-8"))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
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

/// Writes a file so that a reader sees the old contents or the new, never a part.
///
/// Missing folders are created, a link is written through, and permissions are kept.
pub fn write_atomic(path: &Path, contents: impl AsRef<[u8]>) -> Result<(), Error> {
    write_atomic_with(path, |file| file.write_all(contents.as_ref()))
}

/// The same for contents that are made piece by piece.
pub fn write_atomic_with(
    path: &Path,
    fill: impl FnOnce(&mut fs::File) -> std::io::Result<()>,
) -> Result<(), Error> {
    let write = || -> std::io::Result<()> {
        let existing = path.metadata().ok();
        if existing.as_ref().is_some_and(|found| !found.is_file()) {
            // A pipe or a terminal cannot be replaced.
            return fill(&mut fs::File::create(path)?);
        }
        let target = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let folder = folder_of(&target);
        fs::create_dir_all(folder)?;
        // Created as an ordinary file, since tempfile's own are private to their owner.
        let mut file = tempfile::Builder::new().make_in(folder, |p| fs::File::create_new(p))?;
        fill(file.as_file_mut())?;
        if let Some(existing) = existing {
            file.as_file().set_permissions(existing.permissions())?;
        }
        file.as_file().sync_all()?;
        file.persist(&target).map_err(|e| e.error)?;
        Ok(())
    };
    write().map_err(|e| Error::new(path, format!("cannot be written: {e}")))
}
