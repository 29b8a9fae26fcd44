//! Chooses the files of one checkpoint in a folder that may hold several.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::{Error, files, index};

pub(crate) enum Layout {
    Index(PathBuf),
    Files(Vec<PathBuf>),
}

/// The layout that one named file belongs to.
pub(crate) fn of_file(path: &Path) -> Result<Layout, Error> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    if name == "config.json" {
        find(files::folder_of(path))
    } else if name.ends_with(".json") {
        Ok(Layout::Index(path.to_owned()))
    } else if let Some((stem, count)) = shard_of(&name) {
        let folder = files::folder_of(path);
        let index = folder.join(format!("{stem}.safetensors.index.json"));
        if index.exists() {
            return Ok(Layout::Index(index));
        }
        all_shards(folder, &file_names(folder)?, stem, count)
    } else {
        Ok(Layout::Files(vec![path.to_owned()]))
    }
}

pub(crate) fn find(folder: &Path) -> Result<Layout, Error> {
    let names = file_names(folder)?;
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
        let stale = has_single && !index::shards(&index)?.keys().any(|shard| shard.exists());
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
        let set = match shard_of(name) {
            Some((stem, count)) => (stem.to_owned(), count),
            None => (without_last_number(name), 0),
        };
        sets.entry(set).or_default().push(name);
    }
    if sets.is_empty() {
        return Err(Error::new(folder, nothing_found(&names)));
    }
    let chosen = choose(folder, sets.values().map(|set| set[0]).collect())?;
    if let Some((stem, count)) = shard_of(chosen) {
        return all_shards(folder, &names, stem, count);
    }
    let set = sets.values().filter(|set| set[0] == chosen).flatten();
    Ok(Layout::Files(set.map(|name| folder.join(name)).collect()))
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
fn file_names(folder: &Path) -> Result<Vec<String>, Error> {
    let mut names = Vec::new();
    for entry in folder.read_dir().map_err(|e| Error::io(folder, e))? {
        let name = entry.map_err(|e| Error::io(folder, e))?.file_name();
        names.extend(name.into_string().ok().filter(|n| !n.starts_with('.')));
    }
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
        _ => Err(Error::new(
            folder,
            format!(
                "holds several checkpoints ({}); give the path of the one to use",
                names.join(", ")
            ),
        )),
    }
}

/// The stem and the shard count of `stem-00001-of-00004.safetensors`.
fn shard_of(name: &str) -> Option<(&str, usize)> {
    let (rest, count) = name.strip_suffix(".safetensors")?.rsplit_once("-of-")?;
    let (stem, number) = rest.rsplit_once('-')?;
    number.parse::<usize>().ok()?;
    Some((stem, count.parse().ok()?))
}

fn all_shards(folder: &Path, names: &[String], stem: &str, count: usize) -> Result<Layout, Error> {
    let found: Vec<&str> = (names.iter().map(String::as_str))
        .filter(|name| shard_of(name) == Some((stem, count)))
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
        [".bin", ".pt", ".pth", ".ckpt", ".gguf"]
            .iter()
            .any(|extension| name.ends_with(extension))
    };
    let hint = if names.iter().any(|name| name == "snapshots") && names.contains(&"blobs".into()) {
        "; this is a hub cache entry, so give one of the folders under snapshots/".into()
    } else if let Some(name) = names.iter().find(other_format) {
        format!("; convert {name} to safetensors")
    } else {
        String::new()
    };
    format!("no .safetensors file in this folder{hint}")
}
