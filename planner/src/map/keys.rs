//! What the keys of a device map name in a model, and hints for those that name nothing.

use std::collections::{HashMap, HashSet};

use super::parse_range;
use crate::Place;
use crate::loaded_names::LoadedNames;
use crate::model::Model;
use crate::names::Names;
use crate::paths::{is_under, prefixes};

/// Words in the names of modules that have no weights. accelerate's maps list such modules.
const WEIGHTLESS: [&str; 9] = [
    "rotary",
    "rope",
    "dropout",
    "drop",
    "positions",
    "act",
    "activation",
    "pool",
    "avgpool",
];

pub(super) fn known_prefixes<'a>(model: &Model<'a>, names: &'a Names) -> HashSet<&'a str> {
    let description = model.description;
    let paths = (names.paths.iter().flatten().copied())
        .chain(names.aliases.iter().map(|(path, _)| path.as_str()))
        .chain(description.units.iter().map(|unit| unit.name.as_str()))
        .chain(description.unused.iter().map(|tensor| tensor.key.as_str()));
    let children = description.units.iter().flat_map(|unit| &unit.children);
    let children = children.flat_map(|it| [&*it.name, it.list().map_or("", |(list, _)| list)]);
    paths
        .flat_map(prefixes)
        .chain(children)
        .chain([""])
        .collect()
}

/// A part of the key that is a number with a sign or leading zeros, and that number.
pub(super) fn misspelt_index(key: &str) -> Option<(&str, usize)> {
    let mut numbers = key
        .split('.')
        .filter_map(|part| Some((part, part.parse::<usize>().ok()?)));
    numbers.find(|(part, index)| *part != index.to_string())
}

/// The keys of a map in the file's names, if they suit the model better when read as transformers' loaded ones.
pub(super) fn in_file_names(
    keys: &[(String, Place)],
    model: &Model,
    known: &HashSet<&str>,
) -> Vec<(String, Place)> {
    // The last part may be a range.
    let is_known = |key: &str| {
        let list = key
            .rsplit_once('.')
            .filter(|(_, last)| parse_range(last).is_ok());
        known.contains(list.map_or(key, |(list, _)| list))
    };
    let names = LoadedNames::new(model.description);
    let mut translated: Vec<_> = keys
        .iter()
        .map(|(key, place)| (key, names.in_file(key), *place))
        .collect();
    let as_loaded = translated
        .iter()
        .filter(|(_, modules, _)| is_known(&modules[0]));
    if as_loaded.count() <= keys.iter().filter(|(key, _)| is_known(key)).count() {
        return keys.to_vec();
    }
    // The longest key decides, so it is the first to claim a module.
    translated.sort_by_key(|(key, ..)| std::cmp::Reverse(key.len()));
    let mut claimed = HashMap::new();
    let mut in_file = Vec::new();
    for (key, modules, place) in translated {
        if !modules.iter().any(|module| is_known(module)) {
            in_file.push((modules[0].clone(), place));
        }
        for module in modules.into_iter().filter(|module| is_known(module)) {
            if *claimed.entry(module.clone()).or_insert(key) == key {
                in_file.push((module, place));
            }
        }
    }
    in_file
}

/// A module by a name that weightless ones have, or a gap in a numbered sequence.
pub(super) fn is_weightless(stem: &str, last: &str, known: &HashSet<&str>) -> bool {
    let exists = |index: usize| known.contains(format!("{stem}{index}").as_str());
    match last.parse::<u16>().map(usize::from) {
        Ok(index) => (index + 1..index + 4).any(exists),
        Err(_) => last.split('_').any(|word| WEIGHTLESS.contains(&word)),
    }
}

pub(super) fn hint(key: &str, model: &Model, known: &HashSet<&str>) -> String {
    let extends =
        |long: &str, short: &str| long.strip_suffix(short).is_some_and(|s| s.ends_with('.'));
    let names = || (0..model.len()).map(|unit| model.name(unit));
    let mut candidates = names().flat_map(prefixes);
    if let Some(name) = candidates.find(|name| extends(name, key)) {
        return format!(": did you mean `{name}`?");
    }
    let parent = prefixes(key)
        .rfind(|prefix| known.contains(prefix))
        .unwrap_or("");
    let mut siblings = names().filter(|name| is_under(name, parent));
    match (siblings.next(), siblings.next_back()) {
        (Some(first), Some(last)) => format!(": the nearest units run from `{first}` to `{last}`"),
        _ => String::new(),
    }
}
