//! Chooses the files of one checkpoint in a folder that may hold several.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::gguf::names::{is_accessory, model_of};
use crate::names::{Format, Name, Role};
use crate::pickles::Pickles;
use crate::store::Store;
use crate::{Entry, Error, files, gguf, header, index, pipeline};

/// How the names start of what transformers' `Trainer` saves beside the weights, in PyTorch's format too.
const TRAINING_STATE: [&str; 5] = [
    "training_args",
    "optimizer",
    "scheduler",
    "scaler",
    "rng_state",
];

pub(crate) enum Layout {
    Index(PathBuf),
    Files(Vec<PathBuf>),
    /// A whole file, or any of its parts.
    Gguf(PathBuf),
}

/// The layout that one named file belongs to.
pub(crate) fn of_file(store: &dyn Store, path: &Path, pickles: Pickles) -> Result<Layout, Error> {
    let text = path.file_name().unwrap_or_default().to_string_lossy();
    let folder = files::folder_of(path);
    if text == "config.json" {
        return find(store, folder);
    } else if text.ends_with(".json") {
        return Ok(Layout::Index(path.to_owned()));
    } else if text.ends_with(".gguf")
        || !text.ends_with(".safetensors") && starts_as_gguf(store, path)?
    {
        return Ok(Layout::Gguf(path.to_owned()));
    }
    let alone = || Ok(Layout::Files(vec![path.to_owned()]));
    let Some(own) = Name::parse(&text) else {
        return alone();
    };
    // A file can be read in a folder that cannot be listed.
    let listed = file_names(store, folder).unwrap_or_default();
    let names: Vec<_> = listed.iter().filter_map(|it| Name::parse(it)).collect();
    if let Some(index) = index_of(store, folder, &own, &names)? {
        return Ok(Layout::Index(index));
    }
    let set = set_of(&own, &names);
    let tensors = |path: &Path| header::read(store, path, 0, pickles).ok().flatten();
    // Saves of one model have the same tensors, and its parts have none in common.
    let is_other_part = |other: &&Name| match (tensors(path), tensors(&folder.join(other.text))) {
        (Some(own), Some(other)) => !other.keys().any(|name| own.contains_key(name)),
        _ => false,
    };
    match own.role {
        Role::Shard { .. } => whole_set(folder, &own, &set),
        Role::Numbered if set.iter().any(|name| name.is_padded()) => {
            refuse_slices(folder, &own, &set)?;
            let other = set.iter().find(|other| other.text != own.text);
            match other.is_some_and(is_other_part) {
                true => whole_set(folder, &own, &set),
                false => alone(),
            }
        }
        _ => alone(),
    }
}

/// Whether a file begins with GGUF's magic number. Its name may not tell: Ollama names such files by their hash.
fn starts_as_gguf(store: &dyn Store, path: &Path) -> Result<bool, Error> {
    let (start, _) = files::peek(path, store.open(path)?.reader)?;
    Ok(start.starts_with(&gguf::MAGIC))
}

/// The index that lists a file. One that cannot be read matters only to the shards that have its name.
fn index_of(
    store: &dyn Store,
    folder: &Path,
    own: &Name,
    names: &[Name],
) -> Result<Option<PathBuf>, Error> {
    let mut indexes: Vec<_> = names.iter().collect();
    indexes.retain(|name| name.role == Role::Index && name.format == own.format);
    indexes.sort_by_key(|index| index.stem != own.stem);
    for index in indexes {
        let path = folder.join(index.text);
        match index::shards(store, &path) {
            Ok(shards) if shards.contains_key(&folder.join(own.text)) => return Ok(Some(path)),
            Err(error) if index.stem == own.stem && matches!(own.role, Role::Shard { .. }) => {
                return Err(error);
            }
            _ => {}
        }
    }
    Ok(None)
}

pub(crate) fn find(store: &dyn Store, folder: &Path) -> Result<Layout, Error> {
    let listed = file_names(store, folder)?;
    let has_gguf = listed.iter().any(|name| name.ends_with(".gguf"));
    let mut names: Vec<_> = listed.iter().filter_map(|it| Name::parse(it)).collect();
    names.retain(|name| {
        let is_state = TRAINING_STATE.iter().any(|it| name.stem.starts_with(it));
        name.format == Format::Safetensors || !(has_gguf || is_state)
    });
    if names.iter().any(|name| name.family() == "model") {
        names.retain(|name| name.family() != "adapter_model");
    }
    while !names.is_empty() {
        let best = best_of(&names);
        let chosen = best[0];
        if chosen.role == Role::Index && is_left_over(store, folder, chosen, &names)? {
            let text = chosen.text;
            names.retain(|name| name.text != text);
            continue;
        }
        // A repository may have one index under both namings.
        let is_other = |name: &&Name| chosen.role != Role::Index || name.stem != chosen.stem;
        return match chosen.role {
            _ if best[1..].iter().any(is_other) => {
                Err(several(folder, best.iter().map(|name| name.text)))
            }
            Role::Index => Ok(Layout::Index(folder.join(chosen.text))),
            _ => match index_of(store, folder, chosen, &names)? {
                Some(index) => Ok(Layout::Index(index)),
                None => whole_set(folder, chosen, &set_of(chosen, &names)),
            },
        };
    }
    find_gguf(folder, &listed)
}

/// The checkpoints that are most likely meant, each by one of its files. `docs/loading.md` gives the order.
fn best_of<'a, 'n>(names: &'a [Name<'n>]) -> Vec<&'a Name<'n>> {
    let mut patterns = BTreeSet::new();
    let firsts: Vec<_> = (names.iter())
        .filter(|name| patterns.insert(name.pattern()))
        .collect();
    let rank = |name: &Name| {
        let is_standard = ["model", "pytorch_model"].contains(&&*name.stem);
        let is_usual = name.stem.starts_with("model-")
            || name.family() == "model"
            || name.format == Format::PyTorch && name.family().ends_with("pytorch_model");
        (
            name.format,
            firsts.iter().any(|main| name.is_variant_of(main)),
            !(is_standard && matches!(name.role, Role::Index | Role::Whole)),
            name.role != Role::Index,
            !is_usual,
            name.stem.matches('.').count(),
        )
    };
    let best = firsts.iter().map(|name| rank(name)).min();
    let is_best = |name: &&Name| Some(rank(name)) == best;
    firsts.iter().copied().filter(is_best).collect()
}

/// Whether an index has none of its shards, and the same model is there in another form. Tools that merge shards copy
/// the old index along, and a download of one format or variant often takes every JSON file.
fn is_left_over(
    store: &dyn Store,
    folder: &Path,
    index: &Name,
    names: &[Name],
) -> Result<bool, Error> {
    let is_other_form = |name: &Name| match name.role {
        Role::Index => name.stem == index.stem && name.text != index.text,
        Role::Shard { .. } if (name.format, &name.stem) == (index.format, &index.stem) => false,
        _ => name.family() == index.family(),
    };
    if !names.iter().any(is_other_form) {
        return Ok(false);
    }
    let shards = index::shards(store, &folder.join(index.text))?;
    Ok(!shards.keys().any(|shard| store.has(shard)))
}

/// The files whose names differ from this one's only in their number.
fn set_of<'a>(own: &Name, names: &'a [Name]) -> Vec<&'a Name<'a>> {
    let is_member = |name: &&Name| name.pattern() == own.pattern();
    names.iter().filter(is_member).collect()
}

/// Takes a set for the parts of one checkpoint, unless their numbers show that one is missing.
fn whole_set(folder: &Path, own: &Name, set: &[&Name]) -> Result<Layout, Error> {
    refuse_slices(folder, own, set)?;
    let numbers: BTreeSet<_> = set.iter().filter_map(|name| name.number()).collect();
    let first = usize::from(!numbers.contains(&0));
    let gap = (first..).zip(&numbers).find(|(due, number)| due != *number);
    let here = Vec::from_iter(set.iter().map(|name| name.text)).join(", ");
    let cause = match (own.role, gap) {
        (Role::Shard { count }, _) if numbers.len() < count => format!(
            "shards are missing: only {} of {count} are here ({here}); finish the download",
            numbers.len()
        ),
        (Role::Shard { .. }, Some((due, _))) => {
            format!("shard {due} is missing beside {here}; finish the download")
        }
        (_, Some((due, _))) if set.len() > 1 && set.iter().any(|name| name.is_padded()) => format!(
            "number {due} is missing among {here}; finish the download, or if each is a whole checkpoint, \
             give the path of one"
        ),
        _ => {
            let paths = set.iter().map(|name| folder.join(name.text));
            return Ok(Layout::Files(paths.collect()));
        }
    };
    Err(Error::new(folder, cause))
}

/// Refuses a file whose tensors are just those that an index beside it expects of one shard, which is absent.
pub(crate) fn refuse_renamed_shard(
    store: &dyn Store,
    file: &Path,
    tensors: &BTreeMap<String, Entry>,
) -> Result<(), Error> {
    let folder = files::folder_of(file);
    let mut indexes = file_names(store, folder).unwrap_or_default();
    indexes.retain(|name| Name::parse(name).is_some_and(|name| name.role == Role::Index));
    for index in indexes {
        let shards = index::shards(store, &folder.join(&index)).unwrap_or_default();
        for (shard, names) in &shards {
            let is_same =
                names.len() == tensors.len() && names.iter().all(|name| tensors.contains_key(name));
            if is_same && shards.len() > 1 && !store.has(shard) {
                let cause = format!(
                    "by its tensors it is {}, one of the {} shards of {index}; \
                     give it that name, and finish the download",
                    shard.display(),
                    shards.len()
                );
                return Err(Error::new(file, cause));
            }
        }
    }
    Ok(())
}

/// Each of `consolidated.00.pth`, `consolidated.01.pth` and so on has every name, with a slice of its values.
fn refuse_slices(folder: &Path, own: &Name, set: &[&Name]) -> Result<(), Error> {
    if own.pattern() == ("consolidated.", ".pth") && (set.len() > 1 || own.number() != Some(0)) {
        let cause = "it holds one slice of each weight, for tensor parallelism; \
                     use the model's checkpoint for transformers";
        return Err(Error::new(&folder.join(own.text), cause));
    }
    Ok(())
}

/// The one model of a folder. What comes with a model counts only if it is there alone.
fn find_gguf(folder: &Path, names: &[String]) -> Result<Layout, Error> {
    let mut found: Vec<&str> = names.iter().map(String::as_str).collect();
    found.retain(|name| name.ends_with(".gguf"));
    found.dedup_by_key(|name| model_of(name));
    let is_main = |name: &&str| !is_accessory(name);
    if found.iter().any(is_main) {
        found.retain(is_main);
    }
    match found[..] {
        [] => Err(Error::new(folder, nothing_found(names))),
        [only] => Ok(Layout::Gguf(folder.join(only))),
        _ => Err(several(folder, found)),
    }
}

fn several<'a>(folder: &Path, names: impl IntoIterator<Item = &'a str>) -> Error {
    let names = Vec::from_iter(names).join(", ");
    let cause = format!("holds several checkpoints ({names}); give the path of the one to use");
    Error::new(folder, cause)
}

/// Sorted, and without hidden files such as the `._*` that macOS leaves in archives.
pub(crate) fn file_names(store: &dyn Store, folder: &Path) -> Result<Vec<String>, Error> {
    let mut names = store.list(folder)?;
    names.retain(|name| !name.starts_with('.'));
    names.sort();
    Ok(names)
}

fn nothing_found(names: &[String]) -> String {
    let hint = if names.iter().any(|name| name == "snapshots") && names.contains(&"blobs".into()) {
        "; this is a hub cache entry, so give one of the folders under snapshots/"
    } else {
        pipeline::hint(names).unwrap_or_default()
    };
    format!("no .safetensors file, .gguf file or PyTorch weights in this folder{hint}")
}
