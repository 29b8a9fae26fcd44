//! Chooses the files of one checkpoint in a folder that may hold several.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::files::shard_of;
use crate::store::Store;
use crate::{Error, files, gguf, index, pipeline};

const SAFETENSORS: &str = ".safetensors";

pub(crate) enum Layout {
    Index(PathBuf),
    Files(Vec<PathBuf>),
    /// A whole file, or any of its parts.
    Gguf(PathBuf),
}

/// The layout that one named file belongs to.
pub(crate) fn of_file(store: &dyn Store, path: &Path) -> Result<Layout, Error> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    if name == "config.json" {
        find(store, files::folder_of(path))
    } else if name.ends_with(".json") {
        Ok(Layout::Index(path.to_owned()))
    } else if let Some((stem, count)) = shard_of(&name, SAFETENSORS) {
        let folder = files::folder_of(path);
        let index = folder.join(format!("{stem}.safetensors.index.json"));
        if store.has(&index) {
            return Ok(Layout::Index(index));
        }
        all_shards(folder, &file_names(store, folder)?, stem, count)
    } else if name.ends_with(".gguf")
        || !name.ends_with(SAFETENSORS) && starts_as_gguf(store, path)?
    {
        Ok(Layout::Gguf(path.to_owned()))
    } else {
        Ok(Layout::Files(vec![path.to_owned()]))
    }
}

/// Whether a file begins with GGUF's magic number. Its name may not tell: Ollama names such files by their hash.
fn starts_as_gguf(store: &dyn Store, path: &Path) -> Result<bool, Error> {
    let (start, _) = files::peek(path, store.open(path)?.reader)?;
    Ok(start.starts_with(&gguf::MAGIC))
}

pub(crate) fn find(store: &dyn Store, folder: &Path) -> Result<Layout, Error> {
    let names = file_names(store, folder)?;
    let is_index = |name: &str| name.contains(".safetensors.index.") && name.ends_with(".json");
    let indexes: Vec<&str> = (names.iter().map(String::as_str))
        .filter(|name| is_index(name))
        .collect();
    let single = "model.safetensors";
    let has_single = names.iter().any(|name| name == single);

    let standard = "model.safetensors.index.json";
    if indexes.contains(&standard) {
        let index = folder.join(standard);
        // Tools that merge shards into one file tend to copy the old index along.
        let stale = has_single
            && !index::shards(store, &index)?
                .keys()
                .any(|shard| store.has(shard));
        if !stale {
            return Ok(Layout::Index(index));
        }
    }
    if has_single {
        return Ok(Layout::Files(vec![folder.join(single)]));
    }
    if !indexes.is_empty() {
        return Ok(Layout::Index(folder.join(choose(folder, indexes)?)));
    }

    // Files whose names differ only in a number are taken for the parts of one checkpoint.
    let mut sets = BTreeMap::<(String, usize), Vec<&str>>::new();
    for name in names.iter().filter(|name| name.ends_with(".safetensors")) {
        let set = match shard_of(name, SAFETENSORS) {
            Some((stem, count)) => (stem.to_owned(), count),
            None => (without_last_number(name), 0),
        };
        sets.entry(set).or_default().push(name);
    }
    if sets.is_empty() {
        return find_gguf(folder, &names);
    }
    let chosen = choose(folder, sets.values().map(|set| set[0]).collect())?;
    if let Some((stem, count)) = shard_of(chosen, SAFETENSORS) {
        return all_shards(folder, &names, stem, count);
    }
    let set = sets.values().filter(|set| set[0] == chosen).flatten();
    Ok(Layout::Files(set.map(|name| folder.join(name)).collect()))
}

/// A projector or an importance matrix that comes with a model is not the model.
fn find_gguf(folder: &Path, names: &[String]) -> Result<Layout, Error> {
    let mut found: Vec<&str> = names.iter().map(String::as_str).collect();
    found.retain(|name| name.ends_with(".gguf"));
    found.dedup_by_key(|name| shard_of(name, ".gguf").unwrap_or((name, 0)));
    let is_main = |name: &&str| !name.contains("mmproj") && !name.starts_with("imatrix");
    if found.iter().any(is_main) {
        found.retain(is_main);
    }
    match found[..] {
        [] => Err(Error::new(folder, nothing_found(names))),
        [only] => Ok(Layout::Gguf(folder.join(only))),
        _ => Err(several(folder, &found)),
    }
}

fn several(folder: &Path, names: &[&str]) -> Error {
    let names = names.join(", ");
    let cause = format!("holds several checkpoints ({names}); give the path of the one to use");
    Error::new(folder, cause)
}

/// `weights.#` for `weights.01.safetensors`.
fn without_last_number(name: &str) -> String {
    let stem = name.trim_end_matches(".safetensors");
    match stem.trim_end_matches(|c: char| c.is_ascii_digit()) {
        rest if rest.len() < stem.len() => format!("{rest}#"),
        _ => stem.to_owned(),
    }
}

/// Sorted, and without hidden files such as the `._*` that macOS leaves in archives.
fn file_names(store: &dyn Store, folder: &Path) -> Result<Vec<String>, Error> {
    let mut names = store.list(folder)?;
    names.retain(|name| !name.starts_with('.'));
    names.sort();
    Ok(names)
}

/// Prefers transformers' names to others, and the main weights to a variant (`model.fp16.…`).
fn choose<'a>(folder: &Path, mut names: Vec<&'a str>) -> Result<&'a str, Error> {
    let rank = |name: &str| {
        let standard = name.starts_with("model-") || name.starts_with("model.");
        (!standard, name.matches('.').count())
    };
    let best = names.iter().map(|name| rank(name)).min();
    names.retain(|name| Some(rank(name)) == best);
    match names.as_slice() {
        [only] => Ok(only),
        _ => Err(several(folder, &names)),
    }
}

fn all_shards(folder: &Path, names: &[String], stem: &str, count: usize) -> Result<Layout, Error> {
    let found: Vec<&str> = (names.iter().map(String::as_str))
        .filter(|name| shard_of(name, SAFETENSORS) == Some((stem, count)))
        .collect();
    if found.len() < count {
        let cause = format!(
            "shards are missing: only {} of {count} are here ({}); finish the download",
            found.len(),
            found.join(", ")
        );
        return Err(Error::new(folder, cause));
    }
    Ok(Layout::Files(
        found.iter().map(|name| folder.join(name)).collect(),
    ))
}

fn nothing_found(names: &[String]) -> String {
    let other_format = |name: &&String| {
        [".bin", ".pt", ".pth", ".ckpt"]
            .iter()
            .any(|extension| name.ends_with(extension))
    };
    let hint = if names.iter().any(|name| name == "snapshots") && names.contains(&"blobs".into()) {
        "; this is a hub cache entry, so give one of the folders under snapshots/".into()
    } else if let Some(hint) = pipeline::hint(names) {
        hint.into()
    } else if let Some(name) = names.iter().find(other_format) {
        format!("; convert {name} to safetensors")
    } else {
        String::new()
    };
    format!("no .safetensors file or .gguf file in this folder{hint}")
}
